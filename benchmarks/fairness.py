"""Times one workspace's retrievals while another, of 10,000 lessons, makes heavy demands.

python benchmarks/fairness.py
"""

import argparse
import gzip
import json
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlencode

sys.path.insert(0, str(Path(__file__).parent.parent))

import corpus
import numpy as np
from timing import QUERIES, connect, crowd, fill, memory_mb, report, stores_folder, timed_retrieve

from tests.support import service as harness
from tests.support.provider import Provider

TRACE_BYTES = 5 * 10**6
FLOOD_CLIENTS, FLOOD_SECONDS = 200, 20
PAUSE_SECONDS = 0.05
JSON, FORM = "application/json", "application/x-www-form-urlencoded"


def steps_of(rows):
    """Tool calls, each of which returned that many orders."""
    order = {
        "id": 48213,
        "status": "已发货，预计三天后送达",
        "note": "Leave it at the door, please",
    }
    step = {"tool": "list_orders", "input": {"page": 1}, "output": [order] * rows}
    return [step] * round(TRACE_BYTES / len(json.dumps(step, ensure_ascii=False).encode()))


def traces():
    """By encoding: the headers and the body."""
    run, steps = {"input": "Where is my order?", "outcome": "failure"}, steps_of(50)
    as_json = json.dumps(run | {"steps": steps}, ensure_ascii=False).encode()
    text = json.dumps(steps, ensure_ascii=False)
    parts = (
        f'--part\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n{value}\r\n'
        for name, value in (run | {"steps": text}).items()
    )
    bodies = {
        "json": (JSON, as_json),
        "json, escaped": (JSON, json.dumps(run | {"steps": steps})),
        "json, small steps": (JSON, json.dumps(run | {"steps": steps_of(1)})),
        "json, one step": (JSON, json.dumps(run | {"steps": steps_of(48_000)})),
        "gzip": (JSON, gzip.compress(as_json)),
        "form": (FORM, urlencode(run | {"steps": text})),
        "python literal": (FORM, urlencode(run | {"steps": repr(steps)})),
        "multipart": ("multipart/form-data; boundary=part", "".join(parts) + "--part--\r\n"),
        "plain text": (JSON, json.dumps(run | {"steps": "Thought: " + text}, ensure_ascii=False)),
        "plain text, short lines": (
            JSON,
            json.dumps(run | {"steps": "Thought: " + text.replace("}, ", "\n")}),
        ),
    }
    return {
        name: (
            {"Content-Type": kind} | ({"Content-Encoding": name} if name == "gzip" else {}),
            body,
        )
        for name, (kind, body) in bodies.items()
    }


def send_traces(url, headers, body, count):
    client = harness.Client(url, harness.ADMIN_KEY)

    def send(_):
        client.finished(client.ok("POST", "/reflect", content=body, headers=headers, timeout=300))

    with ThreadPoolExecutor(count) as pool:
        list(pool.map(send, range(count)))
    return {}


def flood(url):
    statuses, _, rate = crowd(harness.Service(url), FLOOD_CLIENTS, FLOOD_SECONDS)
    return {"statuses": dict(statuses), "served_a_second": rate}


def import_more(url):
    service = harness.Service(url)
    return {"lessons_a_second": fill(service, corpus.lessons(2000), service.new_workspace())}


def beside(service, quiet, demand, *arguments):
    """The demand comes from another process, so that it doesn't slow the client that is timed."""
    connection, asked = connect(service), []
    with ProcessPoolExecutor(1) as pool:
        running = pool.submit(demand, *arguments)
        while not running.done():
            asked.append(timed_retrieve(connection, next(QUERIES), quiet.key))
            time.sleep(PAUSE_SECONDS)
    times, oks = zip(*asked, strict=True)
    figures = {"median_ms": np.median(times), "worst_ms": max(times), "errors": oks.count(False)}
    return figures | {"asked": len(times)} | (running.result() or {})


def added_memory(service, headers, body):
    # This sets the process's peak back to what it holds now.
    Path(f"/proc/{service.process.pid}/clear_refs").write_text("5")
    before = memory_mb(service)
    send_traces(service.url, headers, body, 1)
    return memory_mb(service, "VmHWM") - before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", help="a folder that keeps the store for later runs")
    with stores_folder(parser.parse_args().keep) as folder, harness.new_database() as url:
        provider = Provider()
        settings = harness.base_settings(folder / ("busy" if url else "sqlite"), url, provider)
        with harness.in_process(settings) as service:
            fill(service, corpus.lessons(10_000))
            service.operator.rules(daily_token_budget=10**12)
            fill(service, corpus.lessons(500), quiet := service.new_workspace())
            report("idle", **(idle := beside(service, quiet, time.sleep, 10)))
            demands = {"flood": (flood, service.url), "import": (import_more, service.url)} | {
                f"three traces: {name}": (send_traces, service.url, *trace, 3)
                for name, trace in traces().items()
            }
            for name, demand in demands.items():
                figures = beside(service, quiet, *demand)
                report(name, times_idle=figures["median_ms"] / idle["median_ms"], **figures)
        small = harness.base_settings(folder / "small", None, provider)
        for name, trace in traces().items():
            # A new process each time, since memory that one trace freed would hide the next one's.
            with harness.in_process(small) as service:
                service.operator.reflect()
                report(f"one trace: {name}", added_mb=added_memory(service, *trace))


if __name__ == "__main__":
    main()
