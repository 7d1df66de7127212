import pytest
import sqlalchemy as sa

from app.access.models import Fact
from app.experiences.models import Experience
from app.retrieval import lesson_cache
from tests.support.loopback import Http
from tests.support.service import POSTGRES_URL, REFUND, eventually, in_thread

SAME_WORDS = "The user asks when a refund will arrive, please"


def test_an_edit_is_served_at_once(reviewer):
    lesson = reviewer.write()
    reviewer.retrieve()
    reviewer.edit(lesson, right_action="Look in the ledger")
    assert "Look in the ledger" in reviewer.retrieve()["prompt"]


def test_status_and_confidence_come_from_the_database_even_without_a_new_revision(service, app):
    change = sa.update(Experience).filter_by(id=app.write()["id"])
    app.retrieve()
    service.sql(change.values(confidence=0.41))
    assert app.retrieve()["experiences"][0]["confidence"] == 0.41
    service.sql(change.values(status="archived"))
    assert app.found() == []


def test_a_lesson_that_was_read_before_its_embedding_gets_it_later(start, remote_embeddings, llm):
    service = start(remote_embeddings)
    llm.embedding_fault = lambda texts: Http(503) if REFUND["problem"] in texts else None
    id, lessons = service.operator.write()["id"], service.rt.indexer.space.lessons
    assert service.operator.found(SAME_WORDS) == [id] and not lessons.load([id])[id].vectors
    llm.embedding_fault = lambda texts: None
    eventually(lambda: lessons.load([id])[id].vectors)


def test_it_fills_at_the_start_and_what_has_no_room_is_still_served(remote_embeddings, monkeypatch):
    monkeypatch.setattr(lesson_cache, "MAX_BYTES", 5 * lesson_cache.OVERHEAD_BYTES)
    problems = [f"The gateway returns ERR_40{n}" for n in range(10, 18)]
    with in_thread(remote_embeddings) as service:
        ids = [service.operator.write(problem=problem)["id"] for problem in problems]
    with in_thread(remote_embeddings) as service:
        kept = service.rt.indexer.space.lessons._kept
        eventually(lambda: kept)
        assert [service.operator.found(problem) for problem in problems] == [[id] for id in ids]
        assert len(kept) < 5


@pytest.mark.skipif(not POSTGRES_URL, reason="needs PostgreSQL")
def test_connections_that_the_server_closed_cost_no_retrieval(start):
    service = start()
    lesson = service.operator.write()
    service.operator.retrieve()
    others = "datname = current_database() AND pid <> pg_backend_pid()"
    service.sql(
        sa.text(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {others}")
    )
    assert service.operator.found() == [lesson["id"]]


def test_a_model_swap_that_another_replica_noticed_empties_it(start, remote_embeddings):
    service = start(remote_embeddings)
    service.operator.write()
    space = service.rt.indexer.space
    assert space.lessons._kept
    service.sql(sa.update(Fact).filter_by(name=space.probe_fact).values(value="[1]"))
    eventually(lambda: not space.lessons._kept)
