"""What facts and examples cost: a retrieval's time, and the provider's prompt cache.

    python -m benchmarks.knowledge speed
    python -m benchmarks.knowledge cache CONVERSATIONS.jsonl LESSONS.jsonl

`cache` replays each row's `traj` through the gateway. Its examples are the users' messages in the
other half of the rows, with the replies that they got.
"""

import argparse
import json
import sys
import tempfile
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

sys.path.insert(0, str(Path(__file__).parent))

import corpus
import numpy as np
from timing import QUERIES, connect, fill, report, timed_retrieve

from benchmarks import replies
from tests.support import service as harness

FACTS = [{"kind": "fact", "text": f"The code of region {n} is R{n * 7}"} for n in range(50)]
EXAMPLES = "## Confirmed answers"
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


def cache(conversations, lessons):
    recorded = [row["traj"] for row in replies.rows(conversations)]
    lessons = [{k: x[k] for k in x.keys() - {"id"}} for x in replies.rows(lessons)]
    same, same_before_examples, with_examples = [], [], []
    with replies.service_for(SimpleNamespace(replies=None, llm=None)) as (service, model):
        for half in (0, 1):
            admin = service.new_workspace()
            rows = lessons + FACTS + examples_in(recorded[1 - half :: 2])
            admin.ok("POST", "/import", content="\n".join(map(json.dumps, rows)))
            agent = service.gateway_key(admin.workspace)
            for said in recorded[half::2]:
                model.reset()
                for at in (at for at, x in enumerate(said) if x["role"] == "assistant"):
                    model.reply = lambda request, message=said[at]: message
                    agent.complete(said[:at])
                prompts = [request["messages"][0]["content"] for request in model.requests]
                same += [before == after for before, after in pairwise(prompts)]
                heads = [prompt.partition(EXAMPLES)[0].strip() for prompt in prompts]
                same_before_examples += [before == after for before, after in pairwise(heads)]
                with_examples += [EXAMPLES in prompt for prompt in prompts]
    report(
        "cache",
        calls=len(same),
        same=np.mean(same),
        same_before_examples=np.mean(same_before_examples),
        with_examples=np.mean(with_examples),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["speed", "cache"])
    parser.add_argument("files", nargs="*", type=Path)
    args = parser.parse_args()
    {"speed": speed, "cache": cache}[args.measure](*args.files)


if __name__ == "__main__":
    main()
