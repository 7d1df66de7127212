"""Whether three gaps, planted in 500 made-up conversations, lead the unanswered questions.

    python -m benchmarks.unanswered [--set office] [--seed 0]

The conversations are reported turn by turn, and read. The reader is a stand-in, `knows_the_phrases`.
"""

import argparse
import json
import random
import tempfile
from collections import Counter
from contextlib import closing
from datetime import timedelta
from pathlib import Path

from app.core.workspaces.actor import background_actor
from app.features.insights import unanswered
from app.kit import logs
from app.kit.clock import now
from app.kit.text import fold, is_chinese
from benchmarks.record import prose
from tests.support.provider import Provider
from tests.support.service import base_settings, in_thread

SETS = json.loads((Path(__file__).parent / "data/unanswered.json").read_text(encoding="utf-8"))
CONVERSATIONS, NAGGED, WELL_ANSWERED = 500, 40, 60
# In English, and in Chinese.
SORRY = "Sorry, I don't know.", "抱歉，我不知道。"
PERSON = "Let me talk to a person.", "转人工"


def knows_the_phrases(said):
    if said["next_message"] in PERSON:
        return {"corrects": False, "unanswered": "question"}
    return {"corrects": False, "unanswered": "next_message" if said["reply"] in SORRY else None}


def conversations(data, chance):
    def without_help(question):
        language = is_chinese(question)
        if chance.random() < 0.7:
            return [question, SORRY[language]]
        return [question, "Please see our help pages.", PERSON[language], "One moment."]

    once = [question for gap in data["gaps"].values() for question in gap] + data["others"]
    talks = [(f"user {number}", without_help(x)) for number, x in enumerate(once)]
    talks += [("nagger", without_help(x)) for x in chance.choices(data["nagged"], k=NAGGED)]
    for question in chance.choices(data["answered"], k=WELL_ANSWERED):
        talks.append((f"user {len(talks)}", [question, "Here is all that you need."]))
    while len(talks) < CONVERSATIONS:
        language = chance.choice(["en", "zh"])
        talks.append((f"user {len(talks)}", [prose(chance, language, size) for size in (60, 200)]))
    chance.shuffle(talks)
    return talks


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", choices=SETS, default="office", help="`shop` was tuned on")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    data = SETS[args.set]
    kinds = data["gaps"] | {name: data[name] for name in ("nagged", "answered", "others")}
    labels = {fold(question): name for name, questions in kinds.items() for question in questions}
    logs.configure("error")
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        closing(Provider()) as llm,
        in_thread(base_settings(Path(folder), None, llm)) as service,
    ):
        client, rt, llm.reader = service.operator, service.rt, knows_the_phrases
        client.rules(reflect_sample_rate=0)
        for number, (user, said) in enumerate(conversations(data, random.Random(args.seed))):
            for at in range(0, len(said), 2):
                ids = {"conversation_id": str(number), "run_id": f"{number}.{at}", "user": user}
                client.send_json("/reflect", input=said[at], output=said[at + 1], **ids)
        service.finish_learning(600)
        with rt.db.read() as session:
            actor = background_actor(session, 1, "benchmark")
        for gap in unanswered.most_asked(rt.db, rt.searcher, actor, now() - timedelta(days=1)):
            asked = {(labels[fold(x.question)], x.person) for x in gap.asked}
            people = dict(Counter(label for label, _ in asked).most_common())
            print(f"{gap.people:3} people: {gap.typical.question} {people}")


if __name__ == "__main__":
    main()
