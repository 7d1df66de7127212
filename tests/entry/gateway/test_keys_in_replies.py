"""The operator's key is never shown or stored, however a provider quotes it."""

import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.adapters.llm.provider import Provider
from app.entry.gateway.dialogue import Dialogue
from app.entry.gateway.streams import EventStream
from tests.entry.gateway.test_protocols import READERS, STREAMS, asking, each_protocol
from tests.support.agent_model import KEY, calls, says
from tests.support.loopback import Http
from tests.support.service import chat

CUTS = st.lists(st.integers(0, 4000), max_size=8)


def passed(path, message, cuts):
    """What the caller gets of the message's stream, when it comes in these chunks."""
    whole = b"".join(STREAMS[path](message))
    stream = EventStream(READERS[path](), Provider("p", "http://localhost/v1", KEY))
    chunks = [whole[a:b] for a, b in pairwise([0, *sorted(cuts), None])]
    return whole, b"".join([*map(stream.feed, chunks), stream.close()])


def as_read(path, body):
    completion = READERS[path]()
    for line in body.decode().splitlines():
        completion.read_event(line.removeprefix("data:"))
    return "".join(completion.pieces), Dialogue([]).reply(completion.choices[0])


@each_protocol
@given(before=st.text("sk- 你", max_size=9), cuts=CUTS, in_call=st.booleans())
def test_a_key_is_masked_wherever_the_stream_is_cut(path, before, cuts, in_call):
    text = f"A{before}{KEY} or {KEY}."
    _, got = passed(path, calls(("send", {"a": text})) if in_call else says(text), cuts)
    pieces, [step] = as_read(path, got)
    assert KEY[3:] not in pieces + got.decode() and pieces.count("[SECRET]") == 2
    assert (json.loads(step.arguments)["a"] if in_call else step.text).endswith("[SECRET].")


@each_protocol
@given(
    length=st.integers(0, len(KEY) - 1), after=st.sampled_from(["", "!", " and sk-t"]), cuts=CUTS
)
def test_what_only_begins_like_a_key_passes_unchanged(path, length, after, cuts):
    whole, got = passed(path, says(f"It is {KEY[:length]}{after}"), cuts)
    assert got == whole


def test_an_event_of_several_lines_is_read():
    completion = READERS["/v1/chat/completions"]()
    stream = EventStream(completion, Provider("p", "http://localhost/v1"))
    body = b'data: {"choices": [{"delta":\r\ndata: {"content": "Hi"}, "finish_reason": "stop"}]}\r\n\r\n'
    assert stream.feed(body) == body and completion.pieces == ["Hi"] and completion.is_finished


@each_protocol
@pytest.mark.parametrize("stream", [False, True])
def test_a_key_in_an_answer_is_not_stored(service, admin, path, stream, model):
    # Redaction would not know this one by its form.
    key = "OperatorsOwnWordsInARow"
    service.operator.send_json(
        "/providers", name="p", base_url=f"{model.url}?key={key}", api_key=KEY, models=["p"]
    )
    model.reply = lambda request: says(f"It is {key}, I think.")
    reply = service.gateway_key(admin.workspace).post(
        path, json=asking(path, "Hi there", stream=stream, model="p")
    )
    assert "[SECRET]" in reply.text and key not in reply.text
    assert admin.read(f"/runs/{reply.headers['x-run-id']}")["answer"] == "It is [SECRET], I think."


def test_a_key_in_the_address_is_not_echoed(service, agent, model):
    address = f"{model.url}?api-version=2027-01-01-preview&key=AIza%2Fown-key"
    made = service.operator.send_json(
        "/providers", name="p", base_url=address, api_key=KEY, models=["p"]
    )
    assert made["base_url"].endswith("?api-version=2027-01-01-preview&key=[SECRET]")
    model.reply = lambda request: Http(429, {"error": f"Slow down, AIza/own-key at {address}"})
    assert "own-key" not in agent.complete(chat("Hi"), model="p").text
    assert model.visits[0][1]["key"] == "AIza/own-key"
