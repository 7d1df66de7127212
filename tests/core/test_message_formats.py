import base64
import json
import random

import pytest

from app.core.traces import budget, quotes
from app.core.traces.formats import read_run, read_steps
from app.core.traces.trace import Step, numbered
from app.kit.text import estimate_tokens

ASKED, ARGUMENTS, REFUSED, ANSWER = "Cancel it", {"n": 1}, "already shipped", "Sorry"
LANGCHAIN = [
    ("human", {"content": ASKED}),
    ("ai", {"content": "", "tool_calls": [{"name": "cancel", "args": ARGUMENTS, "id": "a"}]}),
    ("tool", {"content": REFUSED, "tool_call_id": "a", "status": "error"}),
    ("ai", {"content": ANSWER}),
]
CLASSES = {"human": "HumanMessage", "ai": "AIMessage", "tool": "ToolMessage"}


def text(words, kind="text", key="text"):
    return {"type": kind, key: words}


def gemini(call, response):
    return [
        {"role": "user", "parts": [{"text": ASKED, call: None}]},
        {"role": "model", "parts": [{"text": "Hm", "thought": True}]},
        {"role": "model", "parts": [{"text": None, call: {"name": "cancel", "args": ARGUMENTS}}]},
        {"role": "user", "parts": [{response: {"name": "cancel", "response": {"error": REFUSED}}}]},
        {"role": "model", "parts": [{"text": ANSWER}]},
    ]


ANTHROPIC = [
    {"role": "user", "content": [text(ASKED)]},
    {
        "role": "assistant",
        "content": [
            text("Hm", "thinking", "thinking"),
            {"type": "tool_use", "id": "a", "name": "cancel", "input": ARGUMENTS},
        ],
    },
    {
        "role": "user",
        "content": [
            {
                "type": "tool_result",
                "tool_use_id": "a",
                "content": [text(REFUSED)],
                "is_error": True,
            }
        ],
    },
    {"role": "assistant", "content": ANSWER},
]
RESPONSES = [
    {"role": "user", "content": [text(ASKED, "input_text")]},
    {"type": "reasoning", "id": "rs", "summary": []},
    {
        "type": "function_call",
        "id": "fc",
        "call_id": "a",
        "name": "cancel",
        "arguments": '{"n": 1}',
    },
    {"type": "function_call_output", "call_id": "a", "output": f"Error: {REFUSED}"},
    {"type": "message", "role": "assistant", "content": [text(ANSWER, "output_text")]},
]
GEN_AI = [
    {"role": "user", "parts": [text(ASKED, key="content")]},
    {
        "role": "assistant",
        "parts": [{"type": "tool_call", "id": "a", "name": "cancel", "arguments": ARGUMENTS}],
    },
    {
        "role": "tool",
        "parts": [{"type": "tool_call_response", "id": "a", "response": f"Error: {REFUSED}"}],
    },
    {"role": "assistant", "parts": [text(ANSWER, key="content")]},
]
FORMS = {
    "anthropic": ANTHROPIC,
    "responses": RESPONSES,
    "a response with its input": {"input": RESPONSES[:4], "output": RESPONSES[4:]},
    "gemini": gemini("functionCall", "functionResponse"),
    "gemini's sdk": {"contents": gemini("function_call", "function_response")},
    "gen_ai": GEN_AI,
    "langchain model_dump": [{"type": kind} | data for kind, data in LANGCHAIN],
    "langchain messages_to_dict": [{"type": kind, "data": data} for kind, data in LANGCHAIN],
    "langchain dumpd": [
        {"lc": 1, "type": "constructor", "id": ["langchain", CLASSES[kind]], "kwargs": data}
        for kind, data in LANGCHAIN
    ],
    "a saved run": {"task_id": 3, "traj": ANTHROPIC},
    "an adk session": {
        "id": "s",
        "events": [
            {"author": "agent", "actions": {}},
            *(
                {"author": "agent", "content": c}
                for c in gemini("functionCall", "functionResponse")
            ),
        ],
    },
}


@pytest.mark.parametrize("field", ["messages", "steps"])
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_each_form_gives_the_task_the_call_with_its_error_and_the_answer(app, llm, form, field):
    app.send_json("/reflect", **{field: form}, wait=True)
    asked, called, answered = (line for line in llm.prompts()[0].splitlines() if line[:1] == "[")
    assert (asked, answered) == (f"[1] user: {ASKED}", f"[3] assistant: {ANSWER}")
    assert called.startswith('[2] tool ERROR: cancel({"n": 1}) -> ') and REFUSED in called
    assert read_steps(json.dumps(form)) == read_steps(form)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("messages", [{"speaker": "customer", "utterance": ASKED}]),
        ("messages", [{"role": "user", "body": ASKED}]),
        ("messages", [{"role": "user", "content": [{"type": "riddle", "payload": 1}]}]),
        ("messages", {"turns": [{"who": "user"}]}),
        ("steps", {"name": "run 7", "rounds": [{"who": "user"}]}),
    ],
)
def test_an_unknown_form_is_refused(app, field, value):
    reply = app.post("/reflect", json={field: value, "outcome": "failure"})
    assert (reply.status_code, reply.json()["field"]) == (422, field)
    assert app.read("/reflections")["items"] == []


@pytest.mark.parametrize(
    "tools",
    [
        [
            {
                "name": "undo",
                "description": "Take it back",
                "input_schema": {"properties": {"n": {}}},
            }
        ],
        [
            {
                "functionDeclarations": [
                    {
                        "name": "undo",
                        "description": "Take it back",
                        "parameters": {"properties": {"n": {}}},
                    }
                ]
            }
        ],
    ],
)
def test_a_saved_request_brings_its_system_prompt_and_its_tools(app, llm, tools):
    saved = {"system": [text("Be kind")], "tools": tools, "messages": ANTHROPIC}
    app.send_json("/reflect", steps=saved, wait=True)
    assert "[tool on offer] undo(n) Take it back\n[1] system: Be kind" in llm.prompts()[0]


def test_pictures_are_named_and_their_caption_is_kept(app, llm):
    picture = (
        "data:image/png;base64," + base64.b64encode(random.Random(0).randbytes(1_500_000)).decode()
    )
    app.reflect(steps=[{"tool": "plot", "output": f"{picture} Sales fell in May {picture}"}])
    assert "-> [image/png] Sales fell in May [image/png]\n" in llm.prompts()[0]


POLICY = "\n".join(
    f"## {topic} order\n"
    + "\n".join(f"- Rule {n} on this is a long and dull one." for n in range(40))
    for topic in ("Ship", "Return", "Exchange", "Modify", "Split", "Track", "Gift", "Merge")
).replace("## Modify", "## Cancel order\n- Only a pending one can be called off.\n## Modify")


def long_run(variants):
    stock = {f"sku-{1000 + n}": {"colour": "red", "price": n} for n in range(variants)}
    steps = [
        Step("system", POLICY),
        Step("user", "Call it off, please"),
        Step("tool", json.dumps({"stock": stock, "status": "delivered"}), "look_up", "{}"),
        Step("tool", "Done", "cancel_order", '{"item": "sku-1077"}'),
    ]
    return numbered(steps, 2)


def test_a_run_of_a_policy_and_large_results_fits_whole_by_default(app, llm):
    trace = long_run(300)
    assert 8000 < estimate_tokens(budget.render(trace)) < 16_000
    result = {"role": "tool", "name": "look_up", "content": trace.steps[2].text}
    app.reflect(messages=[{"role": "system", "content": POLICY}, result])
    assert trace.steps[2].text in llm.prompts()[0] and " ".join(POLICY.split()) in llm.prompts()[0]


def test_past_the_budget_json_stays_json_and_the_rules_on_the_tool_stay():
    policy, _, result, _ = budget.fit(long_run(300), 800).steps
    data = json.loads(result.text)
    assert (data["status"], data["stock"]["sku-1077"]["price"]) == ("delivered", 77)
    assert "more" in data["stock"]["…"] and "Only a pending one" in policy.text


def test_a_run_that_gives_its_last_question_as_input_too_has_it_once():
    messages = [{"role": "user", "content": "Hi"}, {"role": "user", "content": ASKED}]
    assert read_run(input=ASKED, conversation=read_steps(messages)).texts() == ["Hi", ASKED]


@pytest.mark.parametrize(
    "steps",
    [
        [{"type": "tool_call", "tool": "sql", "input": {}, "result": "Error: no such table"}],
        [
            {
                "role": "tool",
                "name": "sql",
                "content": {"query_result": {}, "error": "no such table"},
            }
        ],
        {"input": ASKED, "steps": [{"tool": "sql"}], "output": ANSWER, "error": "no such table"},
    ],
)
def test_home_made_forms_keep_their_error(steps):
    assert ["no such table" in step.text for step in read_steps(steps) if step.error] == [True]


@pytest.mark.parametrize("quote", ["The fee is 15% of it", "Members may … return opened items"])
def test_a_quotation_that_changes_the_meaning_is_not_found(quote):
    text = "The fee is 1.5% of it. Members may not return opened items."
    assert quotes.place_in(text, quote) is None and quotes.place_in(text, "the fee is 1.5 % of it")
