"""One workspace's demands cost the others nothing. The times are in benchmarks/fairness.py."""

import gzip
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx2
import pytest
import sqlalchemy as sa

from app.adapters.embeddings import embedder
from app.core.knowledge import kinds
from app.core.knowledge.models import Item
from app.core.record.retrievals import Retrieval
from app.core.workspaces.models import Workspace
from app.features.api.admission import GENERAL, RETRIEVAL
from app.features.refinement.models import Refinement
from tests.support.provider import Held
from tests.support.service import REFUND, eventually


class Stall:
    """Holds back the embedding of each text with "stall" in it."""

    def __init__(self):
        self.arrived, self.released = threading.Semaphore(0), threading.Event()

    def __call__(self, texts):
        if "stall" in " ".join(texts):
            self.arrived.release()
            self.released.wait(60)

    def wait_for(self, count):
        assert all(self.arrived.acquire(timeout=30) for _ in range(count))


@pytest.fixture
def stall(llm, monkeypatch):
    monkeypatch.setattr(embedder, "QUERY_SECONDS", 60)
    llm.embedding_fault = stall = Stall()
    yield stall
    stall.released.set()


def opened(client, method, path, body=b""):
    """A request whose reply is not read."""
    connection = socket.create_connection(("127.0.0.1", client.base_url.port))
    head = f"{method} {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {client.key}\r\n"
    connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
    return connection


def test_a_flood_is_shed_with_retry_after_and_another_workspace_is_served(admin, service):
    other = service.new_workspace()
    lesson, surplus = other.write(), 5
    room = GENERAL.running + GENERAL.waiting
    # A body that never ends keeps its place.
    head = f"POST /feedback HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {admin.key}\r\n"
    with ExitStack() as stack:
        for _ in range(room + surplus):
            connection = socket.create_connection(("127.0.0.1", admin.base_url.port))
            stack.enter_context(connection).sendall(f"{head}Content-Length: 9\r\n\r\n".encode())
        refused = admin.get("/experiences")
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "2")
        assert (other.found(), len(other.lessons()), admin.found()) == ([lesson["id"]], 1, [])
    eventually(lambda: admin.get("/experiences").is_success)
    assert "hindsight_shed_total" in service.operator.get("/metrics").text


def test_a_retrieval_whose_client_has_gone_is_dropped(start, remote_embeddings, stall):
    service = start(remote_embeddings)
    client = service.operator
    with ThreadPoolExecutor(RETRIEVAL.running) as pool:
        for number in range(RETRIEVAL.running):
            pool.submit(client.retrieve, f"stall {number}")
        stall.wait_for(RETRIEVAL.running)
        opened(client, "POST", "/retrieve", b'{"query": "gone"}').close()
        client.read("/settings")
        stall.released.set()
    client.retrieve("last")
    logged = {query for (query,) in service.sql(sa.select(Retrieval.query))}
    assert "last" in logged and "gone" not in logged


def test_a_refinement_whose_client_has_gone_asks_no_more(service, app, llm):
    llm.script(held := Held({"passed": False, "score": 10, "issues": ["Wrong"]}))
    with opened(app, "POST", "/refine", b'{"query": "How?", "draft": "So.", "mode": "full"}'):
        eventually(lambda: llm.chats)
    eventually(lambda: service.sql(sa.select(Refinement.id).filter_by(app="shop", degraded=True)))
    held.released.set()
    assert len(llm.chats) == 1


def test_writes_that_wait_for_embeddings_hold_up_no_other_workspace(
    start, remote_embeddings, stall
):
    service = start(remote_embeddings)
    other = service.new_workspace()
    lesson = other.write()
    with ThreadPoolExecutor(60) as pool:
        writes = [pool.submit(service.operator.write, problem=f"stall {n}") for n in range(60)]
        stall.wait_for(1)
        reply = other.retrieve(REFUND["problem"])
        assert not all(write.done() for write in writes)
        stall.released.set()
    assert ([x["id"] for x in reply["experiences"]], reply["degraded"]) == ([lesson["id"]], None)


@pytest.mark.database
def test_waiters_on_one_workspaces_lock_hold_no_connection_and_delay_no_retrieval(service, admin):
    other = service.new_workspace()
    lesson = other.write()
    [(id,)] = service.sql(sa.select(Workspace.id).filter_by(name=admin.workspace))
    with ThreadPoolExecutor(40) as pool, service.rt.db.write(id):
        changes = [pool.submit(admin.rules, top_k=2) for _ in range(40)]
        retrievals = [other.retrieve() for _ in range(3)]
        eventually(lambda: service.rt.db.engine.pool.checkedout() == 1)
        assert not any(change.done() for change in changes)
    assert [change.result()["top_k"] for change in changes] == [2] * 40
    for reply in retrievals:
        assert [x["id"] for x in reply["experiences"]] == [lesson["id"]]
        other.send_json("/feedback", retrieval_id=reply["retrieval_id"], outcome="success")
    assert other.item(lesson)["hit_count"] == 3


@pytest.mark.parametrize("path", ["/corrections/export", "/export"])
def test_a_download_that_is_not_read_holds_no_connection(start, remote_embeddings, path):
    service = start(remote_embeddings)
    for number in range(2):
        service.operator.write(problem=f"Printer {number}")
    # More than the sockets' buffers take.
    service.sql(
        sa.update(Item).values(kind="correction", body=kinds.Correction("Why?", "Wait. " * 10**6))
    )
    with ExitStack() as stack:
        for _ in range(GENERAL.running + 1):
            assert (
                stack.enter_context(opened(service.operator, "GET", path)).recv(12).endswith(b"200")
            )
        eventually(lambda: service.rt.db.engine.pool.checkedout() == 0)
        assert service.operator.read("/settings")


@pytest.mark.parametrize(
    ("path", "has_key", "status"),
    [("/console/sign-in", False, 413), ("/reflect", False, 401), ("/reflect", True, 413)],
)
def test_a_small_body_that_unpacks_to_a_large_one_is_refused(app, path, has_key, status):
    headers = {"Content-Encoding": "gzip", "Content-Type": "application/json"}
    body = gzip.compress(b'{"steps": [' + b"[]," * 5_000_000 + b"[]]}")
    send = app.post if has_key else httpx2.post
    assert send(app.url + path, content=body, headers=headers).status_code == status


def test_each_route_takes_the_size_that_fits_it(app):
    text = "The parcel never came. " * 50_000
    refused = app.post("/feedback", json={"run_id": "r", "outcome": "failure", "comment": text})
    assert refused.status_code == 413 and "1 MB" in refused.text
    steps = repr([{"tool": "search", "output": text}])
    assert app.post("/reflect", data={"input": "Where is it?", "steps": steps}).is_success
