"""Whether three mistakes, planted in 2,000 made-up conversations, come out as the most frequent.

    python -m benchmarks.mistakes [--seed 0] [--no-repeats]

The conversations are imported and learned from. The store's LLM is a stand-in, `Copyist`.
"""

import argparse
import json
import random
import re
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from app.kit import logs
from benchmarks.record import prose
from tests.support.provider import Provider, verdicts
from tests.support.service import base_settings, chat, in_thread

DATA = json.loads((Path(__file__).parent / "data/corrections.json").read_text(encoding="utf-8"))
CONVERSATIONS, NAGGED = 2000, 15
OPENINGS = ["No. ", "That's wrong. ", "", "Hmm, are you sure? ", "Incorrect! "]
LEARNING = "/conversations/import/learning"
LABELS = {text: x["name"] for x in DATA["planted"] for text in x["corrections"]} | {
    text: text for text in DATA["others"]
}


def correction_in(prompt):
    return max((text for text in LABELS if text in prompt), key=len, default=None)


class Copyist(Provider):
    """Hears the corrections by their labels, and copies each out as a fact, in the user's words.

    By the labels too, it says which of the stored facts that it is shown are repeated.
    """

    sees_repeats = True

    def _second_look(self, prompt):
        new, _, stored = prompt.partition("Stored lessons:")
        label = LABELS[correction_in(new)]
        shown = re.findall(r"^([A-Z])\. (.*)", stored, re.M) if self.sees_repeats else []
        repeats = [letter for letter, text in shown if LABELS[correction_in(text)] == label]
        return verdicts(basis="user_claim", repeats=repeats)(prompt)

    def _chat(self, body):
        system, user = (body["messages"][at]["content"] for at in (0, -1))
        said = correction_in(user)
        if '"corrects"' in system:
            reply = {"corrects": bool(said)}
        elif '"verdicts"' in system:
            reply = self._second_look(user)
        else:
            reply = {"experiences": [{"kind": "fact", "text": said, "quote": said}]}
        return reply, {"prompt_tokens": 1, "completion_tokens": 1}


def conversations(chance):
    def corrected(question, answer, correction):
        return [question, answer, chance.choice(OPENINGS) + correction, "Sorry about that."]

    talks = []
    for mistake in DATA["planted"]:
        for _ in range(mistake["people"]):
            question, correction = (chance.choice(mistake[x]) for x in ("questions", "corrections"))
            talks.append((f"user {len(talks)}", corrected(question, mistake["answer"], correction)))
    for number, correction in enumerate(DATA["others"]):
        said = corrected("Can you tell me about this?", "It is as usual.", correction)
        # One person says the first of them many times over, and still counts once.
        users = ["nagger"] * NAGGED if number == 0 else range(chance.randint(1, 3))
        talks += [(f"{user} {number}", said) for user in users]
    while len(talks) < CONVERSATIONS:
        language = chance.choice(["en", "zh"])
        said = [prose(chance, language, size) for size in (60, 200) * chance.randint(1, 2)]
        talks.append((f"user {len(talks)}", said))
    chance.shuffle(talks)
    return [
        {"conversation_id": str(number), "user": user, "messages": chat(*said)}
        for number, (user, said) in enumerate(talks)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-repeats", action="store_true", help="the model never sees one")
    args = parser.parse_args()
    lines = "\n".join(map(json.dumps, conversations(random.Random(args.seed))))
    logs.configure("error")
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        closing(Copyist()) as llm,
        in_thread(base_settings(Path(folder), None, llm)) as service,
    ):
        client, llm.sees_repeats = service.operator, not args.no_repeats
        client.rules(write_hints=False, selector="off")
        client.ok("POST", "/conversations/import", content=lines, timeout=600)
        client.send_json(LEARNING)
        while client.read(LEARNING)["running"]:
            time.sleep(1)
        service.finish_learning()
        for mistake in client.read("/insights")["mistakes"]:
            texts = (client.read(f"/experiences/{id}")["text"] for id in mistake["experiences"])
            wordings = dict(Counter(LABELS[text] for text in texts))
            print(f"{mistake['people']:3} people: {mistake['title']}. Wordings: {wordings}")


if __name__ == "__main__":
    main()
