"""Claude binds its reasoning to all that came before it. The scripted provider checks that too."""

from contextlib import ExitStack

import pytest

from tests.entry.gateway.talking import MESSAGES, Talk
from tests.support.postgres import Postgres
from tests.support.prompts import PrefixCache, signatures
from tests.support.service import POSTGRES_URL, Client, chat, eventually, in_process, in_thread

DAYS = "Delivery takes three days"
needs_postgres = pytest.mark.skipif(not POSTGRES_URL, reason="it needs PostgreSQL")


@pytest.fixture
def model(model):
    model.cache = PrefixCache()
    return model


def take_turn(talk, operator, number):
    """A fact is added before each of its two calls."""
    for step, send in enumerate([talk.ask, talk.give_result]):
        fact = operator.fact(f"Counter {number}-{step} has the code D{number}{step}")["text"]
        assert fact in send(f"Words {number}-{step}", f"Answer {number}." if step else None)


def thoughts_sent(model):
    return len(signatures(model.requests[-1]))


def has_kept_all_its_reasoning(talk, model):
    assert (thoughts_sent(model), model.refusals, model.cache.extended()) == (19, [], [True] * 19)
    assert not any("x-hindsight-thinking" in reply.headers for reply in talk.replies)


@pytest.mark.database
def test_ten_turns_keep_their_reasoning_across_a_restart(remote_embeddings, with_gateway, model):
    talk = Talk(None, model, "messages", stream=True)
    for turns in (range(5), range(5, 10)):
        with in_thread(remote_embeddings | with_gateway) as service:
            talk.client = service.operator
            for number in turns:
                take_turn(talk, service.operator, number)
    has_kept_all_its_reasoning(talk, model)


@pytest.mark.database
@needs_postgres
def test_two_replicas_take_turns_with_one_conversation(
    remote_embeddings, with_gateway, model, tmp_path
):
    with ExitStack() as stack:
        settings = (remote_embeddings | with_gateway | {"data_dir": tmp_path / x} for x in "ab")
        replicas = [stack.enter_context(in_process(x)).operator for x in settings]
        talk = Talk(None, model, "messages")
        for number in range(10):
            talk.client = replicas[number % 2]
            take_turn(talk, replicas[0], number)
        has_kept_all_its_reasoning(talk, model)
        chain = Talk(None, model, "previous_response_id")
        for number in range(6):
            chain.client = replicas[number % 2]
            chain.give_result("Found") if number % 2 else chain.ask(f"Question {number}", None)
        assert chain.recorded(replicas[0]) == [
            [f"Question {n}", "Found", "Done."] for n in (0, 2, 4)
        ]


@pytest.mark.parametrize("stream", [False, True])
def test_after_a_withdrawal_the_old_reasoning_goes_once_and_the_new_stays(
    admin, agent, model, stream
):
    fact, talk = admin.fact(DAYS), Talk(agent, model, "messages", stream=stream)
    talk.ask("Hello there"), talk.ask("Where is my tuba?", None)
    admin.ok("DELETE", f"/experiences/{fact['id']}")
    assert DAYS not in talk.give_result("In Oslo")
    assert (thoughts_sent(model), talk.replies[-1].headers["x-hindsight-thinking"]) == (
        0,
        "dropped",
    )
    take_turn(talk, admin, 0)
    assert (thoughts_sent(model), len(model.refusals)) == (2, 1)
    assert len(talk.recorded(admin)) == 3


def test_a_call_that_we_pass_through_is_answered_too(admin, agent, model):
    admin.fact(DAYS)
    talk = Talk(agent, model, "messages")
    talk.ask("Hello there")
    body = {"model": "m"} | talk.request(chat("Sum this up"))
    assert agent.post(MESSAGES, json=body, headers={"X-Hindsight": "off"}).is_success
    talk.ask("Where is my tuba?")
    assert (thoughts_sent(model), len(model.refusals)) == (1, 1)


def is_answered_through_an_outage(service, model, begin, end):
    service.operator.fact(DAYS)
    talk = Talk(Client(service.url, service.gateway_key().key), model, "messages")
    talk.ask("Hello there"), talk.ask("Where is my tuba?", None)
    begin()
    assert DAYS not in talk.give_result("In Oslo") + talk.ask("And my harp?")
    end()
    eventually(lambda: DAYS in talk.ask("And my lute?"))
    talk.ask("And my drum?")
    refused = len(model.refusals)
    assert DAYS in talk.ask("And my flute?") and thoughts_sent(model) >= 1
    assert len(model.refusals) == refused


def test_it_is_answered_while_keys_cannot_be_checked(
    start, remote_embeddings, with_gateway, model, outage
):
    service = start(remote_embeddings | with_gateway)
    is_answered_through_an_outage(service, model, outage.set, outage.clear)


@pytest.mark.database
@needs_postgres
def test_it_is_answered_while_postgres_is_stopped(remote_embeddings, with_gateway, model):
    with Postgres(is_durable=False) as postgres:
        settings = {"database_url": postgres.url, "gateway_retrieval_seconds": 2}
        with in_process(remote_embeddings | with_gateway | settings) as service:
            is_answered_through_an_outage(service, model, postgres.stop, postgres.start)
            lost = service.operator.read("/readyz")
            assert lost["status"] == "degraded" and lost["unrecorded"] >= 1
            eventually(lambda: service.operator.read("/insights")["total"]["unrecorded"])
