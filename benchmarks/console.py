"""Times the console's pages, with 100,000 conversations and 10,000 items.

python -m benchmarks.console [--keep FOLDER] [PATH ...]

With TEST_POSTGRES_URL, the store is copied to PostgreSQL and measured there.
"""

import argparse
import random
import statistics
from collections import defaultdict
from contextlib import closing
from datetime import timedelta

import sqlalchemy as sa

from app.core.knowledge.models import Item
from app.core.record import full_text
from app.core.record.cases import Case
from app.core.record.models import Call, Conversation, Message, Run
from app.core.record.observations import Observation
from app.core.record.retrievals import Enrolment, Retrieval, Serving
from app.core.record.usage import LlmCall
from app.core.traces.trace import Step, numbered
from app.features.evaluation.models import CaseResult, Replay
from app.features.feedback.experiments import overall_id
from app.features.learning.models import Reflection
from app.kit.clock import new_id, now
from app.kit.jobs.models import Job, Timer
from app.kit.text import digest
from benchmarks import corpus, record, timing
from tests.support import service as harness
from tests.support.backups import database_of
from tests.support.provider import Provider

# Each name in braces stands for the id of one.
PATHS = (
    *("", "?days=90", "suggestions", "review"),
    *("conversations", "conversations?q=lease+overdue", "conversations?q=the"),
    *("conversations?outcome=failure&app=app+3", "conversations?user=7"),
    *("conversations?given={item}", "conversations/{conversation}"),
    *("conversations/learning", "conversations/learning?status=failed", "conversations/import"),
    *("knowledge", "knowledge?q=lease+overdue", "knowledge?q=nowhere", "knowledge?state=bin"),
    *("knowledge/{item}", "knowledge/{item}/advanced", "knowledge/{item}/related"),
    *("knowledge/{item}/enforce", "knowledge/changes"),
    *("knowledge/new", "knowledge/try", "knowledge/files"),
    *("tests", "tests/start", "tests/results/{replay}"),
    *("settings", "settings/apps", "settings/apps/{app}", "settings/models"),
)
CONVERSATIONS, ITEMS, DAYS, TIMES = 100_000, 10_000, 30, 7
# The shares of the conversations that matched a lesson, that failed, and that were reported to go well.
MATCHED, FAILED, SUCCEEDED = 0.4, 0.05, 0.1
HOLDOUT_RATE = 0.2
UNANSWERED_ONE_IN = 11
# Every other one is on nothing that the store knows.
QUESTIONS = [
    question if number % 2 else record.prose(random.Random(number), "en", 80)
    for number, question in enumerate(corpus.queries(20_000))
]
# Parents first.
TABLES = (
    *(Conversation, Run, Call, Message, full_text.ConversationWords),
    *(Retrieval, Serving, Enrolment, Reflection, LlmCall, Case, Observation),
)
REPLAYS = 10


def items():
    """Of each ten, six are lessons, two facts and two examples. One in fifty waits for review."""
    for number, lesson in enumerate(corpus.lessons(ITEMS)):
        problem, advice = lesson["problem"], lesson["right_action"]
        kinds = [
            *[lesson | {"wrong_action": f"Guessed: {problem}"}] * 3,
            {"kind": "fact", "text": f"{problem}: {advice}"},
            {"kind": "example", "question": problem, "answer": advice},
        ]
        yield kinds[number % 5] | {"status": "pending" if number % 51 == 0 else "active"}


def rows_of(chance, number, lesson_ids, item_ids):
    """One conversation's rows, each with its table. A few questions and mistakes are frequent."""

    def often(choices):
        return choices[int(len(choices) ** chance.random()) - 1]

    at = now() - timedelta(days=DAYS * (1 - number / CONVERSATIONS))
    conversation, run, call, retrieval = (new_id() for _ in range(4))
    shared = {"workspace_id": 1, "app": f"app {number % 5}", "created_at": at}
    [outcome] = chance.choices(
        ("failure", "success", "unknown"), (FAILED, SUCCEEDED, 1 - FAILED - SUCCEEDED)
    )
    judged = shared | {"outcome": outcome, "updated_at": at}
    user = digest("end user", str(number % 20_000))
    yield Conversation, judged | {"id": conversation, "end_user": user, "message_count": 2}
    question, answer = often(QUESTIONS), record.prose(chance, "en", record.ANSWER_BYTES)
    ids = {"id": run, "conversation_id": conversation, "name": f"run {number}"}
    said = {"question": question, "unanswered": number % UNANSWERED_ONE_IN == 0}
    yield Run, judged | ids | said | {"has_trace": True, "has_text": True}
    of_run = shared | {"run_id": run}
    trace = {"layout": [[0, 1, 2]], "length": 2, "start": 1}
    yield Call, of_run | trace | {"id": call, "way_in": "gateway", "outcome": "unknown"}
    for position, (role, text) in enumerate((("user", question), ("assistant", answer))):
        place = {"conversation_id": conversation, "position": position, "run_id": run}
        flags = {"error": False, "is_turn": True, "is_history": False}
        yield Message, place | flags | {"role": role, "text": text, "digest": digest(text)}
    words = dict.fromkeys(full_text.words_in([Message(text=question), Message(text=answer)]))
    yield full_text.ConversationWords, {"conversation_id": conversation, "words": " ".join(words)}

    side = {"experiment": 0, "rate": HOLDOUT_RATE, "withheld": chance.random() < HOLDOUT_RATE}
    matched = [often(lesson_ids)] if chance.random() < MATCHED else []
    decision, served = ("withheld", []) if side["withheld"] else ("served", matched)
    chosen = [{"id": id, "score": 0.9, "decision": decision, "side": side} for id in matched]
    found = {"chosen": chosen, "relevant": len(matched), "served": len(served)}
    asked = {"id": retrieval, "query": question, "by_knowledge_api": False, "milliseconds": 12}
    yield Retrieval, of_run | asked | found
    for id in served:
        yield Serving, {"run_id": run, "item_id": id}
        seen = {"result": "missed" if outcome == "failure" else "followed", "created_at": at}
        yield Observation, seen | {"run_id": run, "item_id": id, "workspace_id": 1}
    entered = side | {"retrieval_id": retrieval, "rate": str(HOLDOUT_RATE), "outcome": outcome}
    for subject in matched and [*matched, overall_id(1)]:
        yield Enrolment, entered | {"subject": subject}

    spent = shared | {"model": "m", "prompt_tokens": 300, "completion_tokens": 20, "seconds": 1}
    yield LlmCall, spent | {"purpose": "reading", "subject": run}
    if outcome == "failure":
        finding = {"result": "created", "id": often(item_ids), "reason": None, "lesson": {}}
        done = {"status": "done", "reason": "", "findings": [finding], "finished_at": at}
        yield Reflection, of_run | done | {"id": call, "call_id": call, "outcome": outcome}
        yield LlmCall, spent | {"purpose": "reflection", "subject": call}
        moment = numbered([Step("user", question), Step("assistant", answer)], 1).to_json()
        mistake = {
            "moment": moment,
            "what_went_wrong": "It guessed.",
            "lesson_ids": [finding["id"]],
        }
        yield Case, shared | mistake | {"id": call, "run_id": f"run {number}"}


def add_replays(session, chance):
    """Each has a result for every case."""
    cases = session.scalars(sa.select(Case.id)).all()
    ended = {"workspace_id": 1, "started_by": "ci", "status": "done", "finished_at": now()}
    for _ in range(REPLAYS):
        session.add(
            replay := Replay(**ended, with_knowledge=True, what_if=False, estimated_tokens=0)
        )
        session.flush()
        judged = {"replay_id": replay.id, "step": record.prose(chance, "en", 200), "model": "m"}
        results = chance.choices(("passed", "failed"), (9, 1), k=len(cases))
        rows = [
            judged | {"number": n, "case_id": cases[n], "result": x} for n, x in enumerate(results)
        ]
        session.execute(sa.insert(CaseResult), rows)


def fill(settings):
    """The items are imported. The record is written as rows, which takes minutes and not hours."""
    with harness.in_process(settings | {"llm_base_url": None}) as service:
        timing.fill(service, list(items()))
        service.operator.rules(holdout_rate=HOLDOUT_RATE)
    chance = random.Random(1)
    with closing(database_of(settings)) as db:
        with db.read() as session:
            kinds = dict(session.execute(sa.select(Item.id, Item.kind)).all())
        item_ids = chance.sample(sorted(kinds), len(kinds))
        lesson_ids = [id for id in item_ids if kinds[id] == "lesson"]
        for start in range(0, CONVERSATIONS, 2000):
            rows = defaultdict(list)
            for number in range(start, start + 2000):
                for table, row in rows_of(chance, number, lesson_ids, item_ids):
                    rows[table].append(row)
            with db.write(None) as session:
                for table in TABLES:
                    session.execute(sa.insert(table), rows[table])
        with db.write(None) as session:
            measured = Item.id.in_(sa.select(Enrolment.subject))
            session.execute(sa.update(Item).where(measured).values(has_tallies=True))
            add_replays(session, chance)


def put_off_jobs(settings):
    """None is to take a core from the pages, or to expire a kept store."""
    with closing(database_of(settings)) as db, db.write(None) as session:
        session.execute(sa.update(Timer).values(due_at=now() + timedelta(days=1)))
        session.execute(sa.delete(Job))


def measure(service, paths):
    client = service.operator
    assert client.post("/console/sign-in", data={"key": harness.ADMIN_KEY}).is_redirect
    ids = {
        "item": client.lessons(limit=1)[0]["id"],
        "conversation": client.read("/conversations", limit=1)["items"][0]["id"],
        "replay": client.read("/replays", limit=1)["items"][0]["id"],
        "app": client.send_json("/apps", name="app 1")["id"],
    }
    for path in paths:
        replies = (client.get(f"/console/{path.format(**ids)}") for _ in range(TIMES))
        times = [reply.raise_for_status().elapsed.total_seconds() * 1000 for reply in replies]
        median = statistics.median(times)
        print(f"{times[0]:5.0f} ms at first, then {median:4.0f}: /{path}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", help="a folder that keeps the store for later runs")
    parser.add_argument("paths", nargs="*", default=PATHS, help="pages, after /console/")
    args = parser.parse_args()
    with timing.stores_folder(args.keep) as folder, closing(Provider()) as provider:
        settings = harness.base_settings(folder.resolve() / "console", None, provider)
        if not (filled := folder / "filled").exists():
            fill(settings)
            filled.touch()
        put_off_jobs(settings)
        with harness.new_database() as url:
            if url:
                backup = folder.resolve() / "backup.gz"
                harness.command(settings, "backup", backup).check_returncode()
                settings = harness.base_settings(folder.resolve() / "postgres", url, provider)
                harness.command(settings, "restore", backup).check_returncode()
            with harness.in_process(settings) as service:
                timing.settle(service)
                measure(service, args.paths)


if __name__ == "__main__":
    main()
