import shutil
from contextlib import nullcontext

import pytest
import sqlalchemy as sa

from app.adapters.index.interface import IndexUnavailable
from app.kit.jobs.models import Job
from app.search import writer
from app.search.stored_vectors import ItemVectors
from tests.support import faults
from tests.support.indexes import points_in
from tests.support.loopback import Http
from tests.support.postgres import Postgres
from tests.support.provider import Held
from tests.support.service import (
    MODULE,
    POSTGRES_URL,
    REFUND,
    command,
    eventually,
    free_port,
    in_process,
    in_thread,
)


@pytest.mark.database
def test_a_short_fault_run_loses_and_doubles_nothing(remote_embeddings, llm):
    with Postgres() if POSTGRES_URL else nullcontext() as postgres:
        settings = remote_embeddings | {
            "job_lease_seconds": 2,
            "database_url": postgres and postgres.url,
        }
        done = faults.survive(settings, llm, kills=4, postgres=postgres)
    assert all(done[kind] for kind in ("writes", "reflections", "streams", "trials"))
    assert done["streamed_runs_lost"] == 0


def test_with_the_index_server_down_writes_are_kept_and_readyz_is_honest(remote_embeddings):
    with in_thread(
        remote_embeddings | {"qdrant_url": f"http://127.0.0.1:{free_port()}"}
    ) as service:
        lesson = service.operator.write()
        assert "HINDSIGHT_QDRANT_URL" in service.operator.retrieve()["degraded"]
        assert service.operator.get("/readyz").status_code == 503
    with in_thread(remote_embeddings) as service:
        assert service.operator.found(REFUND["problem"]) == [lesson["id"]]
        eventually(lambda: service.operator.read("/readyz")["status"] == "ready")


def test_the_index_heals_after_an_outage_and_on_its_schedule(start, remote_embeddings, monkeypatch):
    service = start(remote_embeddings, reconcile_seconds=0.2)
    index = service.rt.writer.live.keywords.index

    def fail(points):
        raise IndexUnavailable("down")

    with monkeypatch.context() as outage:
        outage.setattr(index, "upsert", fail)
        lesson = service.operator.write()
    eventually(lambda: lesson["id"] in points_in(index))
    index.remove([lesson["id"]])
    eventually(lambda: lesson["id"] in points_in(index))


def test_a_deleted_index_rebuilds_without_embedding_again(remote_embeddings, llm):
    with in_thread(remote_embeddings) as service:
        lesson = service.operator.write()
    llm.embedded.clear()
    shutil.rmtree(remote_embeddings["data_dir"] / "index")
    assert "rebuilt" in command(remote_embeddings, "reindex").stdout
    with in_thread(remote_embeddings) as service:
        assert lesson["id"] in points_in(service.rt.writer.live.vectors.index)
    assert ("first", REFUND["problem"]) not in llm.embedded


def test_the_old_model_serves_until_the_new_ones_index_is_whole(
    remote_embeddings, llm, monkeypatch
):
    monkeypatch.setattr(writer, "RETIRE_SECONDS", 0)
    with in_thread(remote_embeddings) as service:
        lesson = service.operator.write()
    llm.embedding_fault = lambda texts: Http(500) if texts == [REFUND["problem"]] else None
    with in_thread(remote_embeddings | {"embedding_model": "second"}) as service:
        query = f"{REFUND['problem']} please"
        assert (service.operator.found(query), llm.embedded.count(("first", query))) == (
            [lesson["id"]],
            1,
        )
        llm.embedding_fault = lambda texts: None
        eventually(lambda: service.rt.searcher.model.name == "second")
        assert service.operator.found(query) == [lesson["id"]]
        eventually(lambda: len(list((remote_embeddings["data_dir"] / "index").iterdir())) == 2)
        eventually(lambda: service.sql(sa.select(ItemVectors.model)) == [("second",)])


def test_a_second_process_is_refused_but_the_commands_work(start, remote_embeddings):
    service = start(remote_embeddings)
    lesson = service.operator.write()
    assert (
        "Another Hindsight Store is running"
        in command(remote_embeddings, "serve", "--port", 0).stderr
    )
    assert command(remote_embeddings, "keys", "create", "bot", program=MODULE).stdout[:3] == "hs_"
    service.rt.writer.live.keywords.index.remove([lesson["id"]])
    assert "running service" in command(remote_embeddings, "reindex").stdout
    eventually(lambda: lesson["id"] in points_in(service.rt.writer.live.keywords.index))


def test_a_graceful_stop_hands_a_running_job_back(remote_embeddings, llm):
    llm.script(Held({"experiences": []}))
    with in_process(remote_embeddings) as service:
        service.operator.reflect(wait=False)
        eventually(lambda: llm.chats)
    assert service.process.returncode == 0
    with in_thread(remote_embeddings | {"llm_base_url": None}) as service:
        assert service.sql(sa.select(Job.lease, Job.crashes)) == [(None, 0)]
