"""The store's own model, at a provider that speaks only one protocol."""

import json

import pytest

from app.adapters.llm.errors import LlmMisconfigured, LlmOverflow, LlmRefused, LlmUnavailable
from app.adapters.llm.protocols import Request
from app.adapters.llm.provider import Provider
from app.core.traces.formats import read_steps
from app.entry.wiring.runtime import open_llms
from app.kit.settings import Settings
from tests.features.refinement.test_refine import BETTER, refine, verdict
from tests.support import protocols
from tests.support.agent_model import calls
from tests.support.loopback import Http
from tests.support.service import REFUND, command, eventually

LESSON = {"experiences": [REFUND]}
KEY = "sk-the-key-of-this-provider"
NEWER = ["responses", "messages"]
ALL = ["chat/completions", *NEWER]
WHOLE = {"responses": protocols.response, "messages": protocols.anthropic}
LIMIT = {"responses": "max_output_tokens", "messages": "max_tokens"}


@pytest.fixture
def provider(llm, protocol):
    llm.speaks, llm.models, llm.key = protocol, ["big-1", "small-1"], KEY
    return llm


@pytest.fixture
def settings(remote_embeddings, provider):
    return remote_embeddings | {"llm_model": "big-1", "llm_api_key": KEY}


@pytest.fixture
def client(provider):
    with open_llms(None, Settings()) as llms:
        yield llms.at(Provider("one", provider.url, KEY), "big-1")


def greet(client, **options):
    return client.send(Request([{"role": "user", "content": "Hi"}], (), options), 30)


@pytest.mark.parametrize("protocol", NEWER)
def test_it_learns_and_refines_and_the_protocol_is_found_once(start, settings, provider, protocol):
    operator = start(settings).operator
    operator.rules(write_hints=False, evaluator_temperature=1.5)
    provider.script(LESSON)
    reflection = operator.reflect()
    assert [x["problem"] for x in reflection["experiences"]] == [REFUND["problem"]]
    assert (reflection["usage"]["calls"], reflection["usage"]["total_tokens"]) == (2, 80)

    provider.visits.clear()
    provider.script(verdict(40), {"answer": BETTER}, verdict(90))
    reply = refine(operator)
    assert (reply["answer"], reply["degraded"]) == (BETTER, False)
    assert {path for path, _ in provider.visits} == {f"/v1/{protocol}"}
    assert protocol == "messages" or all(body["store"] is False for _, body in provider.visits)


@pytest.mark.parametrize("protocol", ALL)
def test_a_mistyped_model_is_named_and_its_work_waits(start, remote_embeddings, provider, protocol):
    operator = start(remote_embeddings | {"llm_base_url": None, "llm_model": None}).operator
    # Anthropic's address is published without the version.
    url = provider.url.removesuffix("/v1") if protocol == "messages" else provider.url
    operator.send_json("/providers", name="one", base_url=url, api_key=KEY, store_model="smal-1")
    provider.script(LESSON)
    waiting = operator.reflect(wait=False)

    def reason():
        return operator.read(f"/reflections/{waiting['id']}")["reason"]

    eventually(lambda: "smal-1" in reason())
    check = operator.send_json("/providers/one/test")
    assert (check["ok"], check["models"]) == (False, ["big-1", "small-1"])
    words = "model: smal-1" if protocol == "messages" else "The model `smal-1` does not exist."
    for text in (check["message"], eventually(reason), refine(operator)["reason"]):
        assert f"Its models are: small-1, big-1. It said: “{words}”" in text
        assert "address" not in text
    [public] = operator.read("/readyz")["reasons"]
    assert "does not offer the model smal-1" in public and "big-1" not in public

    operator.ok("PATCH", "/providers/one", json={"store_model": "small-1"})
    assert operator.send_json("/providers/one/test")["ok"]
    assert operator.finished(waiting)["status"] == "done"


@pytest.mark.parametrize("protocol", NEWER)
def test_doctor_tries_it_and_names_what_is_wrong(settings, provider):
    provider.script("walnut lantern pebble")
    sound = command(settings, "doctor").stdout
    assert "big-1 answered in" in sound and "tokens whole" in sound
    mistyped = command(settings | {"llm_model": "bigg-1"}, "doctor").stdout
    assert "Its models are: big-1, small-1. It said: " in mistyped
    refused = command(settings | {"llm_api_key": "sk-another-key"}, "doctor").stdout
    assert "Check HINDSIGHT_LLM_API_KEY. It said: “Incorrect API key provided: [SECRET]”" in refused


@pytest.mark.parametrize("protocol", NEWER)
def test_a_conversation_with_tools_is_translated(client, provider, protocol):
    made = calls(("look_up", {"id": 1}), ("look_up", {"id": 2})) | {"content": ""}
    results = [{"role": "tool", "tool_call_id": f"call_{n}", "content": "Sent"} for n in (0, 1)]
    said = [{"role": "system", "content": "Be kind."}, {"role": "user", "content": "Where?"}]
    function = {"name": "refund", "description": "", "parameters": {"type": "object"}}
    options = {"stop": "END", "tool_choice": {"type": "function", "function": {"name": "refund"}}}
    provider.script(Http(body=WHOLE[protocol](calls(("refund", {"id": 2})))))
    tools = [{"type": "function", "function": function}]

    reply = client.send(Request([*said, made, *results], tools, options), 30)
    [step] = read_steps(reply.said)
    assert (reply.text, step.tool, step.arguments) == ("", "refund", '{"id": 2}')
    [sent] = provider.chats
    assert sent["tool_choice"]["name"] == sent["tools"][0]["name"] == "refund"
    assert json.dumps(provider.visits[-1][1]).count('"Sent"') == 2


@pytest.mark.parametrize(
    ("protocol", "ending"),
    [
        ("responses", {"incomplete_details": {"reason": "max_output_tokens"}}),
        ("messages", {"stop_reason": "max_tokens"}),
    ],
)
def test_a_reply_of_nothing_but_thought_gets_more_room(client, provider, protocol, ending):
    provider.script(Http(body=WHOLE[protocol]({}) | ending), "Hello")
    reply = greet(client)
    assert (reply.text, reply.prompt_tokens, reply.completion_tokens) == ("Hello", 60, 20)
    assert [chat[LIMIT[protocol]] for chat in provider.chats] == [4096, 16384]


@pytest.mark.parametrize(
    ("protocol", "ending", "refusal"),
    [
        (
            "responses",
            {"output": [{"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}]},
            "No.",
        ),
        ("messages", {"stop_reason": "refusal"}, "refusal"),
    ],
)
def test_a_refusal_is_recognised(client, provider, protocol, ending, refusal):
    provider.script(Http(body=WHOLE[protocol]({}) | ending))
    assert greet(client).refusal == refusal


@pytest.mark.parametrize("protocol", NEWER)
def test_a_temperature_that_the_model_refuses_is_left_out(client, provider):
    refusal = Http(400, {"error": {"message": "`temperature` is deprecated for this model."}})
    provider.script(lambda body: refusal if "temperature" in body else "Hello")
    assert [greet(client, temperature=0).text for _ in range(2)] == ["Hello"] * 2
    assert ["temperature" in chat for chat in provider.chats] == [True, False, False]


@pytest.mark.parametrize(
    ("protocol", "fault", "kind"),
    [
        ("messages", Http(529, {"error": {"message": "Overloaded"}}), LlmUnavailable),
        (
            "responses",
            Http(200, {"error": {"message": "Overloaded"}, "output": []}),
            LlmUnavailable,
        ),
        (
            "messages",
            Http(400, {"error": {"message": "input length and `max_tokens` exceed context limit"}}),
            LlmOverflow,
        ),
        (
            "chat/completions",
            Http(400, {"error": {"message": "Unsafe text: 'my model is not found'"}}),
            LlmRefused,
        ),
    ],
)
def test_an_error_keeps_its_kind_and_the_providers_words(client, provider, fault, kind):
    provider.script(fault)
    with pytest.raises(kind) as raised:
        greet(client)
    assert raised.type is kind and fault.body["error"]["message"] in str(raised.value)
    assert len(provider.chats) == 1


@pytest.mark.parametrize("protocol", ["chat/completions"])
def test_of_a_long_list_the_nearest_models_are_named(client, provider):
    provider.models = [*(f"other-{n}" for n in range(300)), "big-2"]
    with pytest.raises(
        LlmMisconfigured, match="The nearest of its 301 models are: big-2, "
    ) as raised:
        greet(client)
    assert str(raised.value).count("other-") == 9
