"""What facts and examples cost: a retrieval's time, and the provider's prompt cache.

    python -m benchmarks.knowledge speed
    python -m benchmarks.knowledge cache CONVERSATIONS.jsonl LESSONS.jsonl

`cache` replays the `traj` of half of the rows, with and without knowledge, to a provider whose cached
tokens cost a tenth: each by itself, and then all as one conversation. Its examples are the users'
messages in the other half, with the replies that they got.
"""

import argparse
import json
import sys
import tempfile
import uuid
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

sys.path.insert(0, str(Path(__file__).parent))

import corpus
import numpy as np
from timing import QUERIES, connect, fill, report, timed_retrieve

from benchmarks import replies
from tests.support import service as harness
from tests.support.prompts import PrefixCache

FACTS = [{"kind": "fact", "text": f"The code of region {n} is R{n * 7}"} for n in range(50)]
CACHED_PRICE = 0.1
WARMING, TIMED = 20, 400


def speed():
    """Two workspaces of 1,000 lessons take turns, since a shared machine's speed drifts."""
    lessons = corpus.lessons(1000)
    examples = [{"question": next(QUERIES), "answer": f"Answer {n}"} for n in range(1000)]
    with tempfile.TemporaryDirectory() as folder:
        settings = {"data_dir": Path(folder) / "data", "admin_key": harness.ADMIN_KEY}
        with harness.in_process(settings) as service:
            clients = [service.new_workspace() for _ in range(2)]
            for client, rows in zip(clients, (lessons, lessons + FACTS + examples), strict=True):
                fill(service, rows, client)
            connection = connect(service)
            times = [
                [timed_retrieve(connection, next(QUERIES), x.key)[0] for x in clients]
                for _ in range(WARMING + TIMED)
            ]
            served = [clients[1].retrieve(next(QUERIES))["examples"] for _ in range(50)]
    bare, full = np.median(times[WARMING:], axis=0)
    report(
        "speed",
        bare_ms=bare,
        full_ms=full,
        ratio=full / bare,
        examples=np.mean(list(map(len, served))),
    )


def examples_in(conversations):
    turns = (turn for said in conversations for turn in pairwise(said))
    return [
        {"question": asked["content"][:2000], "answer": reply["content"][:2000]}
        for asked, reply in turns
        if asked["role"] == "user" and reply.get("content")
    ]


def bill(agent, model, conversations, headers=None):
    """What their input costs, and for each later call whether it began with the one before."""
    model.cache, cost, extended = PrefixCache(), 0, []
    for said in conversations:
        user, moments = (
            uuid.uuid4().hex,
            [n for n, x in enumerate(said) if x["role"] == "assistant"],
        )
        for at in moments:
            model.reply = lambda request, message=said[at]: message
            usage = agent.complete(said[:at], headers, user=user).json()["usage"]
            cached = usage["prompt_tokens_details"]["cached_tokens"]
            cost += usage["prompt_tokens"] - (1 - CACHED_PRICE) * cached
        extended += model.cache.extended()[len(model.cache.prompts) - len(moments) :]
    return cost, extended


def up_to_last_answer(said):
    return said[
        : 1
        + max(n for n, x in enumerate(said) if x["role"] == "assistant" and not x.get("tool_calls"))
    ]


def cache(conversations, lessons):
    recorded = [up_to_last_answer(row["traj"]) for row in replies.rows(conversations)]
    lessons = [{k: x[k] for k in x.keys() - {"id"}} for x in replies.rows(lessons)]
    short = recorded[::2]
    long = short[0][:1] + [message for said in short for message in said[1:]]
    with replies.service_for(SimpleNamespace(replies=None, llm=None)) as (service, model):
        admin = service.new_workspace()
        rows = lessons + FACTS + examples_in(recorded[1::2])
        admin.ok("POST", "/import", content="\n".join(map(json.dumps, rows)))
        agent = service.gateway_key(admin.workspace)
        for name, talks in (("short", short), ("long", [long])):
            without, _ = bill(agent, model, talks, {"X-Hindsight": "off"})
            through, extended = bill(agent, model, talks)
            report(
                name,
                items=len(rows),
                calls=len(model.cache.prompts),
                bill=through / without,
                extended=np.mean(extended),
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["speed", "cache"])
    parser.add_argument("files", nargs="*", type=Path)
    args = parser.parse_args()
    {"speed": speed, "cache": cache}[args.measure](*args.files)


if __name__ == "__main__":
    main()
