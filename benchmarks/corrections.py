"""Correct an agent through the gateway, then see whether later questions get what was taught.

    python -m benchmarks.corrections SET... (--replies FOLDER | --llm BASE_URL) [--first N]

A set is a folder with system.txt, taught.jsonl (`question`, the wrong `answer`, a `correction`) and
asked.jsonl (`question`). `facts` lists the columns and values that a row gives or needs. Nobody
approves anything. With `--llm`, that model also answers the later questions.
"""

import argparse
import re
from collections import Counter
from pathlib import Path

import httpx2
import sqlalchemy as sa

from app.kit.jobs.models import Job
from benchmarks import replies
from tests.support.agent_model import says
from tests.support.service import chat, eventually


def holds(text, value):
    return bool(re.search(rf"(?<![\w.]){re.escape(value)}(?!\d)", text))


def correct(admin, agent, key, system, row):
    said = [row["question"], row["answer"], row["correction"], "Noted."]
    for end in (1, 3):
        agent.reply = lambda request, text=said[end]: says(text)
        run_id = key.complete([system, *chat(*said[:end])]).headers["x-run-id"]
        eventually(lambda id=run_id: admin.read(f"/runs/{id}")["messages"])


def real_answer(args, request):
    body = {"model": args.model, "messages": request["messages"], "temperature": 0}
    reply = httpx2.post(
        f"{args.llm}/chat/completions", json=body | {"max_tokens": 200}, timeout=900
    )
    return reply.json()["choices"][0]["message"]["content"]


def run_set(args, service, agent, folder, *, trusted):
    admin = service.new_workspace()
    admin.rules(reflect_sample_rate=0, selector="off", write_hints=False)
    key = service.gateway_key(admin.workspace, trusted=trusted)
    system = {"role": "system", "content": (folder / "system.txt").read_text(encoding="utf-8")}
    taught, counts = replies.rows(folder / "taught.jsonl")[: args.first], Counter()
    for row in taught:
        correct(admin, agent, key, system, row)
        service.finish_learning(seconds=3600)
        # What is compared together would otherwise depend on the machine's speed.
        eventually(lambda: not service.sql(sa.select(Job.id).filter_by(kind="compare")), 3600)
    # Reading the later questions would show nothing.
    admin.rules(reader_sample_rate=0)
    counts["corrections"], counts["heard"] = (
        len(taught),
        len(admin.read("/reflections", status="done")["items"]),
    )
    for kind in ("fact", "example", "lesson"):
        for item in admin.lessons(kind=kind, limit=200):
            counts[f"{item['status']} {kind}s"] += 1
            if args.verbose:
                why = [reason["code"] for reason in item["reasons"]]
                print("   ", item["status"], kind, why, item["right_action"])
    given = {tuple(fact) for row in taught for fact in row["facts"]}
    for row in replies.rows(folder / "asked.jsonl"):
        if set(map(tuple, row["facts"])) <= given:
            key.complete([system, *chat(row["question"])])
            block = agent.requests[-1]["messages"][0]["content"].removeprefix(system["content"])
            served = [holds(block, value) for _, value in row["facts"]]
            counts.update(asked=1, had_all=int(all(served)), had_any=int(any(served)))
            if args.llm and trusted:
                answer = real_answer(args, agent.requests[-1])
                counts["used_all"] += all(holds(answer, value) for _, value in row["facts"])
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--first", type=int, help="so many corrections of each set")
    parser.add_argument("--keys", nargs="+", default=["trusted", "untrusted"])
    parser.add_argument("--verbose", action="store_true", help="list what was learned")
    replies.add_arguments(parser)
    args = parser.parse_args()
    with replies.service_for(args) as (service, agent):
        for kind in args.keys:
            total = Counter()
            for folder in args.sets:
                counts = run_set(args, service, agent, folder, trusted=kind == "trusted")
                print(kind, folder.name, dict(counts), flush=True)
                total.update(counts)
            print(kind, "in all", dict(total), flush=True)


if __name__ == "__main__":
    main()
