import json

import pytest

from tests.support.service import REFUND, REFUND_QUESTION

CALL = {
    "tool_call_name": "find_order",
    "tool_call_input": {"id": None},
    "tool_response": "tool invoke error: no id",
}
AGENT_JSON = [
    {
        "id": "1",
        "parent_id": None,
        "error": None,
        "label": "ROUND 1",
        "data": {"output": {"tool_responses": [CALL]}},
    },
    {
        "id": "2",
        "parent_id": "1",
        "error": None,
        "label": "CALL find_order",
        "data": {"output": CALL},
    },
    {"data": []},
]
THOUGHTS = [
    {"position": 2, "thought": "Sorry", "tool": "", "tool_input": "", "observation": ""},
    {
        "position": 1,
        "thought": "",
        "tool": "clock;find_order",
        "tool_input": json.dumps({"clock": {}, "find_order": {"id": None}}),
        "observation": json.dumps({"clock": "noon", "find_order": "tool invoke error: no id"}),
    },
]


def as_multipart(fields):
    return {
        "data": fields,
        "files": {"__multipart_placeholder__": ("", b"", "application/octet-stream")},
    }


@pytest.mark.parametrize("encode", [lambda fields: {"data": fields}, as_multipart])
def test_four_identical_form_posts_have_one_effect(app, llm, encode):
    def four_times(path, **fields):
        return [app.ok("POST", path, **encode(fields)) for _ in range(4)][-1]

    lesson = four_times(
        "/experiences", **REFUND, parameters="{'fast': True}", domain="1711528917469.text"
    )
    four_times("/retrieve", query=REFUND_QUESTION, run_id="r", scene="llm.text", explain="False")
    four_times(
        "/feedback", run_id="r", outcome="True", adopted=json.dumps([lesson["id"]]), irrelevant=""
    )
    four_times(
        "/reflect", input="package.json", steps="agent.json", run_id="r", force="True", wait="True"
    )
    [stored] = app.lessons()
    assert (stored["parameters"], stored["domain"], stored["retrieved"], stored["hit_count"]) == (
        {"fast": True},
        None,
        1,
        1,
    )
    assert (
        len(llm.chats) == 1
        and "package.json" in llm.prompts()[0]
        and "agent.json" not in llm.prompts()[0]
    )


@pytest.mark.parametrize(
    "fields",
    [
        {"steps": repr(AGENT_JSON)},
        {"steps": json.dumps(AGENT_JSON[::2])},
        {"agent_thoughts": repr(THOUGHTS)},
    ],
)
def test_an_agents_steps_are_read_as_dify_sends_them(app, llm, fields):
    app.ok("POST", "/reflect", data={"input": "Where is my order?", "wait": "True"} | fields)
    [prompt] = llm.prompts()
    assert (
        prompt.count("no id") == 1
        and 'tool ERROR: find_order({"id": null}) -> tool invoke error: no id' in prompt
    )


def test_a_multipart_field_may_be_larger_than_a_megabyte(app):
    assert (
        app.post(
            "/reflect", **as_multipart({"input": "Hi", "steps": "word " * 400_000})
        ).status_code
        == 202
    )


@pytest.mark.parametrize("value", ["env.prod", "response.text", "sys.bot", "api.result", "2024.q1"])
def test_a_value_that_only_resembles_a_selector_is_kept(admin, value):
    lesson = admin.ok("POST", "/experiences", data=REFUND | {"domain": value, "tool": value})
    key = admin.ok("POST", "/apps", data={"name": value})
    assert (lesson["domain"], lesson["tool"], key["name"]) == (value, value, value)


@pytest.mark.parametrize("selector", ["1711528917469.text", "sys.conversation_id", "llm.text"])
def test_the_selector_of_an_unset_variable_counts_as_left_out(app, selector):
    assert app.ok("POST", "/experiences", data=REFUND | {"domain": selector})["domain"] is None
