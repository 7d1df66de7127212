"""Nothing of ours keeps an answer from the agent."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from cachetools import TTLCache

from app.entry.commands import serve
from app.entry.gateway import auth
from tests.support.agent_model import events, says
from tests.support.loopback import Http
from tests.support.postgres import Postgres
from tests.support.service import (
    POSTGRES_URL,
    REFUND_QUESTION,
    chat,
    eventually,
    in_process,
    in_thread,
)


@pytest.mark.database
@pytest.mark.skipif(not POSTGRES_URL, reason="it needs PostgreSQL")
def test_a_key_in_use_is_answered_while_postgres_is_stopped_or_frozen(
    remote_embeddings, with_gateway, model
):
    with Postgres(is_durable=False) as postgres:
        settings = {"database_url": postgres.url, "gateway_retrieval_seconds": 2}
        with in_process(remote_embeddings | with_gateway | settings) as service:
            agent, unused = service.gateway_key(), service.gateway_key(name="unused")
            service.operator.write()

            def gets_its_lesson():
                return (
                    agent.complete(chat(REFUND_QUESTION)).is_success
                    and len(model.requests[-1]["messages"]) == 2
                )

            def statuses():
                replies = [
                    agent.complete(chat(REFUND_QUESTION), stream=n % 2 == 0) for n in range(100)
                ]
                return {reply.status_code for reply in replies}, unused.complete(
                    chat("Hi")
                ).status_code

            eventually(gets_its_lesson)
            postgres.stop()
            assert statuses() == ({200}, 503)
            postgres.start()
            eventually(gets_its_lesson)
            with postgres.frozen():
                assert statuses() == ({200}, 503)
            eventually(gets_its_lesson)
            spent = 40 * len(model.requests)
            eventually(lambda: service.operator.read("/apps")["items"][0]["tokens_today"] == spent)


def test_a_key_is_not_honoured_once_it_was_refused_or_for_ever(
    start, remote_embeddings, with_gateway, model, outage, monkeypatch
):
    clock = [0]
    monkeypatch.setattr(auth, "TTLCache", lambda *given: TTLCache(*given, lambda: clock[0]))
    service = start(remote_embeddings | with_gateway)
    agent, revoked = service.gateway_key(), service.gateway_key()
    assert agent.complete(chat("Hi")).is_success and revoked.complete(chat("Hi")).is_success
    service.operator.ok("DELETE", f"/apps/{service.operator.read('/apps')['items'][1]['id']}")
    assert revoked.complete(chat("Hi")).status_code == 401
    outage.set()
    assert [x.complete(chat("Hi")).status_code for x in (agent, revoked)] == [200, 503]
    clock[0] += auth.HONOURED_SECONDS + 1
    assert agent.complete(chat("Hi")).status_code == 503


def test_a_limit_holds_while_nothing_can_be_written(start, remote_embeddings, with_gateway, model):
    service = start(remote_embeddings | with_gateway)
    agent = service.gateway_key(daily_token_limit=70)
    full = "CREATE TRIGGER no_room BEFORE INSERT ON gateway_usage BEGIN SELECT RAISE(ABORT, 'full'); END"
    service.sql(sa.text(full))
    assert [agent.complete(chat("Hi")).status_code for _ in range(3)] == [200, 200, 429]
    service.sql(sa.text("DROP TRIGGER no_room"))
    eventually(lambda: service.operator.read("/apps")["items"][0]["tokens_today"] == 80)


def test_a_stream_that_a_stop_cuts_off_ends_in_an_error(
    remote_embeddings, with_gateway, model, monkeypatch
):
    def endless():
        while True:
            yield events(says("And on"))[1]
            time.sleep(0.02)

    monkeypatch.setattr(serve, "SHUTDOWN_SECONDS", 0.2)
    model.reply = lambda request: Http(body=endless())
    with ThreadPoolExecutor(1) as pool:
        with in_thread(remote_embeddings | with_gateway) as service:
            reply = pool.submit(service.operator.complete, chat("Tell me a story"), stream=True)
            eventually(lambda: model.requests)
        assert (
            "is stopping" in json.loads(reply.result().text.split("data: ")[-1])["error"]["message"]
        )


def test_many_workspaces_share_a_fixed_number_of_threads(remote_embeddings, with_gateway, model):
    with in_process(remote_embeddings | with_gateway) as service, ThreadPoolExecutor(40) as pool:
        agents = [service.gateway_key(f"team-{n}") for n in range(40)]
        assert all(
            pool.map(
                lambda agent: "x-run-id" in agent.complete(chat(REFUND_QUESTION)).headers, agents
            )
        )
        with open(f"/proc/{service.process.pid}/status") as status:
            assert int(next(x for x in status if x.startswith("Threads:")).split()[1]) < 80
