import gzip

import pytest

from tests.support.agent_model import KEY, AgentModel
from tests.support.loopback import Http
from tests.support.service import (
    REFUND,
    chat,
    command,
    eventually,
    free_port,
    in_process,
    in_thread,
)


@pytest.fixture
def bare(remote_embeddings):
    """Settings with no model of any kind."""
    return remote_embeddings | {"llm_base_url": None, "llm_model": None}


@pytest.fixture
def second():
    server = AgentModel()
    yield server
    server.close()


def add(operator, name, server, **fields):
    return operator.send_json(
        "/providers", **{"name": name, "base_url": server.url, "api_key": KEY} | fields
    )


@pytest.mark.database
def test_a_call_goes_to_its_keys_provider_or_its_models_or_the_default(start, bare, model, second):
    service = start(bare)
    operator = service.operator
    add(operator, "listing", second, models="big, small")
    assert "Use one of big, small" in operator.complete(chat("Hi")).text
    assert add(operator, "any", model)["default"]
    tied = service.gateway_key(provider="listing")
    for client, name in ((operator, "big"), (operator, "m"), (tied, "other")):
        assert client.complete(chat("Hi"), model=name).is_success
    assert [[x["model"] for x in server.requests] for server in (second, model)] == [
        ["big", "other"],
        ["m"],
    ]
    assert [x["id"] for x in operator.read("/v1/models")["data"]] == ["big", "small", "m"]
    response = operator.send_json("/v1/responses", model="big", input="Hi")
    operator.read(f"/v1/responses/{response['id']}")
    assert second.visits[-1][0].endswith(response["id"])

    operator.ok("PATCH", "/providers/listing", json={"name": "renamed"})
    assert tied.complete(chat("Hi")).is_success and len(second.requests) == 4
    assert "agent" in operator.delete("/providers/renamed").json()["detail"]
    operator.ok(
        "PATCH", f"/apps/{operator.read('/apps')['items'][0]['id']}", json={"provider": None}
    )
    operator.ok("DELETE", "/providers/renamed")
    assert [x["name"] for x in operator.read("/providers")["items"]] == ["any"]


def test_the_stores_own_model_needs_no_restart(start, bare, llm):
    operator = start(bare).operator
    llm.script({"experiences": [REFUND]})
    waiting = operator.reflect(wait=False)
    assert (waiting["status"], operator.read("/readyz")["llm"]) == ("queued", "off")
    add(operator, "ours", llm, store_model="first")
    assert operator.finished(waiting)["status"] == "done"
    add(operator, "newer", llm, store_model="second")
    operator.reflect(input="Another question")
    assert [x["model"] for x in llm.chats] == ["first", "second"]
    assert [x["store_model"] for x in operator.read("/providers")["items"]] == [None, "second"]


def test_only_the_operator_has_a_say_and_settings_stand(service, admin, model):
    operator, wanted = service.operator, {"name": "mine", "base_url": model.url}
    assert [
        admin.get("/providers").status_code,
        admin.post("/providers", json=wanted).status_code,
    ] == [403, 403]
    assert admin.post("/apps", json={"name": "a", "provider": "default"}).status_code == 403
    assert operator.post("/apps", json={"name": "a", "provider": "none"}).status_code == 422
    [configured] = operator.read("/providers")["items"]
    assert configured["from_settings"] and configured["default"]
    refused = [
        operator.patch("/providers/default", json={"models": ["a"]}),
        operator.delete("/providers/default"),
        operator.post("/providers", json=wanted | {"name": "default"}),
        operator.post("/providers", json=wanted | {"store_model": "m"}),
    ]
    assert [reply.status_code for reply in refused] == [409] * 4


@pytest.mark.parametrize(
    "fields",
    [
        {"base_url": "api.example.com"},
        {"base_url": "https://"},
        {"base_url": "https://me:pw@api.example.com"},
        {"base_url": "http://a:port/v1"},
        {"api_key": "sk-密钥"},
        {"api_key": "sk-a\nb"},
    ],
)
def test_what_could_not_be_sent_is_refused(service, fields):
    reply = service.operator.post(
        "/providers", json={"name": "a", "base_url": "http://a.example"} | fields
    )
    assert (reply.status_code, reply.json()["field"]) == (422, *fields)


def test_a_key_is_shown_nowhere_and_goes_only_to_its_address(bare, model, second, tmp_path):
    with (tmp_path / "log").open("w") as log, in_process(bare, output=log) as service:
        operator = service.operator
        shown = [add(operator, "one", model, store_model="m"), operator.read("/providers/one")]
        moved = operator.patch("/providers/one", json={"base_url": second.url})
        assert (moved.status_code, moved.json()["field"]) == (422, "api_key")
        model.reply = lambda request: Http(400, {"error": f"Bad request with {KEY}"})
        shown += [operator.complete(chat("Hi")).text, operator.send_json("/providers/one/test")]
        shown += [operator.reflect(), operator.get("/export").text, operator.read("/apps")]
        model.reply = lambda request: Http(
            307, headers={"Location": f"{second.url}/chat/completions"}
        )
        operator.complete(chat("Hi"))
        operator.send_json("/providers/one/test")
        saved = command(bare, "backup", tmp_path / "store.gz").stdout
    assert KEY not in f"{shown}{(tmp_path / 'log').read_text()}{saved}" and second.visits == []
    with gzip.open(tmp_path / "store.gz", "rt") as backup:
        assert all("API keys of provider one" in text for text in (saved, next(backup)))


def test_the_test_call_says_what_is_wrong(start, bare, model):
    operator = start(bare).operator

    def check(reply=None, asked=None, **fields):
        model.reply = reply or model.reply
        provider = add(operator, "one", model, **fields)
        found = operator.send_json(f"/providers/{provider['id']}/test", model=asked)
        operator.ok("DELETE", "/providers/one")
        return f"{found['ok']}: {found['message']}"

    assert check() == "True: It lists 1 models. None was tried."
    assert (
        check(models="m", base_url=f" {model.url}/chat/completions ")
        == "True: The model m answered."
    )
    assert "False: The LLM answered 401. Check the key of the provider one." in check(
        api_key="sk-wrong"
    )
    assert "False: The LLM can't be reached" in check(base_url=f"http://127.0.0.1:{free_port()}")
    only_messages = lambda request: {"content": "OK"} if "max_tokens" in request else Http(404)  # noqa: E731
    assert check(only_messages, "m").startswith("True")
    assert "does not offer the model typo" in check(lambda request: Http(404), "typo")
    assert "out of credit" in check(lambda request: Http(402), "m")
    assert "usually ends in /v1" in check(lambda request: Http(200, b"<html>"), "m")


def test_a_query_in_the_address_stays_behind_the_route(start, bare, model):
    operator = start(bare).operator
    add(operator, "azure", model, base_url=f"{model.url}/?api-version=2025-04-01", store_model="m")
    assert operator.post(
        "/v1/chat/completions?api-version=1", json={"messages": chat("Hi")}
    ).is_success
    assert model.headers["api-key"] == KEY and operator.send_json("/providers/azure/test")["ok"]
    assert model.headers["api-key"] == KEY
    assert (
        model.visits[0]
        == model.visits[-1]
        == ("/v1/chat/completions", {"api-version": "2025-04-01"})
    )


@pytest.mark.parametrize(
    "refusal",
    [
        Http(401),
        Http(
            400,
            [
                {
                    "error": {
                        "message": "API key not valid.",
                        "details": [{"reason": "API_KEY_INVALID"}],
                    }
                }
            ],
        ),
    ],
)
def test_a_refusal_of_the_operators_key_is_not_the_agents_fault(admin, agent, model, refusal):
    model.reply = lambda request: refusal
    reply = agent.complete(chat("Hi"))
    assert (reply.status_code, reply.headers["x-should-retry"]) == (502, "false")
    assert "HINDSIGHT_GATEWAY_API_KEY" in reply.json()["error"]["message"]
    assert "operator's key" in eventually(lambda: admin.read("/apps")["items"][-1]["gateway_error"])
    model.reset()
    agent.complete(chat("Hi"))
    assert admin.read("/apps")["items"][-1]["gateway_error"] is None


@pytest.mark.database
def test_another_replica_follows_a_change(bare, model, tmp_path):
    url = bare["database_url"] or f"sqlite:///{bare['data_dir']}/hindsight.db"
    with (
        in_thread(bare) as first,
        in_thread(bare | {"database_url": url, "data_dir": tmp_path / "b"}) as other,
    ):
        add(first.operator, "one", model)
        eventually(lambda: other.operator.complete(chat("Hi")).is_success)
        first.operator.ok("DELETE", "/providers/one")
        eventually(lambda: other.operator.complete(chat("Hi")).status_code == 404)
