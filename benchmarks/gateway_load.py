"""Whether the gateway loses a run, grows or holds others up under load.

    python -m benchmarks.gateway_load [kill] [flood] [pictures] [message] [erasure]

With TEST_POSTGRES_URL it runs on PostgreSQL. The store has the knowledge of `gateway_cost`.
"""

import argparse
import json
import multiprocessing
import os
import tempfile
import time
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count, islice
from pathlib import Path
from statistics import median

import httpx2

from benchmarks.gateway_cost import SYSTEM, Traffic, Way, knowledge, prose, reply_to, serve_model
from benchmarks.timing import memory_mb
from tests.support.agent_model import KEY
from tests.support.service import ADMIN_KEY, chat, eventually, in_process, new_database


@contextmanager
def filled(settings):
    with in_process(settings) as service:
        service.operator.ok("POST", "/import", content="\n".join(map(json.dumps, knowledge())))
        eventually(lambda: not service.operator.retrieve("warm up")["degraded"], 120)
        yield service


def send(client, request, **fields):
    """The run's id, once its answer has come whole."""
    reply = client.post("/v1/chat/completions", json={"model": "m"} | request | fields)
    return reply.raise_for_status().headers["x-run-id"]


@contextmanager
def crowd(service, clients):
    """Each holds conversations of three turns without a pause. Every second one streams."""
    agent, answered, is_over = service.gateway_key(), [], []

    def converse(number):
        with suppress(httpx2.TransportError):
            for talk in count():
                messages, fields = [SYSTEM], {"user": f"{number}-{talk}", "max_tokens": 30}
                for turn in range(3):
                    if is_over:
                        return
                    messages += chat(f"Can I renew my invoice {number}-{talk}-{turn}?")
                    request = fields | {"messages": messages, "seed": turn}
                    answered.append(send(agent, request, stream=number % 2 == 0))
                    messages.append(reply_to(request))

    with ThreadPoolExecutor(clients) as pool:
        running = [pool.submit(converse, number) for number in range(clients)]
        yield answered
        is_over.append(True)
    for future in running:
        future.result()


def stored(service, run_ids):
    return sum(bool(service.operator.get(f"/runs/{id}").json().get("answer")) for id in run_ids)


def kill(settings):
    with filled(settings) as service, crowd(service, 32) as answered:
        time.sleep(15)
        service.process.kill()
    with in_process(settings) as service:
        print(
            f"32 clients, then kill -9: {stored(service, answered)} of {len(answered)} are stored"
        )


def flood(settings):
    with filled(settings) as service:
        with crowd(service, 64) as answered:
            time.sleep(60)
        ready, started = service.operator.get("/readyz").json(), time.perf_counter()
        service.operator.read("/settings")
        waited, total = time.perf_counter() - started, service.operator.read("/insights")["total"]
        print(
            f"64 clients for a minute: {stored(service, answered)} of {len(answered)} are stored, "
            f"and {ready.get('unrecorded', 0)} shown as lost. "
            f"{total['retrieval']['calls']} had their search in time. The next request waited {waited:.1f} s."
        )


def pictures(settings):
    with filled(settings) as service, ThreadPoolExecutor(8) as pool:
        agent, requests = service.gateway_key(), Traffic().first_turns()

        def ask(request):
            url = f"data:image/png;base64,{b64encode(os.urandom(9 * 2**18)).decode()}"
            text = {"type": "text", "text": request["messages"][1]["content"]}
            parts = [text, {"type": "image_url", "image_url": {"url": url}}]
            return send(agent, request, messages=[SYSTEM, *chat(parts)])

        sizes, answered = [memory_mb(service)], []
        for _ in range(5):
            answered += pool.map(ask, islice(requests, 100))
            sizes.append(memory_mb(service))
        print(
            f"500 calls with a 3 MB picture, 8 at a time: {stored(service, answered)} are stored. "
            f"MB before, and after each hundred: {', '.join(f'{x:.0f}' for x in sizes)}"
        )


def beside(service, work):
    """The seconds that the work takes, and another workspace's calls meanwhile, in milliseconds."""
    other, requests, times = service.gateway_key("other"), Traffic().first_turns(), []
    with ThreadPoolExecutor(1) as pool:
        started, working = time.perf_counter(), pool.submit(work)
        while not working.done():
            asked = time.perf_counter()
            send(other, next(requests))
            times.append((time.perf_counter() - asked) * 1000)
        working.result()
    seconds, lost = (
        time.perf_counter() - started,
        service.operator.read("/readyz").get("unrecorded", 0),
    )
    return f"{seconds:.1f} s. Calls beside it: median {median(times):.0f} ms, slowest {max(times):.0f}; {lost} lost"


def message(settings):
    with filled(settings) as service:
        agent, request = service.gateway_key(), next(Traffic().first_turns())
        request["messages"][1]["content"] += prose(0, 40_000) * 90
        cpu = Way(service.url, "", service.process.pid).cpu_ms
        before = cpu()
        stored(service, [send(agent, request)])
        size, seconds = len(json.dumps(request)) / 1e6, (cpu() - before) / 1000
        request["messages"][1]["content"] += "?"
        took = beside(service, lambda: send(agent, request))
        print(f"A message of {size:.0f} MB: {seconds:.1f} s of CPU. Answered in {took}")


def erasure(settings):
    with filled(settings) as service:
        agent = service.gateway_key()
        for turns in (200, 600):
            for request in islice(Traffic().one_conversation(), turns):
                send(agent, request, user=f"u{turns}")
            service.operator.read("/settings")
            took = beside(service, lambda n=turns: service.operator.ok("DELETE", f"/users/u{n}"))
            print(f"Erasing {turns} turns: {took}")


def main():
    measures = {x.__name__: x for x in (kill, flood, pictures, message, erasure)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", default=list(measures))
    urls = multiprocessing.Queue()
    multiprocessing.Process(target=serve_model, args=(urls,), daemon=True).start()
    settings = {"admin_key": ADMIN_KEY, "gateway_base_url": urls.get(), "gateway_api_key": KEY}
    for name in parser.parse_args().measures:
        with tempfile.TemporaryDirectory() as folder, new_database() as url:
            measures[name](settings | {"data_dir": Path(folder) / "data", "database_url": url})


if __name__ == "__main__":
    main()
