from concurrent.futures import ThreadPoolExecutor
from itertools import product

import pytest
import sqlalchemy as sa

from app.adapters.index.interface import IndexUnavailable
from app.core.knowledge.models import Item
from tests.support.loopback import Http
from tests.support.service import POSTGRES_URL

pytestmark = pytest.mark.database

SAME_WORDS = "The user asks when a refund will arrive, please"


def test_an_edit_is_served_at_once(reviewer):
    lesson = reviewer.write()
    reviewer.retrieve()
    reviewer.edit(lesson, right_action="Look in the ledger")
    assert "Look in the ledger" in reviewer.retrieve()["prompt"]


def test_status_and_confidence_come_from_the_database_even_without_a_new_revision(service, app):
    change = sa.update(Item).filter_by(id=app.write()["id"])
    app.retrieve()
    service.sql(change.values(confidence=0.41))
    assert app.retrieve()["experiences"][0]["confidence"] == 0.41
    service.sql(change.values(status="archived"))
    assert app.found() == []


def test_a_degraded_answer_is_not_replayed(start, remote_embeddings, monkeypatch):
    service = start(remote_embeddings)
    client, lesson = service.operator, service.operator.write()

    def fail(*_):
        raise IndexUnavailable("The index is down.")

    with monkeypatch.context() as outage:
        for sync in service.rt.writer.live.syncs:
            outage.setattr(sync.index, "search", fail)
        during = client.retrieve(SAME_WORDS, run_id="r")
    assert (during["experiences"], during["degraded"]) == ([], "The index is down.")
    assert client.found(SAME_WORDS, run_id="r") == [lesson["id"]]
    assert client.send_json("/feedback", run_id="r", outcome="success")["changes"]


def test_a_degraded_call_that_is_repeated_counts_once(start, remote_embeddings, llm):
    client = start(remote_embeddings).operator
    lesson = client.write()
    llm.embedding_fault = lambda texts: Http(503)
    assert len({client.retrieve(SAME_WORDS, run_id="r")["retrieval_id"] for _ in range(3)}) == 1
    assert client.item(lesson)["retrieved"] == 1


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


def test_searches_that_are_scored_together_get_what_each_gets_alone(reviewer):
    problems = ["The parcel is late", "The printer is jammed", "退款什么时候到账"]
    domains = ["north", "south"]
    for problem, domain in product(problems, domains):
        reviewer.write(problem=problem, domain=domain)

    def served(asked):
        return reviewer.found(asked[0], domain=asked[1])

    asked = list(product(problems, domains))
    alone = list(map(served, asked))
    assert len({ids[0] for ids in alone}) == len(asked)
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(served, asked * 10)) == alone * 10
