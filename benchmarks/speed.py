"""Times /retrieve over HTTP at 10,000 lessons. No query is asked twice.

    python -m tests.support.postgres python benchmarks/speed.py [--mem0-python PATH]

Without the first three words it measures SQLite alone.
"""

import argparse
import json
import subprocess
import sys
import time
from itertools import cycle
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

import corpus
import numpy as np
import sqlalchemy as sa
from timing import (
    QUERIES,
    connect,
    crowd,
    fill,
    memory_mb,
    report,
    settle,
    stores_folder,
    timed_retrieve,
)

from app.core.knowledge.models import Item
from app.kit.database.engine import Database
from app.search import stored_vectors
from app.search.stored_vectors import ItemVectors
from tests.support import service as harness
from tests.support.provider import Provider

LESSONS = corpus.lessons(10_000)
WARMING_QUERIES, TIMED_QUERIES = 20, 1000
TIMED_CONVERSATIONS = 60
SHORT_REPLIES = cycle(["yes", "好的", "It is 48213"])
ASSISTANT = "I have looked that up, and it can be done from your account. Shall I go ahead with it?"
ROUNDS, ROUND_SECONDS = 3, 5


def latency(service):
    connection = connect(service)
    timed = [
        timed_retrieve(connection, next(QUERIES)) for _ in range(WARMING_QUERIES + TIMED_QUERIES)
    ]
    times, oks = zip(*timed[WARMING_QUERIES:], strict=True)
    assert all(oks)
    return {"median_ms": np.median(times), "p99_ms": np.percentile(times, 99)}


def throughput(service):
    """One client and 32 take turns, since a shared machine's speed drifts."""
    rounds = [[crowd(service, n, ROUND_SECONDS) for n in (1, 32)] for _ in range(ROUNDS)]
    one, many = np.mean([[rate for _, _, rate in pair] for pair in rounds], axis=0)
    times = [x for _, (_, times, _) in rounds for x in times]
    return {
        "one_a_second": one,
        "many_a_second": many,
        "ratio": many / one,
        "p99_ms": np.percentile(times, 99),
        "errors": len(times) - sum(statuses[200] for _, (statuses, _, _) in rounds),
        "resident_mb": memory_mb(service),
    }


def conversations(service):
    """The 21st turn of conversations, as `messages` and by id, each beside a single query."""
    connection, times = connect(service), {"single": [], "messages": [], "remembered": []}
    for number in range(TIMED_CONVERSATIONS):
        # The turns before the last six are sent, but no longer count.
        said = [next(QUERIES) if turn % 3 == 2 else next(SHORT_REPLIES) for turn in range(20)]
        said.append(next(QUERIES) if number % 2 else f"yes, the one from {number} days ago")
        messages = harness.chat(*(text for turn in said for text in (turn, ASSISTANT)))[:-1]
        for text in said[-7:-1]:
            timed_retrieve(connection, text, conversation_id=str(number))
        asked = {
            "single": (next(QUERIES), {}),
            "remembered": (said[-1], {"conversation_id": str(number)}),
            # Another last turn, since the one above is embedded already.
            "messages": (f"{said[-1]}!", {"messages": messages[:-1]}),
        }
        for name, (query, fields) in asked.items():
            # The turn before may still be noting its run.
            time.sleep(0.02)
            times[name].append(timed_retrieve(connection, query, **fields)[0])
    single, *others = (np.median(values) for values in times.values())
    medians = {f"{name}_ms": np.median(values) for name, values in times.items()}
    return medians | {"ratio": max(others) / single}


def save_vectors(settings, lessons, path):
    query = sa.select(Item.body["problem"].as_string(), ItemVectors.packed).join(ItemVectors)
    with Database(f"sqlite:///{settings['data_dir']}/hindsight.db").read() as session:
        packed = dict(session.execute(query).all())
    np.save(
        path,
        [
            stored_vectors.unpack(packed[x["problem"]], [x["problem"]])[x["problem"]]
            for x in lessons
        ],
    )


def mem0(python, settings, our_ms):
    vectors = settings["data_dir"].with_name("vectors.npy")
    save_vectors(settings, LESSONS, vectors)
    output = subprocess.check_output([python, Path(__file__).with_name("mem0_speed.py"), vectors])
    figures = json.loads(output.splitlines()[-1])
    return figures | {"times_ours": figures["median_ms"] / our_ms}


def measure(database, settings):
    # With the hub at a closed port, a start that needed the network would fail.
    closed = {"HF_ENDPOINT": f"http://127.0.0.1:{harness.free_port()}"}
    with harness.in_process(settings, extra_environment=closed) as service:
        settle(service)
        report("32 clients", database=database, **throughput(service))
        report("turn 21", database=database, **conversations(service))
        report("one client", database=database, **(figures := latency(service)))
    return figures["median_ms"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mem0-python", help="the Python of an environment that has Mem0")
    parser.add_argument("--keep", help="a folder that keeps the stores for later runs")
    args, provider = parser.parse_args(), Provider()
    with stores_folder(args.keep) as folder:
        sqlite = harness.base_settings(folder / "sqlite", None, provider)
        with harness.in_process(sqlite) as service:
            report("import", lessons_a_second=fill(service, LESSONS))
        median = measure("sqlite", sqlite)
        if args.mem0_python:
            report("mem0", **mem0(args.mem0_python, sqlite, median))
        with harness.new_database() as url:
            if url:
                # A backup carries the embeddings, so they are not computed twice.
                postgres = harness.base_settings(folder / "postgres", url, provider)
                harness.command(sqlite, "backup", folder / "backup.gz").check_returncode()
                harness.command(postgres, "restore", folder / "backup.gz").check_returncode()
                measure("postgresql", postgres)


if __name__ == "__main__":
    main()
