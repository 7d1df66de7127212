"""What holds for each protocol, and what is particular to Responses and to Messages."""

import json
import random
import sys
from itertools import pairwise

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.entry.gateway.dialogue import Dialogue
from app.entry.gateway.protocols.chat import ChatCompletion
from app.entry.gateway.protocols.messages import MessageCompletion
from app.entry.gateway.protocols.responses import ResponseCompletion
from tests.support import protocols
from tests.support.agent_model import KEY, calls, events, says
from tests.support.loopback import Http
from tests.support.service import REFUND, REFUND_QUESTION, chat, eventually

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
STREAMS = {
    CHAT: events,
    RESPONSES: lambda message: protocols.response_events(protocols.response(message)),
    MESSAGES: lambda message: protocols.anthropic_events(protocols.anthropic(message)),
}
READERS = {CHAT: ChatCompletion, RESPONSES: ResponseCompletion, MESSAGES: MessageCompletion}
each_protocol = pytest.mark.parametrize("path", STREAMS)


def asking(path, *texts, **fields):
    return {"model": "m", "input" if path == RESPONSES else "messages": chat(*texts)} | fields


def data_of(event):
    return event.decode().partition("data: ")[2].strip()


def transcript(admin, run_id):
    def said():
        reply = admin.get(f"/runs/{run_id}")
        return reply.is_success and [x["content"] for x in reply.json()["messages"]]

    return eventually(said)


@each_protocol
@pytest.mark.parametrize("stream", [False, True])
def test_with_nothing_to_add_the_bytes_pass_unchanged(agent, model, path, stream):
    body = json.dumps(asking(path, "你好 \ud83d"), indent=3).encode()[:-1] + b', "x": 1.0E-7}'
    whole = b"".join(STREAMS[path](says("Hi 你好"))) if stream else b'{ "id": "a",  "n": 1.0E-7 }'
    cuts = [0, *sorted(random.Random(0).sample(range(1, len(whole)), 9)), None]
    pieces = [whole[start:end] for start, end in pairwise(cuts)]
    model.reply = lambda request: Http(body=iter(pieces) if stream else whole)
    reply = agent.post(f"{path}?beta=true", content=body)
    assert (model.last_body, reply.content) == (body, whole)
    assert model.visits == [(path, {"beta": "true"})]


@each_protocol
@pytest.mark.parametrize("stream", [False, True])
def test_a_call_gets_its_lesson_and_is_a_run_and_is_counted(admin, agent, model, path, stream):
    agent.write()
    reply = agent.post(path, json=asking(path, REFUND_QUESTION, stream=stream))
    [sent] = model.requests
    prompt = sent.get("instructions") or sent.get("system") or sent["messages"][0]["content"]
    assert REFUND["right_action"] in prompt
    assert transcript(admin, reply.headers["x-run-id"]) == [REFUND_QUESTION, "Within 30 days."]
    assert admin.read("/apps")["items"][-1]["tokens_today"] == 40


@each_protocol
def test_a_call_that_is_switched_off_is_only_counted(admin, agent, model, path):
    agent.write()
    body = asking(path, REFUND_QUESTION)
    reply = agent.post(path, json=body, headers={"X-Hindsight": "Off"})
    assert (model.requests, "x-run-id" in reply.headers) == ([body], False)
    assert admin.read("/apps")["items"][-1]["tokens_today"] == 40
    assert admin.read("/conversations")["items"] == []
    assert agent.post(path, json=body, headers={"X-Hindsight": "no"}).status_code == 422


@each_protocol
def test_a_stream_that_closes_unfinished_ends_in_an_error_event(agent, model, path):
    half = STREAMS[path](says("Half an answer"))[:-3]
    model.reply = lambda request: Http(body=iter(half))
    rest = agent.post(path, json=asking(path, "Hello", stream=True)).content[len(b"".join(half)) :]
    assert "broke off" in json.loads(data_of(rest))["error"]["message"]
    assert (b"event: error" in rest) == (path != CHAT)


def test_openais_client_raises_on_that_event(agent, model):
    model.reply = lambda request: Http(body=iter(STREAMS[RESPONSES](says("Half"))[:-1]))
    client = openai.OpenAI(base_url=f"{agent.url}/v1", api_key=agent.key)
    with pytest.raises(openai.APIError, match="broke off"):
        list(client.responses.create(model="m", input="Hello", stream=True))


@each_protocol
@given(
    text=st.text(st.characters(exclude_characters="\0", codec="utf-8"), max_size=30),
    noise=st.text(max_size=20),
)
def test_a_stream_is_read_as_what_was_said(path, text, noise):
    read, text = READERS[path](), f"It is {text}."
    for data in [
        noise,
        *map(data_of, STREAMS[path](calls(("a", {"x": text}), ("b", {})) | {"content": text})),
    ]:
        read.read_event(data)
    said, first, second = Dialogue([]).reply(read.choices[0])
    assert (said.text, json.loads(first.arguments), second.tool) == (text, {"x": text}, "b")
    assert read.is_done and read.tokens(int).total == 40


VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.sampled_from(["", "text", "message", "tool_use"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["type", "content", "id", "index", "text", "message"]), inner
        )
    ),
    max_leaves=6,
)


@each_protocol
@given(value=VALUES, seed=st.integers(0, 999))
def test_no_event_makes_a_reader_raise(path, value, seed):
    read, chance = READERS[path](), random.Random(seed)
    for event in STREAMS[path](calls(("a", {})) | {"content": "Hi"})[:-1]:
        fields = inner = json.loads(data_of(event))
        while (
            isinstance(inner[key := chance.choice(list(inner))], dict)
            and inner[key]
            and chance.random() < 0.7
        ):
            inner = inner[key]
        inner[key] = value
        read.read_event(json.dumps(fields))
    assert (
        read.choices and read.tokens(int).total > 0 and all(isinstance(x, str) for x in read.names)
    )


@pytest.mark.parametrize("ids", [{}, {"id": ""}, {"id": None, "index": 0}])
@pytest.mark.parametrize("names", [("find", "list"), ("find", "find")])
def test_two_streamed_calls_without_index_or_id_are_two(ids, names):
    read = ChatCompletion()
    for name in names:
        for function in ({"name": name, "arguments": '{"a":'}, {"arguments": " 1}"}):
            delta = {"tool_calls": [ids | {"function": function}]}
            read.read_event(json.dumps({"choices": [{"delta": delta}]}))
    [[message]] = read.choices
    assert [x["function"] for x in message["tool_calls"]] == [
        {"name": name, "arguments": '{"a": 1}'} for name in names
    ]


def test_one_huge_event_is_parsed_once(agent, model, monkeypatch):
    sizes, read_event = [], ChatCompletion.read_event
    monkeypatch.setattr(
        ChatCompletion,
        "read_event",
        lambda self, data: sizes.append(len(data)) or read_event(self, data),
    )
    choice = {"delta": {"images": ["A" * 8 * 2**20]}, "finish_reason": "stop"}
    whole = f"data: {json.dumps({'choices': [choice]})}\n\n".encode()
    model.reply = lambda request: Http(
        body=(whole[at : at + 2**14] for at in range(0, len(whole), 2**14))
    )
    assert agent.complete(chat("Draw a cat"), stream=True).content == whole
    assert sizes == [len(whole) - len("data: \n\n")]


@pytest.mark.parametrize(
    ("path", "usage", "total"),
    [
        (CHAT, {"prompt_tokens": 5, "completion_tokens": 5, "total_tokens": 90}, 90),
        (CHAT, {"prompt_tokens": 5, "completion_tokens": 5, "total_tokens": 0}, 10),
        (MESSAGES, {"input_tokens": 1, "cache_creation_input_tokens": 20, "output_tokens": 3}, 24),
    ],
)
def test_thinking_and_cached_tokens_are_counted(path, usage, total):
    (read := READERS[path]()).read_whole(json.dumps({"usage": usage, "choices": []}).encode())
    assert read.tokens(lambda: sys.exit("no estimate is needed")).total == total


def test_messages_keeps_its_cache_marks_and_has_its_own_key_and_errors(admin, agent, model):
    agent.write()
    system = [{"type": "text", "text": "Be kind.", "cache_control": {"type": "ephemeral"}}]
    body = asking(MESSAGES, REFUND_QUESTION, system=system, metadata={"user_id": "ann"})
    headers = {"x-api-key": agent.key, "anthropic-version": "2023-06-01"}
    del agent.headers["Authorization"]
    counted = agent.post(f"{MESSAGES}/count_tokens", json=body, headers=headers)
    assert (
        admin.read("/apps")["items"][-1]["tokens_today"] == 0 and "x-run-id" not in counted.headers
    )
    assert agent.post(MESSAGES, json=body, headers=headers).is_success
    assert model.requests[0] == model.requests[1] and model.requests[0]["system"][:-1] == system
    assert REFUND["right_action"] in model.requests[0]["system"][-1]["text"]
    assert (model.headers["x-api-key"], model.headers["anthropic-version"]) == (KEY, "2023-06-01")
    assert len(admin.read("/conversations", user="ann")["items"]) == 1
    refused = agent.post(MESSAGES, json=body, headers={"x-api-key": "wrong"}).json()
    assert (refused["type"], refused["error"]["type"]) == ("error", "authentication_error")


def test_embeddings_pass_through_and_are_counted_with_azures_header(admin, agent, model):
    del agent.headers["Authorization"]
    body = b'{"model": "e",  "input": [[1, 2]]}'
    reply = agent.post("/v1/embeddings", content=body, headers={"api-key": agent.key})
    assert (model.last_body, len(reply.json()["data"])) == (body, 1)
    assert admin.read("/apps")["items"][-1]["tokens_today"] == 7


def test_a_route_that_we_lack_says_so_in_the_callers_form(agent):
    assert "no such route" in agent.post("/v1/audio/speech").json()["error"]["message"]
    doubled = agent.post("/v1/v1/messages").json()
    assert (
        doubled["error"]["type"] == "not_found_error" and "/v1 twice" in doubled["error"]["message"]
    )
    assert "HINDSIGHT_ALLOWED_ORIGINS" in agent.options(CHAT).text


def test_a_browser_may_call_from_a_site_that_is_allowed(
    start, remote_embeddings, with_gateway, model
):
    site = "https://app.example"
    operator = start(remote_embeddings | with_gateway | {"allowed_origins": f"{site}/"}).operator
    wanted = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization",
    }
    ours, other = (
        operator.options(CHAT, headers=wanted | {"Origin": x}) for x in (site, "https://b.example")
    )
    assert (ours.status_code, other.status_code) == (200, 400)
    assert (
        operator.complete(chat("Hi"), {"Origin": site}).headers["access-control-allow-origin"]
        == site
    )


def respond(agent, model, said, given, **fields):
    model.reply = lambda request: said
    reply = agent.post(RESPONSES, json={"model": "m", "input": given} | fields)
    return reply.json(), reply.headers["x-run-id"]


@pytest.mark.parametrize("link", ["previous_response_id", "conversation", "item_reference"])
@pytest.mark.database
def test_a_history_that_the_provider_keeps_is_one_conversation(
    service, admin, agent, model, llm, link
):
    agent.write()
    history, last, run_ids = [], {}, []
    rounds = [
        (chat(REFUND_QUESTION), calls(("find", {"a": 1}), ("list", {}))),
        (["Paid by card", "Two orders"], says("It comes on Friday.")),
        (chat("That's wrong"), says("Sorry.")),
    ]
    for new, said in rounds:
        wanted = [x["call_id"] for x in last.get("output", ()) if "call_id" in x]
        results = zip(wanted, new, strict=False)
        outputs = [
            {"type": "function_call_output", "call_id": id, "output": x} for id, x in results
        ]
        new = outputs[::-1] or new
        history += new
        fields = {
            "previous_response_id": {link: last.get("id")},
            "conversation": {link: {"id": f"conv_{agent.workspace}"}},
        }
        given = history if link == "item_reference" else new
        last, run_id = respond(agent, model, said, given, **fields.get(link, {}))
        history += [
            x if "call_id" in x else {"type": "item_reference", "id": x["id"]}
            for x in last["output"]
        ]
        run_ids.append(run_id)
    assert run_ids[0] == run_ids[1] != run_ids[2]
    assert all(REFUND["right_action"] in request["instructions"] for request in model.requests[:2])
    assert (
        f'[1] user: {REFUND_QUESTION}\n[2] tool: find({{"a": 1}}) -> Paid by card\n'
        "[3] tool: list({}) -> Two orders\n[4] assistant: It comes on Friday.\n[5] feedback: That's wrong"
    ) in eventually(llm.prompts)[0]
    assert len(admin.read("/conversations")["items"]) == 1


def test_a_tool_loop_keeps_its_facts_where_no_text_is_kept(admin, agent, model):
    admin.rules(keep_text="reflected")
    admin.fact("Refunds take five days")
    first, run_id = respond(agent, model, calls(("find", {})), REFUND_QUESTION)
    result = {"type": "function_call_output", "call_id": "c", "output": "Paid"}
    assert (
        respond(agent, model, says("Soon."), [result], previous_response_id=first["id"])[1]
        == run_id
    )
    assert "five days" in model.requests[1]["instructions"]


def test_another_apps_response_is_not_continued(service, admin, agent, model):
    first, _ = respond(agent, model, says("In Oslo."), "Where is my tuba?")
    other = service.gateway_key(admin.workspace, name="other")
    _, run_id = respond(other, model, says("Fine."), "Thanks", previous_response_id=first["id"])
    assert transcript(admin, run_id) == ["Thanks", "Fine."]


@pytest.mark.database
def test_another_workspaces_response_and_conversation_are_not_reached(service, agent, model):
    first, _ = respond(agent, model, says("In Oslo."), "Where is my tuba?", conversation="conv_7")
    other = service.gateway_key(service.new_workspace().workspace)
    refused = [
        other.get(f"{RESPONSES}/{first['id']}"),
        other.delete("/v1/conversations/conv_7"),
        other.post(RESPONSES, json={"input": "Say it again", "previous_response_id": first["id"]}),
    ]
    assert [reply.status_code for reply in refused] == [404] * 3 and len(model.visits) == 1
    assert agent.get(f"{RESPONSES}/{first['id']}").is_success


def test_tokens_that_are_not_reported_are_estimated_from_the_text(service, admin, model):
    agent = service.gateway_key(admin.workspace, daily_token_limit=10**6)
    model.reply = lambda request: Http(body={"choices": []})
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A1" * 9000}}
    agent.complete(chat([{"type": "text", "text": "退款" * 500}, picture]))
    assert 1000 < admin.read("/apps")["items"][-1]["tokens_today"] < 1100
    assert agent.post(RESPONSES, json={"input": "Hi", "background": True}).status_code == 403


def test_an_error_that_quotes_the_user_is_no_refusal_of_the_key(agent, model):
    model.reply = lambda request: Http(400, {"error": "Bad role in: I get Invalid API key"})
    assert agent.complete(chat("I get Invalid API key")).status_code == 400


def test_a_stored_prompt_keeps_its_instructions(agent, model):
    agent.write()
    respond(agent, model, says("Soon."), REFUND_QUESTION, prompt={"id": "pmpt_1"})
    [sent] = model.requests
    assert "instructions" not in sent and [x["role"] for x in sent["input"]] == [
        "developer",
        "user",
    ]


def test_the_routes_for_stored_responses_pass_through(admin, agent, app, model):
    routes = [
        *(("GET", "responses/resp_1"), ("DELETE", "responses/resp_1")),
        *(("POST", "responses/resp_1/cancel"), ("GET", "responses/resp_1/input_items")),
        *(("POST", "conversations"), ("GET", "conversations/conv_1/items")),
    ]
    for method, path in routes:
        assert agent.ok(method, f"/v1/{path}")["path"] == f"/v1/{path}"
        assert app.request(method, f"/v1/{path}").status_code == 403
    assert agent.get("/v1/conversations/%2E%2E/files").status_code == 422
    assert admin.read("/apps")["items"][-2]["tokens_today"] == 0
