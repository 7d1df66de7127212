"""Times /retrieve over HTTP as the store grows. No query is asked twice.

    python -m tests.support.postgres python benchmarks/speed.py [--sizes ...] [--mem0-python PATH]

Without the first three words it measures SQLite alone.
"""

import argparse
import http.client
import json
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

import corpus
import numpy as np
import sqlalchemy as sa

from app.adapters.embeddings import local_model
from app.core.lessons.models import Lesson
from app.kit.database.engine import Database
from app.kit.settings import DEFAULT_EMBEDDING_MODEL
from app.search import stored_vectors
from app.search.stored_vectors import LessonVectors
from tests.support import service as harness
from tests.support.provider import Provider

QUERIES = iter(corpus.queries(40_000))
WARMING_QUERIES, TIMED_QUERIES = 20, 1000
TIMED_CONVERSATIONS = 60
SHORT_REPLIES = cycle(["yes", "好的", "It is 48213"])
ASSISTANT = "I have looked that up, and it can be done from your account. Shall I go ahead with it?"
LOAD_CLIENTS, LOAD_REQUESTS_EACH = 32, 40


def timed_retrieve(connection, query, **fields):
    headers = {"Authorization": f"Bearer {harness.ADMIN_KEY}", "Content-Type": "application/json"}
    started = time.perf_counter()
    connection.request("POST", "/retrieve", json.dumps({"query": query} | fields).encode(), headers)
    reply = connection.getresponse()
    body = json.loads(reply.read())
    return (time.perf_counter() - started) * 1000, reply.status == 200 and not body["degraded"]


def connect(service):
    return http.client.HTTPConnection(service.url.removeprefix("http://"))


def resident_mb(service):
    status = Path(f"/proc/{service.process.pid}/status").read_text()
    return int(re.search(r"VmRSS:\s+(\d+)", status)[1]) / 1024


def latency(service, model):
    """Each query is also embedded here, right after, so both meet the same machine."""
    connection, over_http, bare = connect(service), [], []
    for _ in range(WARMING_QUERIES + TIMED_QUERIES):
        milliseconds, ok = timed_retrieve(connection, query := next(QUERIES))
        assert ok
        started = time.perf_counter()
        model.embed([query])
        bare.append((time.perf_counter() - started) * 1000)
        over_http.append(milliseconds)
    median, embedding = np.median(over_http[WARMING_QUERIES:]), np.median(bare[WARMING_QUERIES:])
    return {
        "median_ms": median,
        "p99_ms": np.percentile(over_http[WARMING_QUERIES:], 99),
        "embedding_ms": embedding,
        "ratio": median / embedding,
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


def load(service, provider):
    reflections = iter(corpus.queries(50_000)[40_000:])
    provider.script(
        lambda _: {
            "experiences": [
                {"problem": (text := next(reflections)), "right_action": f"Escalate: {text}"}
            ]
        }
    )

    def client(queries):
        connection = connect(service)
        return [timed_retrieve(connection, query) for query in queries]

    batches = [[next(QUERIES) for _ in range(LOAD_REQUESTS_EACH)] for _ in range(LOAD_CLIENTS)]
    started, reflected = time.perf_counter(), 0
    with ThreadPoolExecutor(LOAD_CLIENTS) as pool:
        running = [pool.submit(client, batch) for batch in batches]
        while not all(future.done() for future in running):
            reflected += service.operator.reflect(input=next(QUERIES))["status"] == "done"
    times, oks = zip(*(result for future in running for result in future.result()), strict=True)
    seconds = time.perf_counter() - started
    return {
        "requests_a_second": len(times) / seconds,
        "p99_ms": np.percentile(times, 99),
        "errors": oks.count(False),
        "reflections": reflected,
        "resident_mb": resident_mb(service),
    }


def console(service):
    """The median time of each page that reads the whole workspace."""
    client, figures = service.operator, {}
    client.post("/console/sign-in", data={"key": harness.ADMIN_KEY})
    lesson = f"lessons/{client.lessons(limit=1)[0]['id']}"
    for path in (
        "",
        "review",
        "library",
        "library?q=lease+overdue",
        "library?q=nowhere",
        "library?scene=tool_call",
        lesson,
    ):
        times = [
            client.get(f"/console/{path}").raise_for_status().elapsed.total_seconds()
            for _ in range(5)
        ]
        figures[f"/{path.partition('/')[0]}"] = np.median(times) * 1000
    return figures


def settle(service):
    harness.eventually(
        lambda: time.sleep(1) or service.operator.read("/readyz")["index"] == "ok", 3600
    )


def report(database, size, what, figures):
    rounded = {name: round(float(value), 2) for name, value in figures.items()}
    print(
        json.dumps({"database": database, "lessons": size, "measure": what, **rounded}), flush=True
    )


def measure(database, settings, size, model, provider):
    started = time.perf_counter()
    # With the hub at a closed port, a start that needed the network would fail.
    with harness.in_process(
        settings, extra_environment={"HF_ENDPOINT": f"http://127.0.0.1:{harness.free_port()}"}
    ) as service:
        start_seconds = time.perf_counter() - started
        settle(service)
        figures = latency(service, model)
        figures |= {"start_seconds": start_seconds, "resident_mb": resident_mb(service)}
        report(database, size, "retrieve", figures)
        report(database, size, "console, ms", console(service))
        if size == 10_000:
            report(database, size, "turn 21", conversations(service))
            report(database, size, "32 clients", load(service, provider))
    return figures["median_ms"]


def save_vectors(settings, lessons, path):
    query = sa.select(Lesson.problem, LessonVectors.packed).join(LessonVectors)
    with Database(f"sqlite:///{settings['data_dir']}/hindsight.db").read() as session:
        packed = dict(session.execute(query).all())
    np.save(
        path,
        [
            stored_vectors.unpack(packed[x["problem"]], [x["problem"]])[x["problem"]]
            for x in lessons
        ],
    )


def compare_with_mem0(python, settings, lessons, our_ms):
    vectors = settings["data_dir"].with_name("vectors.npy")
    save_vectors(settings, lessons, vectors)
    script = Path(__file__).with_name("mem0_speed.py")
    output = subprocess.check_output([python, script, vectors, str(len(lessons))])
    figures = json.loads(output.splitlines()[-1])
    median = figures[f"median_ms_at_{len(lessons)}"]
    compared = {
        "median_ms": median,
        "times_ours": median / our_ms,
        "adds_a_second": figures["adds_a_second"],
    }
    report("mem0", len(lessons), "search", compared)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 10_000, 100_000])
    parser.add_argument("--mem0-python", help="the Python of an environment that has Mem0")
    args = parser.parse_args()
    model = local_model.LocalModel(local_model.prepare(DEFAULT_EMBEDDING_MODEL), workers=1)
    lessons, provider, held = corpus.lessons(max(args.sizes)), Provider(), 0
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sqlite = harness.base_settings(folder / "sqlite", None, provider)
        for size in args.sizes:
            with harness.in_process(sqlite) as service:
                # The scripted model would write hints all through the measurement.
                service.operator.rules(write_hints=False, selector="off")
                started = time.perf_counter()
                body = "\n".join(map(json.dumps, lessons[held:size]))
                imported = service.operator.ok("POST", "/import", content=body, timeout=7200)[
                    "imported"
                ]
                report(
                    "sqlite",
                    size,
                    "import",
                    {"lessons_a_second": imported / (time.perf_counter() - started)},
                )
                settle(service)
            held = size
            median = measure("sqlite", sqlite, size, model, provider)
            if args.mem0_python:
                # At once, since a shared machine's speed drifts.
                compare_with_mem0(args.mem0_python, sqlite, lessons[:size], median)
            with harness.new_database() as url:
                if url:
                    # A backup carries the embeddings, so they are not computed twice.
                    postgres = harness.base_settings(folder / f"postgres-{size}", url, provider)
                    harness.command(sqlite, "backup", folder / "backup.gz").check_returncode()
                    harness.command(postgres, "restore", folder / "backup.gz").check_returncode()
                    with harness.in_process(postgres) as service:
                        settle(service)
                    measure("postgresql", postgres, size, model, provider)


if __name__ == "__main__":
    main()
