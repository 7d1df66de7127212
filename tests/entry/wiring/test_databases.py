"""Databases and disks that are old, pooled, frozen or full."""

import errno
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
import sqlalchemy as sa

from app.kit.database import engine
from app.kit.database.engine import STORE_LOCK, Database
from app.kit.errors import Conflict
from tests.support import pgbouncer
from tests.support.postgres import Postgres
from tests.support.service import POSTGRES_URL, REFUND, command, eventually, in_process, in_thread

pytestmark = pytest.mark.database

on_postgres = pytest.mark.skipif(not POSTGRES_URL, reason="it needs PostgreSQL")
OWN_MOUNTS = ("unshare", "--map-root-user", "--mount", "sh", "-c")
MOUNT = "mount -t tmpfs -o size=40m none"


def test_a_sqlite_without_returning_is_refused_at_the_start(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(Conflict, match=r"3\.35 or later"):
        Database(f"sqlite:///{tmp_path}/old.db")


@on_postgres
@pytest.mark.skipif(not pgbouncer.PROGRAM, reason="PgBouncer is not installed")
def test_it_works_through_pgbouncer_and_leaves_no_setting_behind(remote_embeddings, llm):
    with (
        pgbouncer.in_front_of(remote_embeddings["database_url"]) as url,
        in_thread(remote_embeddings | {"database_url": url}) as service,
    ):
        llm.script({"experiences": [REFUND]})
        [lesson] = service.operator.reflect()["experiences"]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda _: service.operator.run("success", REFUND["problem"]), range(60)))
        assert service.operator.item(lesson)["hit_count"] == 60
        with ExitStack() as stack:
            for _ in range(pgbouncer.POOL_SIZE):
                session = stack.enter_context(service.rt.db.read())
                assert session.scalar(sa.text("SHOW synchronous_commit")) == "on"


@on_postgres
def test_a_frozen_postgres_holds_neither_a_request_nor_a_stop(remote_embeddings):
    with Postgres() as postgres:
        settings = {"database_url": postgres.url, "database_timeout_seconds": 2}
        with in_process(remote_embeddings | settings) as service:
            lesson = service.operator.write()
            with postgres.frozen():
                assert service.operator.post("/retrieve", json={"query": "a"}).status_code == 503
                assert service.operator.get("/readyz").json()["database"] == "unavailable"
            assert service.operator.found(REFUND["problem"]) == [lesson["id"]]
            with postgres.frozen():
                service.process.terminate()
                assert service.process.wait(90) == 0


def mountable(settings):
    if POSTGRES_URL:
        pytest.skip("PostgreSQL's files are not on that disk")
    (data := settings["data_dir"]).mkdir(exist_ok=True)
    if sys.platform != "linux" or subprocess.call([*OWN_MOUNTS, f"{MOUNT} {data}"]):
        pytest.skip("this machine lets us mount nothing")
    return data


@pytest.fixture
def small_disk(remote_embeddings):
    """A service whose data folder is a file system of 40 MB, and that folder as we can reach it."""
    data = mountable(remote_embeddings)
    program = (*OWN_MOUNTS, f'{MOUNT} {data} && exec "$0" "$@"', sys.executable, "-m", "app")
    with in_process(remote_embeddings, program=program) as service:
        yield service.operator, Path(f"/proc/{service.process.pid}/root{data}")


def test_a_start_on_a_full_disk_ends_in_a_message(remote_embeddings):
    data = mountable(remote_embeddings)
    filling = f'{MOUNT} {data} && (cat /dev/zero > {data}/filler; exec "$0" "$@")'
    program = (*OWN_MOUNTS, filling, sys.executable, "-m", "app")
    ended = command(remote_embeddings, "serve", "--port", 0, program=program)
    assert ended.returncode == 1 and "is full. Free at least" in ended.stderr


def test_600_lessons_fit_a_small_disk(small_disk):
    client, _ = small_disk
    client.rules(write_hints=False)
    rows = [f"Printer ERR_{4000 + n},Restart it" for n in range(600)]
    client.ok("POST", "/import", content="\n".join(["problem,right_action", *rows]))
    eventually(lambda: client.get("/readyz").json()["status"] == "ready", 90)
    assert len(client.found("ERR_4321")) == 1


def test_a_full_disk_is_named_and_retrieval_goes_on(small_disk):
    client, folder = small_disk
    lesson = client.write()
    with pytest.raises(OSError) as full:
        (folder / "filler").write_bytes(b"x" * 50 * 2**20)
    assert full.value.errno == errno.ENOSPC
    for _ in range(5):
        assert client.found(REFUND["problem"]) == [lesson["id"]]
    ready = client.get("/readyz")
    assert ready.status_code == 503 and "is full" in " ".join(ready.json()["reasons"])
    if not POSTGRES_URL:
        assert "could not be logged" in client.retrieve()["degraded"]
        assert client.post("/experiences", json=REFUND | {"problem": "New"}).status_code == 503
    (folder / "filler").unlink()
    eventually(lambda: client.get("/readyz").json()["status"] == "ready")
    assert client.write(problem="Printer ERR_4012")["id"] in client.found("ERR_4012")


@pytest.mark.skipif(bool(POSTGRES_URL), reason="it is about SQLite's log")
def test_what_is_purged_during_a_backup_leaves_the_files_when_it_ends(
    start, remote_embeddings, monkeypatch
):
    def is_on_disk():
        files = remote_embeddings["data_dir"].glob("hindsight.db*")
        return any(b"zeppelin" in path.read_bytes() for path in files)

    monkeypatch.setattr(engine, "FORGET_AGAIN_SECONDS", 0.1)
    service = start(remote_embeddings)
    lesson = service.operator.write(problem="The zeppelin is late")
    with service.rt.db.engine.connect() as backup:
        backup.exec_driver_sql("BEGIN")
        backup.exec_driver_sql("SELECT * FROM experiences").all()
        service.operator.ok("DELETE", f"/experiences/{lesson['id']}?purge=true")
        assert is_on_disk()
    eventually(lambda: not is_on_disk())


def test_a_log_entry_outwaits_a_write_that_takes_too_long(start, remote_embeddings):
    service = start(remote_embeddings, database_timeout_seconds=1)
    lesson = service.operator.write()
    with service.rt.db.write(STORE_LOCK):
        service.operator.retrieve(REFUND["problem"], run_id="r")
        time.sleep(1.5)
    service.operator.send_json("/feedback", run_id="r", outcome="success")
    assert service.operator.item(lesson)["hit_count"] == 1
