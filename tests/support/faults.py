"""Mixed load on a real process while it is killed and its dependencies fail. Bounded, on loopback."""

import random
import shutil
import threading
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import cycle

import httpx2

from tests.support import protocols
from tests.support.agent_model import KEY, AgentModel, events, says
from tests.support.loopback import Http
from tests.support.service import ADMIN_KEY, REFUND, Client, chat, eventually, free_port, in_process

MAX_OPERATIONS_A_CLIENT = 5000
RETRY_SECONDS = 120
TAUGHT = {"problem": "A parcel is late", "right_action": "Open a carrier claim"}
TRIED = {"problem": "The guest wants a later check-out", "right_action": "Ask the front desk"}
ANSWER = says("The front desk has moved your check-out to two o'clock.")
# By route: the field that holds the messages, and the answer's events.
STREAMS = {
    "/v1/chat/completions": ("messages", events(ANSWER)),
    "/v1/responses": ("input", protocols.response_events(protocols.response(ANSWER))),
    "/v1/messages": ("messages", protocols.anthropic_events(protocols.anthropic(ANSWER))),
}


class Load:
    """Each client repeats a request until it is acknowledged, as a careful caller does."""

    def __init__(self, url, tried):
        self.url, self.tried, self.stopping = url, tried, threading.Event()
        self.written, self.reflections, self.judged, self.statuses = [], [], [], Counter()
        self.streamed, self.trials, self.routes = [], set(), cycle(STREAMS)

    def send(self, client, path, **body):
        def attempt():
            with suppress(httpx2.TransportError):
                reply = client.post(path, json=body)
                self.statuses[reply.status_code] += 1
                return reply.is_success and reply.json()
            time.sleep(0.2)
            return None

        return eventually(attempt, RETRY_SECONDS)

    def run(self, act):
        client = Client(self.url, ADMIN_KEY)
        for number in range(MAX_OPERATIONS_A_CLIENT):
            if self.stopping.wait(0.03):
                return
            act(client, f"{threading.get_ident()}-{number}")

    def write(self, client, name):
        lesson = self.send(
            client, "/experiences", problem=f"Printer {name}", right_action="Restart it"
        )
        self.written.append(lesson["id"])

    def reflect(self, client, name):
        run = {"input": "Where is my parcel?", "outcome": "failure", "run_id": name}
        self.reflections.append(self.send(client, "/reflect", **run)["id"])

    def judge(self, client, name):
        served = self.send(client, "/retrieve", query=REFUND["problem"], run_id=name)["experiences"]
        self.send(client, "/feedback", run_id=name, outcome="success")
        self.judged += served

    def stream(self, client, name):
        """A stream either breaks off, which the caller sees, or is whole."""
        path = next(self.routes)
        field, whole = STREAMS[path]
        body = {"model": "m", field: chat(TRIED["problem"]), "stream": True, "route": path}

        def attempt():
            with suppress(httpx2.TransportError):
                reply = client.post(path, json=body, headers={"X-Run-Id": name})
                self.statuses[reply.status_code] += 1
                assert not reply.is_success or reply.content == b"".join(whole)
                return reply.is_success
            self.statuses["no whole reply"] += 1
            time.sleep(0.2)
            return False

        eventually(attempt, RETRY_SECONDS)
        self.streamed.append((path, name))

    def wait_for_one_more(self, acknowledged):
        """On a slow machine, no life of the service would otherwise be long enough for one."""
        before = len(acknowledged)
        eventually(lambda: len(acknowledged) > before, RETRY_SECONDS)

    def try_out(self, client, name):
        self.trials.add(self.send(client, f"/experiences/{self.tried['id']}/trials")["id"])


def every(client, path):
    page = {"next_cursor": ""}
    while page["next_cursor"] is not None:
        page = client.read(path, limit=100, cursor=page["next_cursor"])
        yield from page["items"]


def _reflect_or_judge(request):
    is_judge = "repeats_mistake" in request["messages"][0]["content"]
    return {"repeats_mistake": False, "acceptable": True} if is_judge else {"experiences": [TAUGHT]}


def _slowly(request):
    """So that many kills fall within a stream."""
    if not request.get("stream"):
        return says("I will ask the front desk.")
    return Http(body=(time.sleep(0.012) or event for event in STREAMS[request["route"]][1]))


def _restart(postgres, load):
    """The gateway lets a stream end when its run can't be stored, so those streams are left out."""
    time.sleep(0.5)
    before = len(load.streamed)
    postgres.stop()
    time.sleep(1)
    postgres.start()
    # The gateway takes a moment to notice.
    time.sleep(1)
    load.wait_for_one_more(load.streamed)
    del load.streamed[before:]


def survive(settings, provider, *, kills, postgres=None):
    """Return what was done. Fails if a write was lost or doubled, or a reflection never ended."""
    chance, port = random.Random(0), free_port()
    model = AgentModel()
    model.reply = _slowly
    settings = settings | {"gateway_base_url": model.url, "gateway_api_key": KEY}

    def set_outages(llm, embeddings):
        provider.script(Http(503) if llm else _reflect_or_judge)
        provider.embedding_fault = lambda texts: Http(503) if embeddings else None

    with in_process(settings, port) as service:
        service.operator.rules(reflect_sample_rate=0, daily_token_budget=10**9)
        counted = service.operator.write()
        load = Load(service.url, service.operator.write(**TRIED))
    acts = (load.write, load.reflect, load.judge, load.judge, load.stream, load.try_out)
    with closing(model), ThreadPoolExecutor(len(acts)) as pool:
        clients = [pool.submit(load.run, act) for act in acts]
        try:
            for number in range(kills):
                set_outages(llm=number % 4 == 1, embeddings=number % 3 == 2)
                with in_process(settings, port) as service:
                    if postgres and number == kills // 2:
                        _restart(postgres, load)
                    if number % 3 == 0:
                        load.wait_for_one_more(load.streamed)
                        load.wait_for_one_more(load.written)
                    time.sleep(chance.uniform(0.2, 1.0))
                    service.process.kill()
                for ended in filter(Future.done, clients):
                    ended.result()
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
            figures = _check_lessons(service.operator, load, counted)
            return figures | _check_runs(service.operator, load) | {"kills": kills}


def _check_runs(client, load):
    stored = Counter(run["run_id"] for run in every(client, "/reflections"))
    assert max(stored.values()) == 1
    path = f"/experiences/{load.tried['id']}/trials"
    eventually(lambda: client.read(path)["items"][0]["finished_at"], 300)
    trials = {trial["id"]: trial for trial in every(client, path)}
    assert trials.keys() >= load.trials
    for trial in trials.values():
        assert trial["status"] == "done", trial["summary"]
        # The judge accepts every step, so each moment takes one try with the lesson.
        assert [len(x["with_lesson"]) for x in trial["moments"]] == [1] * trial["total"]
    moments = sum(trial["total"] for trial in trials.values())
    return {
        "streams": dict(Counter(path for path, _ in load.streamed)),
        "streamed_runs_lost": sum(name not in stored for _, name in load.streamed),
        "trials": len(trials),
        "moments": moments,
    }


def _check_lessons(client, load, counted):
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
    lessons = list(every(client, "/experiences"))
    assert sorted(x["id"] for x in lessons if x["problem"].startswith("Printer")) == sorted(
        load.written
    )
    assert [x["evidence"] for x in lessons if x["problem"] == TAUGHT["problem"]] == [
        len(load.reflections)
    ]
    assert (
        client.item(counted)["hit_count"] == sum(x["id"] == counted["id"] for x in load.judged) > 0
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
