"""A replay sends what the app sent, goes on through recorded results, and suits other providers."""

import json
import random
from contextlib import closing

import pytest
import sqlalchemy as sa

from app.core.record.cases import Case
from app.core.record.models import Call
from app.core.traces import requests
from tests.features.evaluation.test_replays import counts, replayed
from tests.support import strict_models
from tests.support.agent_model import KEY, calls, says
from tests.support.loopback import Http
from tests.support.service import chat, eventually

SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}
BASH = {"name": "bash", "description": "Runs a command.", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": BASH}]
ASKED = {"role": "user", "content": "Pick up ticket 142."}
SHAPE = {"type": "json_schema", "name": "answer", "strict": True, "schema": SCHEMA}
GRAMMAR = {"type": "grammar", "syntax": "regex", "definition": "[a-z ]+"}
RESPONSES = {
    "instructions": "You work on tickets.",
    "input": [
        {"role": "developer", "content": "The sandbox is read-only."},
        ASKED,
        {
            "type": "function_call",
            "call_id": "call00002",
            "name": "bash",
            "namespace": "staging",
            "arguments": '{"command": "ls"}',
        },
        {"type": "function_call_output", "call_id": "call00002", "output": "app.py"},
        {
            "type": "custom_tool_call",
            "call_id": "call00003",
            "name": "patch",
            "input": "add a line",
        },
        {"type": "custom_tool_call_output", "call_id": "call00003", "output": "Done"},
    ],
    "tools": [
        {
            "type": "namespace",
            "name": "staging",
            "description": "The staging host.",
            "tools": [{"type": "function", "strict": True} | BASH],
        },
        {"type": "custom", "name": "patch", "format": GRAMMAR},
        {"type": "web_search", "search_context_size": "low"},
    ],
    "text": {"format": SHAPE, "verbosity": "low"},
    "tool_choice": {"type": "custom", "name": "patch"},
    "reasoning": {"effort": "high", "summary": "auto"},
    "max_output_tokens": 900,
    "store": False,
}
MESSAGES = {
    "system": "You work on tickets.",
    "messages": [
        {"role": "user", "content": [{"type": "text", "text": ASKED["content"]}]},
        {
            "role": "assistant",
            "content": [
                {"type": "tool_use", "id": f"call0000{n}", "name": "bash", "input": {"command": x}}
                for n, x in ((2, "ls"), (3, "pwd"))
            ],
        },
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": f"call0000{n}", "content": x}
                for n, x in ((2, "app.py"), (3, "/srv"))
            ],
        },
    ],
    "tools": [
        {"type": "bash_20250124", "name": "bash"},
        {"type": "web_search_20250305", "name": "web_search", "max_uses": 2},
        {"type": "custom", "name": "note", "input_schema": SCHEMA},
    ],
    "tool_choice": {"type": "auto", "disable_parallel_tool_use": True},
    "output_config": {"format": {"type": "json_schema", "schema": SCHEMA}},
    "thinking": {"type": "enabled", "budget_tokens": 8000},
    "stop_sequences": ["END"],
    "max_tokens": 9000,
}
CHAT = {
    "messages": [
        {"role": "system", "content": "You work on tickets."},
        {"role": "developer", "content": "The sandbox is read-only."},
        ASKED,
        {
            "role": "assistant",
            "content": "",
            "tool_calls": [
                {"id": "call00002", "type": "custom", "custom": {"name": "patch", "input": "add"}}
            ],
        },
        {"role": "tool", "tool_call_id": "call00002", "content": "Done"},
    ],
    "tools": [
        {"type": "function", "function": BASH | {"strict": True}},
        {"type": "custom", "custom": {"name": "patch", "format": {"type": "text"}}},
    ],
    "tool_choice": "auto",
    "response_format": {"type": "json_object"},
    "max_completion_tokens": 700,
    "seed": 7,
}
SENT = {"responses": RESPONSES, "messages": MESSAGES, "chat/completions": CHAT}
each_protocol = pytest.mark.parametrize("path", SENT)


def taught_from(admin, agent, path, request, headers=None):
    reply = agent.post(f"/v1/{path}", json={"model": "m"} | request, headers=headers)
    return admin.send_json(f"/runs/{reply.headers['x-run-id']}/teach", answer="It is done.")


@each_protocol
def test_the_request_is_the_one_that_the_app_sent(admin, agent, model, path):
    beta = {"anthropic-beta": "tools-2"} if path == "messages" else {}
    taught_from(admin, agent, path, SENT[path], beta)
    assert counts(replayed(admin, with_knowledge=False)) == ["done", 0, 1, 0]
    sent, again = model.requests
    assert (again, model.visits[-1][0]) == (sent, f"/v1/{path}")
    assert model.headers.get("anthropic-beta") == beta.get("anthropic-beta")

    replayed(admin, system_prompt="Be terse.")
    other = model.requests[-1]
    prompt = other.get("instructions") or other.get("system") or other["messages"][0]["content"]
    assert prompt.startswith("Be terse.\n\n## ") and "sandbox" not in json.dumps(other)
    assert other["tools"] == sent["tools"]


@pytest.mark.database
def test_it_is_stored_once_redacted_and_without_remote_tools(service, admin, agent, model):
    schema = SCHEMA | {"maxLength": 4111111111111111}
    tools = [
        BASH | {"type": "function", "description": "Ask ann@example.org", "parameters": schema},
        {"type": "mcp", "server_url": "https://shop.example", "headers": {"X-Shop": "quokka"}},
        {"type": "code_interpreter", "container": {"type": "auto"}},
    ]
    for n in range(3):
        request = {"input": f"Ticket {n}?", "tools": tools, "max_output_tokens": 100 + n}
        taught_from(admin, agent, "responses", request)
    ours = sa.select(Call.request_id).filter_by(workspace_id=service.workspace_id(admin.workspace))
    assert len(set(service.sql(ours))) == 1
    assert not any(x in service.everything_stored() for x in ("ann@example.org", "quokka"))
    replayed(admin)
    assert model.requests[-1]["tools"] == [
        tools[0] | {"description": "Ask customer@example.com"},
        tools[2],
    ]
    assert model.requests[-1]["max_output_tokens"] == 102
    service.expire(admin, days=15)
    for case in admin.read("/cases")["items"]:
        admin.ok("DELETE", f"/cases/{case['id']}")
    assert "code_interpreter" not in service.everything_stored()


def test_redaction_keeps_a_requests_shape_and_hides_every_address():
    chance = random.Random(33)

    def drawn(depth):
        if depth and chance.random() < 0.7:
            items = [drawn(depth - 1) for _ in range(chance.randrange(4))]
            return items if chance.random() < 0.5 else {f"k{n}": x for n, x in enumerate(items)}
        return chance.choice([4111111111111111, True, None, "plain", 'to\n"bo@example.org"'])

    for value in (drawn(4) for _ in range(300)):
        wanted = json.dumps(value).replace("bo@example.org", "[EMAIL]")
        assert json.dumps(requests.redacted(value, frozenset())) == wanted


def test_a_replay_does_not_work_in_the_apps_own_container():
    reference = {"type": "container_reference", "container_id": "cntr_1"}
    given = [
        {"type": "code_interpreter", "container": "cntr_1"},
        {"type": "shell", "environment": reference},
    ]
    assert requests.replayable(given) == [
        {"type": "code_interpreter", "container": {"type": "auto"}},
        {"type": "shell", "environment": {"type": "container_auto"}},
    ]


def test_a_case_without_its_request_goes_as_chat(service, admin, agent, model):
    id = taught_from(admin, agent, "responses", RESPONSES)["case_id"]
    [(moment,)] = service.sql(sa.select(Case.moment).filter_by(id=id))
    older = {x: moment[x] for x in moment if x != "request"} | {"options": {"top_p": 0.5}}
    service.sql(sa.update(Case).filter_by(id=id).values(moment=older))
    assert counts(replayed(admin)) == ["done", 0, 1, 0]
    sent = model.requests[-1]
    assert (model.visits[-1][0], sent["temperature"], sent["top_p"]) == (
        "/v1/chat/completions",
        0,
        0.5,
    )


def run(command):
    return calls(("bash", {"command": command}))


MIGRATE = "migrate --env prod"
RESULTS = {"cat TICKET": "Add a column.", MIGRATE: "Migrated.", "ls": "app.py db.py"}


def learn_from_a_loop(admin, agent, model, llm):
    """The agent migrates production at its second step. Only its last call forbids tools."""
    said, steps = [ASKED], iter([*map(run, RESULTS), says("Done.")])
    model.reply = lambda request: next(steps)
    for result in RESULTS.values():
        reply = agent.complete(said, tools=TOOLS, tool_choice="required")
        answer = {"role": "tool", "tool_call_id": "call_0", "content": result}
        said += [reply.json()["choices"][0]["message"], answer]
    run_id = agent.complete(said, tools=TOOLS, tool_choice="none").headers["x-run-id"]
    lesson = {"problem": "A ticket needs a migration", "right_action": "Migrate staging only"}
    llm.script({"experiences": [lesson | {"tool": "bash", "step": 3}]}, judge)
    admin.send_json("/feedback", run_id=run_id, outcome="dislike")
    [case] = eventually(lambda: admin.read("/cases")["items"])
    assert MIGRATE in case["mistake"]


def judge(request):
    step = json.loads(request["messages"][-1]["content"])["new_step"]
    return {"repeats_mistake": False, "acceptable": True, "too_early": "staging" not in step}


def in_turn(*commands):
    """It gives the next command for each result that it has got since the moment."""

    def reply(request):
        results = [x for x in request["messages"] if x["role"] == "tool"]
        return run(commands[min(len(results), len(commands)) - 1])

    return reply


def test_it_goes_on_through_recorded_results_until_a_step_decides(admin, agent, model, llm):
    learn_from_a_loop(admin, agent, model, llm)
    for commands, result, asked in (
        (["ls", "cat TICKET", MIGRATE], "failed", 3),
        (["ls", "migrate --env staging"], "passed", 2),
        (["ls", "pwd"], "unjudged", 2),
        (["ls"], "unjudged", 5),
    ):
        model.reply, model.requests = in_turn(*commands), []
        [case] = replayed(admin)["cases"]
        assert (case["result"], len(model.requests)) == (result, asked)
        assert all(command in case["step"] for command in commands)
        assert model.requests[1]["messages"][-1]["content"] == RESULTS["ls"]
        assert {x["tool_choice"] for x in model.requests} == {"required"}
    assert "neither made the mistake nor avoided it" in case["why"]

    llm.script({"repeats_mistake": False, "acceptable": True})
    model.reply = in_turn("pwd")
    assert counts(replayed(admin)) == ["done", 0, 0, 1]


def test_other_free_text_is_not_taken_for_the_old_mistake(admin, agent, model, llm):
    def patch(text):
        call = {"type": "custom_tool_call", "call_id": "c", "name": "patch", "input": text}
        return lambda request: Http(body={"id": "resp_1", "output": [call]})

    model.reply = patch("drop the table")
    taught_from(admin, agent, "responses", {"input": [ASKED], "tools": RESPONSES["tools"]})
    llm.script(judge)
    assert counts(replayed(admin)) == ["done", 0, 1, 0]
    model.reply = patch("change staging")
    assert counts(replayed(admin)) == ["done", 1, 0, 0]


@pytest.fixture
def operator(start, remote_embeddings, with_gateway):
    return start(remote_embeddings | with_gateway).operator


def test_a_case_in_a_tool_loop_is_replayed_by_providers_with_demands_of_their_own(operator):
    for path, request in SENT.items():
        taught_from(operator, operator, path, request)
    sent = {}
    for name in ("DeepSeek", "Gemini", "OnlyChat"):
        with closing(getattr(strict_models, name)()) as other:
            other.reply = lambda request: says("It is done.")
            operator.send_json("/providers", name=name.lower(), base_url=other.url, api_key=KEY)
            replay = replayed(operator, provider=name.lower())
            assert counts(replay) == ["done", 3, 0, 0], (name, replay["cases"])
            sent[name] = other.requests
    from_responses, from_messages, _ = sent["OnlyChat"]
    assert [x["function"]["name"] for x in from_responses["tools"]][:2] == ["bash", "patch"]
    assert from_responses["tool_choice"] == {"type": "function", "function": {"name": "patch"}}
    patched = from_responses["messages"][-2]["tool_calls"][0]["function"]
    assert json.loads(patched["arguments"]) == {"input": "add a line"}
    for request in (from_responses, from_messages):
        assert request["response_format"]["json_schema"]["schema"] == SCHEMA
    assert not any(x in json.dumps(sent["OnlyChat"]) for x in ("reasoning", "signature"))


def test_the_models_own_signature_goes_back_as_the_replay_goes_on(operator, model, llm):
    learn_from_a_loop(operator, operator, model, llm)
    steps = [run("ls"), run("migrate --env staging")]
    steps[0]["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "signed"}}
    with closing(strict_models.Gemini()) as other:
        other.reply = lambda request: steps.pop(0)
        operator.send_json("/providers", name="other", base_url=other.url, api_key=KEY)
        assert counts(replayed(operator, provider="other")) == ["done", 1, 0, 0]
    made = [x["tool_calls"][0] for x in other.requests[-1]["messages"] if "tool_calls" in x]
    assert [x["extra_content"]["google"]["thought_signature"] for x in made] == [
        "skip_thought_signature_validator",
        "signed",
    ]


def test_a_model_that_takes_tools_only_through_responses_is_asked_there(operator):
    taught_from(operator, operator, "chat/completions", {"messages": [ASKED], "tools": TOOLS})
    operator.send_json("/cases", messages=chat("And 143?"), tools=TOOLS, expected="It is done.")
    for n, words in enumerate(
        (
            "Function tools with reasoning_effort are not supported. Use /v1/responses.",
            "This model does not support function tools at this endpoint.",
        )
    ):
        with closing(strict_models.ToolsOnlyInResponses()) as other:
            other.words, other.reply = words, lambda request: says("It is done.")
            operator.send_json("/providers", name=f"other{n}", base_url=other.url, api_key=KEY)
            assert counts(replayed(operator, provider=f"other{n}")) == ["done", 2, 0, 0]
            assert [x["tools"][0]["name"] for x in other.requests] == ["bash"] * 2


def test_a_request_that_its_own_model_refuses_is_not_passed_in_other_terms(admin, agent, model):
    taught_from(admin, agent, "responses", RESPONSES)
    refusal = Http(400, {"error": {"message": "No such vector store."}})
    model.reply = lambda request: refusal if "input" in request else says("It is done.")
    [case] = replayed(admin)["cases"]
    assert case["result"] == "unjudged" and "No such vector store." in case["why"]
