import json
import threading
import time

import pytest
import sqlalchemy as sa

from app.kit.web import bodies
from tests.support.agent_model import KEY, events, says
from tests.support.loopback import Http
from tests.support.service import (
    REFUND,
    REFUND_QUESTION,
    chat,
    command,
    eventually,
    free_port,
    in_process,
)

PATH = "/v1/chat/completions"
SYSTEM = {"role": "system", "content": "Be kind."}
ODD_REQUEST = (
    '{"model":"m", "stream":true,"x_vendor":{"big":12345678901234567890,"e":1.0E-7},"messages":['
    '{"role":"user","content":[{"type":"text","text":"你好 \\ud83d"},'
    '{"type":"image_url","image_url":{"url":"data:image/png;base64,AAAA"}}]},'
    '{"role":"assistant","content":"Hi","reasoning_content":"Hm"},{"role":"user","content":"Tell a joke"}]}'
).encode()


def test_with_no_lesson_the_same_bytes_go_up_and_come_down(agent, model):
    stream = [
        b": ping\n\n",
        b'data: {"choices":[{"delta":{"reasoning_content":"\xe5',
        b'\x97\xaf"}}]}\r\n\r\n',
    ]
    stream += events(says("No."))
    extra = {
        "X-Ratelimit-Remaining-Tokens": "7",
        "Set-Cookie": "a=b",
        "OpenAI-Organization": "ours",
    }
    model.reply = lambda request: Http(body=iter(stream), headers=extra)
    for _ in range(2):
        reply = agent.post(PATH, content=ODD_REQUEST, headers={"Cookie": "c=d", "X-Domain": "shop"})
    assert (model.last_body, reply.content) == (ODD_REQUEST, b"".join(stream))
    assert agent.key not in str(model.headers) and not {"Cookie", "X-Domain"} & set(model.headers)
    assert [name.lower() in reply.headers for name in extra] == [True, False, False]


def test_an_error_passes_without_the_operators_key_and_is_no_run(agent, model):
    model.reply = lambda request: Http(
        429, {"error": {"message": f"Slow, {KEY}"}}, {"Retry-After": "3"}
    )
    reply = agent.complete(chat("Hello there"))
    assert (reply.status_code, reply.headers["retry-after"]) == (429, "3")
    assert reply.json() == {"error": {"message": "Slow, [SECRET]"}}
    assert agent.read("/reflections")["items"] == []


def test_a_stream_that_breaks_off_ends_in_an_error(agent, model):
    model.reply = lambda request: Http(body=iter([*events(says("Half an answer"))[:2], None]))
    last = agent.complete(chat("Hello there"), stream=True).text.split("data: ")[-1]
    assert "broke off" in json.loads(last)["error"]["message"]


@pytest.mark.parametrize(
    ("messages", "rule", "expected"),
    [
        ([SYSTEM, SYSTEM], "system", ["Be kind.\n\n{}", "Be kind.", REFUND_QUESTION]),
        ([], "system", ["{}", REFUND_QUESTION]),
        ([SYSTEM], "last_message", ["Be kind.", REFUND_QUESTION + "\n\n{}"]),
    ],
)
def test_lessons_go_in_one_place_and_nothing_else_changes(
    admin, agent, model, messages, rule, expected
):
    admin.rules(inject_at=rule)
    agent.write()
    agent.complete([*messages, *chat(REFUND_QUESTION)], seed=7)
    [sent] = model.requests
    block = next(
        m["content"][at:] for m in sent["messages"] if (at := m["content"].find("## ")) >= 0
    )
    assert [m["content"] for m in sent["messages"]] == [text.format(block) for text in expected]
    assert REFUND["right_action"] in block and sent.keys() == {"model", "messages", "seed"}


def test_the_block_stays_the_same_while_its_lessons_do(agent, model):
    agent.write()
    for question in (REFUND_QUESTION, "When is my refund going to arrive?"):
        run_id = agent.complete([SYSTEM, *chat(question)]).headers["x-run-id"]
        assert agent.send_json("/feedback", run_id=run_id, outcome="like")["changes"]
    first, second = (request["messages"][0] for request in model.requests)
    assert first == second != SYSTEM


def test_a_caller_that_hangs_up_ends_the_models_call_and_its_run_is_kept(agent, model):
    def endless():
        while True:
            yield events(says("And on"))[1]
            time.sleep(0.02)

    model.reply = lambda request: Http(body=endless())
    body = {"model": "m", "messages": chat("Tell me a long story"), "stream": True}
    with agent.stream("POST", PATH, json=body) as reply:
        next(reply.iter_bytes())
    assert model.hung_up.wait(30)
    assert eventually(lambda: agent.read("/reflections", run_id=reply.headers["x-run-id"])["items"])


def test_only_keys_that_opt_in_may_call_and_only_the_operator_hands_that_out(
    admin, app, agent, model
):
    refusal = app.complete(chat("Hello"))
    assert refusal.status_code == 403 and "gateway: true" in refusal.json()["error"]["message"]
    [plain] = (key for key in admin.read("/apps")["items"] if key["name"] == "shop")
    assert admin.post("/apps", json={"name": "mine", "gateway": True}).status_code == 403
    assert admin.patch(f"/apps/{plain['id']}", json={"gateway": True}).status_code == 403
    assert (model.requests, agent.read("/v1/models")["data"][0]["id"]) == ([], "m")


@pytest.mark.parametrize("stream", [False, True])
def test_a_keys_tokens_are_counted_and_limited(service, admin, model, stream):
    agent = service.gateway_key(admin.workspace, daily_token_limit=70)
    replies = [agent.complete(chat("Hello there"), stream=stream) for _ in range(3)]
    assert [reply.status_code for reply in replies] == [200, 200, 429] and replies[2].headers[
        "retry-after"
    ]
    key = admin.read("/apps")["items"][-1]
    assert key["tokens_today"] == 80
    service.operator.ok("PATCH", f"/apps/{key['id']}", json={"daily_token_limit": None})
    assert agent.complete(chat("Hello there")).is_success


def test_the_operator_can_list_the_models(start, remote_embeddings, with_gateway, model):
    settings = remote_embeddings | with_gateway | {"gateway_models": "m, other"}
    operator = start(settings).operator
    assert [x["id"] for x in operator.read("/v1/models")["data"]] == ["m", "other"]
    assert [operator.complete(chat("Hi"), model=name).status_code for name in ("m", "big")] == [
        200,
        403,
    ]
    assert "does not list other" in command(settings, "doctor").stdout
    assert "FAIL gateway" in command(settings | {"gateway_api_key": "sk-wrong"}, "doctor").stdout


def test_it_is_off_without_an_address_and_says_so_when_the_model_is_gone(
    start, remote_embeddings, tmp_path
):
    off = start(remote_embeddings).operator.complete(chat("Hi"))
    assert off.status_code == 404 and "HINDSIGHT_GATEWAY_BASE_URL" in off.text
    closed = {"gateway_base_url": f"http://127.0.0.1:{free_port()}", "data_dir": tmp_path / "other"}
    assert start(remote_embeddings | closed).operator.complete(chat("Hi")).status_code == 502


def test_the_answer_comes_when_the_search_hangs_or_the_run_cannot_be_written(
    start, remote_embeddings, with_gateway, llm, model
):
    service = start(remote_embeddings | with_gateway | {"gateway_retrieval_seconds": 0.2})
    lesson, released = service.operator.write(), threading.Event()
    llm.embedding_fault = lambda texts: released.wait(30) and None
    assert service.operator.complete(chat(REFUND_QUESTION)).is_success
    released.set()
    assert model.requests[0]["messages"] == chat(REFUND_QUESTION)
    eventually(lambda: service.operator.read("/reflections")["items"])
    assert service.operator.item(lesson)["retrieved"] == 0
    for table in ("call_links", "gateway_usage", "messages"):
        service.sql(sa.text(f"DROP TABLE {table}"))
    assert "[DONE]" in service.operator.complete(chat("One", "Two", "Three"), stream=True).text


@pytest.mark.parametrize(
    "messages",
    [
        None,
        [],
        "Hi",
        [7],
        [{"role": "user", "content": [{"type": "new"}]}],
        chat(json.loads("[" * 70 + "]" * 70)),
    ],
)
def test_what_cannot_be_read_here_is_left_to_the_model(agent, model, messages):
    assert agent.complete(messages).is_success and model.requests[0]["messages"] == messages


def test_a_call_that_is_too_long_with_lessons_goes_without(agent, model):
    lesson = agent.write()
    model.reply = lambda request: Http(400) if len(request["messages"]) > 1 else says("Soon.")
    assert agent.complete(chat(REFUND_QUESTION)).json()["choices"][0]["message"] == says("Soon.")
    assert (len(model.requests), agent.item(lesson)["retrieved"]) == (2, 0)


def test_chinese_goes_up_at_its_own_size_and_half_an_emoji_as_it_came(admin, agent, model):
    admin.fact("退款五天内到账")
    for text in ("退款" * 2500, "退款" * 2500 + "\ud83d"):
        body = json.dumps({"messages": chat(text), "big": 10**30})
        assert agent.post(PATH, content=body).is_success
        sent = model.requests[-1]
        assert (sent["messages"][1:], sent["big"]) == (chat(text), 10**30)
        assert 15_000 < len(model.last_body) < 15_600


def test_what_codex_and_anthropics_clients_expect_of_the_transport(agent, model):
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
    upgrade["Sec-WebSocket-Key"] = "dGhlIHNhbXBsZSBub25jZQ=="
    assert agent.get("/v1/responses", headers=upgrade).status_code == 426
    model.reply = lambda request: Http(body={}, headers={"Request-Id": "req_1"})
    body, packed = {"input": "Hello " * 500_000}, {"Content-Encoding": "zstd"}
    content = bodies.zstd.compress(json.dumps(body).encode())
    reply = agent.post("/v1/responses", content=content, headers=packed)
    assert (model.requests, reply.headers["request-id"]) == ([body], "req_1")
    assert agent.post("/v1/responses", content=content[:-4], headers=packed).status_code == 422
    bomb = bodies.zstd.compress(b" " * 60 * 2**20)
    assert agent.post("/v1/responses", content=bomb, headers=packed).status_code == 413


def test_a_redirect_is_not_followed(agent, model):
    model.reply = lambda request: Http(307, headers={"Location": f"{model.url}/elsewhere"})
    assert (agent.complete(chat("Hi")).status_code, len(model.visits)) == (307, 1)


def test_the_operators_proxy_is_used(remote_embeddings, model):
    settings = {"gateway_base_url": "http://provider.test/v1", "gateway_api_key": KEY}
    proxy = {"http_proxy": model.url.removesuffix("/v1"), "no_proxy": "127.0.0.1"}
    with in_process(remote_embeddings | settings, extra_environment=proxy) as service:
        assert service.operator.complete(chat("Hi")).is_success
    assert model.headers["Host"] == "provider.test"
