"""The real service on a loopback port, in this process or in its own."""

import atexit
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache
from pathlib import Path

import httpx2
import sqlalchemy as sa

from app.core.providers.models import StoredProvider
from app.core.record.models import PendingCall, Run
from app.core.workspaces.models import DifyConnection, Workspace
from app.entry.commands.serve import reserve, web_server
from app.entry.wiring.application import create_app, running
from app.entry.wiring.tables import metadata
from app.entry.wiring.tasks import tasks_for
from app.features.record import expiry
from app.kit.clock import now
from app.kit.database import migrations
from app.kit.database.engine import Database
from app.kit.jobs import schedule
from app.kit.jobs.models import Job, Timer
from app.kit.settings import Settings
from tests.support.forking import Forked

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
        """The lesson, as a GET would give it."""
        written = self.send_json("/experiences", **REFUND | fields)
        return {name: value for name, value in written.items() if name != "change_id"}

    def fact(self, text, **fields):
        return self.send_json("/experiences", kind="fact", text=text, **fields)

    def example(self, question, answer, **fields):
        return self.send_json(
            "/experiences", kind="example", question=question, answer=answer, **fields
        )

    def facts_for(self, query=REFUND_QUESTION, **fields):
        return [fact["text"] for fact in self.retrieve(query, **fields)["facts"]]

    def queue(self):
        return self.read("/review")["items"]

    def item(self, item):
        return self.read(f"/experiences/{item['id']}")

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

    def colleague(self, role, name=None, **fields):
        made = self.send_json("/apps", name=name or role, role=role, **fields)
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

    def finish_learning(self, seconds=30):
        """Wait until what was said has been read and reflected on."""
        learning = Job.kind.in_(
            ("read", "read_opening", "reconsider", "reflect", "watch", "watch_answer")
        )
        eventually(lambda: not self.sql(sa.select(PendingCall.id)), seconds)
        eventually(lambda: not self.sql(sa.select(Job.id).where(learning)), seconds)

    def workspace_id(self, name):
        return self.sql(sa.select(Workspace.id).filter_by(name=name))[0].id

    def expire(self, client, *, days):
        """Let the workspace's runs be so old, and run its expiry."""
        id, then = self.workspace_id(client.workspace), now() - timedelta(days=days)
        for run, asked_at in self.sql(sa.select(Run.id, Run.created_at).filter_by(workspace_id=id)):
            older = {"created_at": asked_at - timedelta(days=days), "updated_at": then}
            self.sql(sa.update(Run).filter_by(id=run).values(older))
        expiry.expire(self.rt.db, Job(workspace_id=id))

    def drop_workspaces(self):
        """So that a scheduled job has few to work through. The latest may still be being indexed."""
        lessons = metadata.tables["experiences"]
        for (id,) in self.sql(sa.select(PendingCall.workspace_id).distinct()):
            self.rt.pending_calls.record(id)
        with self.rt.db.write(None) as session:
            for table in (Job, DifyConnection, StoredProvider):
                session.execute(sa.delete(table))
            ids = session.scalars(sa.select(Workspace.id).order_by(Workspace.id)).all()
            if len(old := ids[1:-5]) < 5:
                return
            theirs = sa.select(lessons.c.id).where(lessons.c.workspace_id.in_(old))
            for table in reversed(metadata.sorted_tables):
                if "workspace_id" in table.c:
                    session.execute(table.delete().where(table.c.workspace_id.in_(old)))
                elif "experience_id" in table.c:
                    session.execute(table.delete().where(table.c.experience_id.in_(theirs)))
            session.execute(sa.delete(Workspace).where(Workspace.id.in_(old)))

    def everything_stored(self):
        # A row's own repr would shorten long values.
        return repr([list(map(tuple, self.sql(sa.select(x)))) for x in metadata.sorted_tables])


def _on_server(statement):
    url = sa.make_url(POSTGRES_URL).set(drivername="postgresql+psycopg")
    server = sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
    with server.connect() as connection:
        connection.execute(sa.text(statement))


def _url_of(name):
    url = sa.make_url(POSTGRES_URL).set(drivername="postgresql+psycopg", database=name)
    return url.render_as_string(hide_password=False)


@cache
def _template():
    """A database that is migrated once, and cloned. Its name, or on SQLite its file."""
    if POSTGRES_URL:
        name = f"template_{uuid.uuid4().hex}"
        _on_server(f"CREATE DATABASE {name} ENCODING 'UTF8' TEMPLATE template0")
        atexit.register(_on_server, f"DROP DATABASE {name}")
    else:
        name = Path(tempfile.mkdtemp()) / "hindsight.db"
        atexit.register(shutil.rmtree, name.parent)
    db = Database(_url_of(name) if POSTGRES_URL else f"sqlite:///{name}")
    migrations.migrate(db)
    db.close()
    return name


@contextmanager
def new_database(migrated_in=None):
    """The address of a new database, or None for SQLite. Given a data folder, it has its tables."""
    if not POSTGRES_URL:
        if migrated_in:
            migrated_in.mkdir(mode=0o700)
            shutil.copy(_template(), migrated_in)
        yield None
        return
    name, template = f"test_{uuid.uuid4().hex}", _template() if migrated_in else "template0"
    _on_server(f"CREATE DATABASE {name} ENCODING 'UTF8' TEMPLATE {template}")
    try:
        yield _url_of(name)
    finally:
        _on_server(f"DROP DATABASE {name} WITH (FORCE)")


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


MODULE = (sys.executable, "-m", "app")
# The tests set it to None, and their processes are then forked, which saves the imports.
default_program = MODULE


def _launch(settings, arguments, out, err, program, extra_environment=None):
    variables = environment(settings) | (extra_environment or {})
    cwd = os.path.dirname(settings["data_dir"])
    if not (program := program or default_program):
        return Forked(arguments, variables, cwd, out, err)
    with open(out, "a") as stdout, open(err, "a") as stderr:
        words = [*program, *map(str, arguments)]
        return subprocess.Popen(words, env=variables, cwd=cwd, stdout=stdout, stderr=stderr)


def command(settings, *arguments, program=None):
    with tempfile.TemporaryDirectory() as folder:
        out, err = Path(folder, "out"), Path(folder, "err")
        status = _launch(settings, arguments, out, err, program).wait(900)
        return subprocess.CompletedProcess(arguments, status, out.read_text(), err.read_text())


@contextmanager
def in_process(
    settings, port=None, output=None, verb=("serve",), extra_environment=None, program=None
):
    url = f"http://127.0.0.1:{(port := port or free_port())}"
    log = output.name if output else os.devnull
    process = _launch(settings, [*verb, "--port", port], log, log, program, extra_environment)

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
