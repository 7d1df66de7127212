"""Mixed load on a real process while it is killed and its dependencies fail. Bounded, on loopback."""

import random
import shutil
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx2

from tests.support.loopback import Http
from tests.support.service import ADMIN_KEY, REFUND, Client, eventually, free_port, in_process

MAX_OPERATIONS_A_CLIENT = 5000
RETRY_SECONDS = 120


class Load:
    """Each client repeats a request until it is acknowledged, as a careful caller does."""

    def __init__(self, url):
        self.url, self.stopping = url, threading.Event()
        self.written, self.reflections, self.judged, self.statuses = [], [], [], Counter()

    def send(self, client, path, **body):
        def attempt():
            with suppress(httpx2.TransportError):
                reply = client.post(path, json=body)
                self.statuses[reply.status_code] += 1
                return reply.is_success and reply.json()
            time.sleep(0.2)
            return None

        return eventually(attempt, RETRY_SECONDS)

    def run(self, kind):
        client = Client(self.url, ADMIN_KEY)
        for number in range(MAX_OPERATIONS_A_CLIENT):
            if self.stopping.wait(0.03):
                return
            name = f"{kind}-{number}"
            if kind == "write":
                self.written.append(
                    self.send(
                        client, "/experiences", problem=f"Printer {name}", right_action="Restart it"
                    )["id"]
                )
            elif kind == "reflect":
                self.reflections.append(
                    self.send(
                        client,
                        "/reflect",
                        input="Where is my parcel?",
                        outcome="failure",
                        run_id=name,
                    )["id"]
                )
            else:
                served = self.send(client, "/retrieve", query=REFUND["problem"], run_id=name)[
                    "experiences"
                ]
                self.send(client, "/feedback", run_id=name, outcome="success")
                self.judged += served


def every_lesson(client):
    page = {"next_cursor": ""}
    while page["next_cursor"] is not None:
        page = client.read("/experiences", limit=500, cursor=page["next_cursor"])
        yield from page["items"]


def survive(settings, provider, *, kills, postgres=None):
    """Return what was done. Fails if a write was lost or doubled, or a reflection never ended."""
    chance, port = random.Random(0), free_port()
    taught = {"problem": "A parcel is late", "right_action": "Open a carrier claim"}

    def set_outages(llm, embeddings):
        provider.script(Http(503) if llm else {"experiences": [taught]})
        provider.embedding_fault = lambda texts: Http(503) if embeddings else None

    with in_process(settings, port) as service:
        counted = service.operator.write()
    load = Load(service.url)
    with ThreadPoolExecutor(4) as pool:
        clients = [
            pool.submit(load.run, kind) for kind in ("write", "reflect", "judge", "also-judge")
        ]
        try:
            for number in range(kills):
                set_outages(llm=number % 4 == 1, embeddings=number % 3 == 2)
                with in_process(settings, port) as service:
                    if postgres and number == kills // 2:
                        time.sleep(0.5)
                        postgres.stop()
                        time.sleep(1)
                        postgres.start()
                    time.sleep(chance.uniform(0.4, 1.2))
                    service.process.kill()
                index = settings["data_dir"] / "index"
                if number % 5 == 1:
                    shutil.rmtree(index, ignore_errors=True)
                for path in index.glob("*/segments/*/*.json") if number % 5 == 2 else ():
                    path.write_text("damaged")
        finally:
            load.stopping.set()
        set_outages(llm=False, embeddings=False)
        with in_process(settings, port) as service:
            for client in clients:
                client.result()
            return _check(service.operator, load, counted, taught) | {"kills": kills}


def _check(client, load, counted, taught):
    client.rules(daily_token_budget=10**9)
    eventually(
        lambda: (
            not any(
                client.read("/reflections", status=s, limit=1)["items"]
                for s in ("queued", "running")
            )
        ),
        300,
    )
    assert {client.read(f"/reflections/{id}")["status"] for id in load.reflections} == {"done"}
    lessons = list(every_lesson(client))
    assert sorted(x["id"] for x in lessons if x["problem"].startswith("Printer")) == sorted(
        load.written
    )
    assert [x["evidence"] for x in lessons if x["problem"] == taught["problem"]] == [
        len(load.reflections)
    ]
    assert (
        client.lesson(counted)["hit_count"]
        == sum(x["id"] == counted["id"] for x in load.judged)
        > 0
    )
    assert load.statuses[500] == 0
    eventually(lambda: client.get("/readyz").json()["index"] == "ok", 120)
    for lesson in lessons[:: max(len(lessons) // 30, 1)]:
        assert lesson["id"] in client.found(lesson["problem"])
    return {
        "writes": len(load.written),
        "reflections": len(load.reflections),
        "feedback": len(load.judged),
        "statuses": dict(load.statuses),
    }
