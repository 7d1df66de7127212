"""The real service on a loopback port, in this process or in its own."""

import os
import socket
import subprocess
import sys
import threading
import time
import uuid
from contextlib import contextmanager, suppress

import httpx2
import sqlalchemy as sa

from app.entry.commands.serve import reserve, web_server
from app.entry.wiring.application import create_app, running
from app.entry.wiring.tables import metadata
from app.entry.wiring.tasks import tasks_for
from app.kit.clock import now
from app.kit.jobs import schedule
from app.kit.jobs.models import Job, Timer
from app.kit.settings import Settings

ADMIN_KEY = "test-admin-key"
POSTGRES_URL = os.environ.get("TEST_POSTGRES_URL")

REFUND = {
    "scene": "tool_call",
    "problem": "The user asks when a refund will arrive",
    "wrong_action": "Explain how to return an item",
    "right_action": "Call get_refund_status(order_id) and give the expected date",
}
REWORDED = REFUND | {
    "problem": "A user asks when their refund is going to arrive",
    "right_action": "Call get_refund_status(order_id) and tell them the expected date",
}
REFUND_QUESTION = "When will I get my refund?"
FAILED_RUN = {
    "input": "Where is my refund? I sent the jacket back last week",
    "steps": [{"tool": "get_return_policy", "input": {}, "output": "See also get_refund_status"}],
    "output": "You can return items within 30 days.",
    "outcome": "failure",
}


def chat(*texts):
    """Messages that take turns, the user's first."""
    return [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]


def eventually(check, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.03)
    return result


class Client(httpx2.Client):
    def __init__(self, url, key, workspace=None):
        super().__init__(
            base_url=url, headers={"Authorization": f"Bearer {key}"}, timeout=60, verify=False
        )
        self.url, self.key, self.workspace = url, key, workspace

    def ok(self, method, path, **options):
        reply = self.request(method, path, **options)
        assert reply.is_success, reply.text
        return reply.json() if reply.content else None

    def send_json(self, path, **body):
        return self.ok("POST", path, json=body)

    def read(self, path, **params):
        return self.ok("GET", path, params=params)

    def write(self, **fields):
        return self.send_json("/experiences", **REFUND | fields)

    def lesson(self, lesson):
        return self.read(f"/experiences/{lesson['id']}")

    def lessons(self, **params):
        return self.read("/experiences", **params)["items"]

    def edit(self, lesson, **fields):
        return self.ok("PATCH", f"/experiences/{lesson['id']}", json=fields)

    def retrieve(self, query=REFUND_QUESTION, **fields):
        return self.send_json("/retrieve", query=query, **fields)

    def found(self, query=REFUND_QUESTION, **fields):
        return [lesson["id"] for lesson in self.retrieve(query, **fields)["experiences"]]

    def run(self, outcome, query=REFUND_QUESTION, **fields):
        """One retrieval and its feedback."""
        retrieval_id = self.retrieve(query)["retrieval_id"]
        return self.send_json("/feedback", retrieval_id=retrieval_id, outcome=outcome, **fields)

    def reflect(self, **fields):
        return self.send_json("/reflect", **FAILED_RUN | {"wait": True} | fields)

    def complete(self, messages, headers=None, **fields):
        """One call through the gateway."""
        body = {"model": "m", "messages": messages} | fields
        return self.post("/v1/chat/completions", json=body, headers=headers)

    def finished(self, reflection):
        path = f"/reflections/{reflection['id']}"
        return eventually(lambda: (now := self.read(path))["status"] in ("done", "failed") and now)

    def rules(self, **changes):
        return self.ok("PATCH", "/settings", json=changes)

    def colleague(self, role, name=None):
        made = self.send_json("/apps", name=name or role, role=role)
        return Client(self.url, made["key"], made["workspace"])


class Service:
    def __init__(self, url, rt=None, process=None):
        self.url, self.rt, self.process = url, rt, process
        self.operator = Client(url, ADMIN_KEY, "default")

    def new_workspace(self):
        """A client with the role admin."""
        name = uuid.uuid4().hex[:10]
        return Client(
            self.url,
            self.operator.send_json("/apps", name="boss", workspace=name, role="admin")["key"],
            name,
        )

    def gateway_key(self, workspace="default", **fields):
        wanted = {"name": "agent", "workspace": workspace, "gateway": True} | fields
        return Client(self.url, self.operator.send_json("/apps", **wanted)["key"], workspace)

    def sql(self, statement):
        with self.rt.db.write(None) as session:
            result = session.connection().execute(statement)
            return result.all() if result.returns_rows else None

    def make_due(self, kind):
        self.sql(
            self.rt.db.insert(Timer)
            .values(kind=kind, due_at=now())
            .on_conflict_do_update(index_elements=["kind"], set_={"due_at": now()})
        )
        schedule.enqueue_due(self.rt.db, tasks_for(self.rt), now())

    def finish_jobs(self, kind):
        eventually(lambda: not self.sql(sa.select(Job.id).filter_by(kind=kind)))

    def everything_stored(self):
        return repr([self.sql(sa.select(table)) for table in metadata.sorted_tables])


@contextmanager
def new_database():
    """None for SQLite. With TEST_POSTGRES_URL, the address of a new, empty database."""
    if not POSTGRES_URL:
        yield None
        return
    name = f"test_{uuid.uuid4().hex}"
    url = sa.make_url(POSTGRES_URL).set(drivername="postgresql+psycopg")
    server = sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
    with server.connect() as connection:
        connection.execute(sa.text(f"CREATE DATABASE {name} ENCODING 'UTF8' TEMPLATE template0"))
    try:
        yield url.set(database=name).render_as_string(hide_password=False)
    finally:
        with server.connect() as connection:
            connection.execute(sa.text(f"DROP DATABASE {name} WITH (FORCE)"))


def base_settings(folder, database_url, provider):
    return {
        "data_dir": folder,
        "database_url": database_url,
        "admin_key": ADMIN_KEY,
        "llm_base_url": provider.url,
        "llm_model": "scripted",
        "retry_seconds": 0.05,
        "span_settle_seconds": 0.3,
        "span_patience_seconds": 2,
    }


@contextmanager
def in_thread(settings):
    with reserve("127.0.0.1", 0) as listener, running(Settings(_env_file=None, **settings)) as rt:
        server = web_server(create_app(rt))
        thread = threading.Thread(target=server.run, args=([listener],))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        try:
            eventually(lambda: server.started)
            yield Service(url, rt)
        finally:
            server.should_exit = True
            thread.join()


def environment(settings):
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith("HINDSIGHT_")
    }
    return inherited | {
        f"HINDSIGHT_{name.upper()}": str(value or "") for name, value in settings.items()
    }


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def command(settings, *arguments):
    return subprocess.run(
        [sys.executable, "-m", "app", *map(str, arguments)],
        env=environment(settings),
        cwd=os.path.dirname(settings["data_dir"]),
        capture_output=True,
        text=True,
        timeout=900,
    )


@contextmanager
def in_process(
    settings,
    port=None,
    output=subprocess.DEVNULL,
    verb=("serve",),
    extra_environment=None,
    program=(sys.executable, "-m", "app"),
):
    url = f"http://127.0.0.1:{(port := port or free_port())}"
    arguments = [*program, *verb, "--port", str(port)]
    cwd = os.path.dirname(settings["data_dir"])
    process = subprocess.Popen(
        arguments,
        env=environment(settings) | (extra_environment or {}),
        cwd=cwd,
        stdout=output,
        stderr=output,
    )

    def is_up():
        assert process.poll() is None, "the service did not start"
        with suppress(httpx2.TransportError):
            return httpx2.get(f"{url}/healthz", verify=False).is_success

    try:
        eventually(is_up, 120)
        yield Service(url, process=process)
    finally:
        process.terminate()
        process.wait(40)
