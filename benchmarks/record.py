"""What the record costs: bytes for a turn, and the time of a search.

    python -m benchmarks.record [--conversations 100000] [--checkout PATH]

With TEST_POSTGRES_URL it runs on PostgreSQL. `--checkout` measures another version's bytes alone.
"""

import argparse
import random
import statistics
import tempfile
import time
from contextlib import closing
from itertools import accumulate
from pathlib import Path

import sqlalchemy as sa
import wordfreq

from app.core.record import full_text
from app.core.record.models import Conversation, Message, Run
from app.kit.clock import new_id, now
from app.kit.text import digest
from benchmarks import corpus
from tests.support.agent_model import KEY, AgentModel, says
from tests.support.backups import database_of
from tests.support.provider import Provider
from tests.support.service import base_settings, chat, in_process, new_database

TURNS, MEASURED_CONVERSATIONS = 4, 150
PROMPT_BYTES, ANSWER_BYTES = 8000, 400
VOCABULARY = {language: wordfreq.top_n_list(language, 20_000) for language in ("en", "zh")}
ZIPF = list(accumulate(1 / rank for rank in range(1, 20_001)))


def prose(chance, language, size):
    """Words as often as the language has them, up to so many bytes."""
    words = chance.choices(VOCABULARY[language], cum_weights=ZIPF, k=size // 3)
    return (" " if language == "en" else "").join(words).encode()[:size].decode(errors="ignore")


def database_bytes(settings):
    with closing(database_of(settings)) as db, db.engine.connect() as connection:
        if db.is_sqlite:
            used = "SELECT (page_count - freelist_count) * page_size"
            query = f"{used} FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        else:
            query = "SELECT pg_database_size(current_database())"
        return connection.scalar(sa.text(query))


def bytes_for_a_turn(settings, checkout):
    chance, lessons = random.Random(0), list(corpus.lessons(200))
    system = {"role": "system", "content": prose(chance, "en", PROMPT_BYTES)}
    with closing(AgentModel()) as model:
        gateway = {"gateway_base_url": model.url, "gateway_api_key": KEY}
        with in_process(settings | gateway, extra_environment=checkout) as service:
            client, served = service.operator, 0
            client.rules(write_hints=False, selector="off", reflect_sample_rate=0)
            for lesson in lessons:
                client.send_json("/experiences", **lesson)
            before = database_bytes(settings)
            for number in range(MEASURED_CONVERSATIONS):
                said, language = [], ("en", "zh")[number % 2]
                for lesson in chance.sample(lessons, TURNS):
                    answer = says(prose(chance, language, ANSWER_BYTES))
                    model.reply = lambda request, answer=answer: answer
                    said += chat(lesson["problem"])
                    client.complete([system, *said], user=str(number), stream=True)
                    served += model.requests.pop()["messages"][0] != system
                    said.append(answer)
            turns = TURNS * MEASURED_CONVERSATIONS
            grown = (database_bytes(settings) - before) / turns
    print(
        f"{grown / 1000:.2f} kB a turn; {served} of {turns} turns were served lessons", flush=True
    )


def fill(settings, count):
    """Rows as the record writes them, without the calls, which a search does not read."""
    chance = random.Random(1)
    with closing(database_of(settings)) as db:
        for start in range(0, count, 1000):
            rows = {Conversation: [], Run: [], full_text.ConversationWords: []}
            for number in range(start, min(start + 1000, count)):
                language, id = ("en", "zh")[number % 2], new_id()
                texts = [prose(chance, language, size) for size in (80, ANSWER_BYTES) * 2]
                texts += ["Our zeppelin 飞艇"] if number == 0 else []
                shared = {"workspace_id": 1, "app": f"app {number % 5}", "created_at": now()}
                user = digest("end user", str(number % 20_000))
                rows[Conversation].append(shared | {"id": id, "end_user": user})
                rows[Run] += [shared | {"conversation_id": id, "question": x} for x in texts[::2]]
                words = full_text.words_in(Message(text=text) for text in texts)
                rows[full_text.ConversationWords].append(
                    {"conversation_id": id, "words": " ".join(dict.fromkeys(words))}
                )
            with db.write(None) as session:
                for model, values in rows.items():
                    session.execute(sa.insert(model), values)
        if not db.is_sqlite:
            # Autovacuum would have done so as the rows came.
            with db.engine.execution_options(isolation_level="AUTOCOMMIT").connect() as connection:
                connection.execute(sa.text("VACUUM ANALYZE"))


def search(settings, count):
    fill(settings, count)
    searches = [
        {},
        {"q": "zeppelin"},
        {"q": "飞艇"},
        {"q": "refund"},
        {"q": "the"},
        {"q": "的"},
        {"q": "the and of to in"},
        {"q": "the 的"},
        {"q": "我们的问题"},
        {"q": "the", "outcome": "failure"},
        {"q": "the", "app": "app 2", "since": "2020-01-01"},
        {"q": "the", "user": "8"},
        {"until": "2020-01-01"},
    ]
    with in_process(settings) as service:
        for wanted in searches:
            times = []
            for _ in range(7):
                started = time.perf_counter()
                items = service.operator.read("/conversations", **wanted)["items"]
                times.append((time.perf_counter() - started) * 1000)
            median, worst = statistics.median(times), max(times)
            print(
                f"{median:4.0f} ms, at worst {worst:4.0f}: {len(items):2} for {wanted}", flush=True
            )
        started = time.perf_counter()
        service.operator.ok("DELETE", "/users/8")
        print(f"{time.perf_counter() - started:.1f} s to erase a user")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--conversations", type=int, default=100_000)
    parser.add_argument("--checkout")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, new_database() as url, closing(Provider()) as llm:
        settings = base_settings(Path(folder) / "data", url, llm)
        bytes_for_a_turn(settings, args.checkout and {"PYTHONPATH": args.checkout})
        if args.conversations and not args.checkout:
            search(settings, args.conversations)


if __name__ == "__main__":
    main()
