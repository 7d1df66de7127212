"""How often a real model gives twenty corrected answers: without the fix, with it served, and enforced.

    python -m benchmarks.following BASE_URL [--model NAME]

The evaluator is a script. Like the score, it goes by the words that mark a right and a wrong answer.
"""

import argparse
import json
import re
import tempfile
from contextlib import closing
from pathlib import Path

from app.kit import logs
from tests.support.provider import Provider
from tests.support.service import base_settings, in_thread

DATA = Path(__file__).with_name("data") / "corrected_answers.json"


def is_right(entry, answer):
    def has(marks):
        """A mark may be a word's stem, as "12 min" is. A figure must be whole."""
        return any(re.search(rf"(?<!\w){re.escape(x)}(?!\d)", answer.lower()) for x in marks)

    return has(entry["right"]) and not has(entry["wrong"])


def evaluator(entries):
    by_question = {entry["question"]: entry for entry in entries}

    def inspect(asked):
        entry = by_question[asked["question"]]
        own = [int(number) for number, rule in asked["rules"].items() if rule == entry["fact"]]
        broken = [] if is_right(entry, asked["answer"]) else own
        return {"passed": not broken, "score": 0 if broken else 100, "broken": broken}

    return inspect


def ask_all(admin, agent, data, model, name):
    right, retries = [], 0
    for entry in data["answers"]:
        document = entry["document"] and f"From the help centre: {entry['document']}"
        system = "\n\n".join(filter(None, [data["instructions"], document]))
        said = [
            {"role": "system", "content": system},
            {"role": "user", "content": entry["question"]},
        ]
        reply = agent.complete(said, model=model, temperature=0, max_tokens=70).raise_for_status()
        answer = reply.json()["choices"][0]["message"]["content"]
        [call] = admin.read(f"/runs/{reply.headers['x-run-id']}")["calls"]
        retries += max(len(call.get("attempts", ())) - 1, 0)
        right.append(is_right(entry, answer))
        print(
            f"  {'+' if right[-1] else '-'} {len(call.get('attempts', ()))} {answer!r}", flush=True
        )
    print(f"{name}: {sum(right)} of {len(right)} right, {retries} retries", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base_url")
    parser.add_argument("--model", default="any")
    args, data = parser.parse_args(), json.loads(DATA.read_text(encoding="utf-8"))
    logs.configure("error")
    with tempfile.TemporaryDirectory() as scratch, closing(Provider()) as llm:
        llm.inspect = evaluator(data["answers"])
        gateway = {"gateway_base_url": args.base_url, "gateway_timeout_seconds": 3600}
        settings = base_settings(Path(scratch), None, llm) | gateway
        with in_thread(settings | {"gateway_retrieval_seconds": 30}) as service:
            admin = service.new_workspace()
            admin.rules(reflect_sample_rate=0, reader_sample_rate=0)
            agent = service.gateway_key(admin.workspace)
            agent.timeout = 3600
            ask_all(admin, agent, data, args.model, "Without the fix")
            facts = [admin.fact(entry["fact"]) for entry in data["answers"]]
            ask_all(admin, agent, data, args.model, "Served")
            for fact in facts:
                admin.edit(fact, enforced=True)
            ask_all(admin, agent, data, args.model, "Enforced")


if __name__ == "__main__":
    main()
