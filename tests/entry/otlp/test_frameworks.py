"""Spans as newer Dify and other frameworks send them."""

import json
import secrets
import time

import pytest

from tests.support.service import REFUND, REFUND_QUESTION, eventually

KIND, OPERATION = "openinference.span.kind", "gen_ai.operation.name"


def span(name, attributes, *, parent=1, **fields):
    values = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    return {"name": name, "attributes": values, "parentSpanId": f"{parent:016x}"} | fields


def export(client, *spans):
    """One trace. Its spans have the ids 1, 2 and so on."""
    shared = {"traceId": secrets.token_hex(16)}
    filled = [
        shared | {"spanId": f"{n:016x}", "startTimeUnixNano": str(time.time_ns())} | given
        for n, given in enumerate(spans, 1)
    ]
    return client.send_json("/v1/traces", resourceSpans=[{"scopeSpans": [{"spans": filled}]}])


def dify(name, kind, given, returned, metadata, **fields):
    values = {"input.value": given, "output.value": returned, "metadata": metadata}
    encoded = {key: json.dumps(value) for key, value in values.items()}
    return span(name, encoded | {KIND: kind, "session.id": "c"}, **fields)


def chat_turn(client, *said):
    """A chat app's turn: its root holds the whole prompt."""
    *history, answer = ("You are the assistant of a shop. " * 20, *said)
    roles = ["system", *["user", "assistant"] * len(said)]
    prompt = [{"role": r, "text": t, "files": []} for r, t in zip(roles, history, strict=False)]
    about = {"trace_entity_type": "message", "message_id": f"m{len(said)}", "status": "normal"}
    export(
        client,
        dify("Shop", "CHAIN", prompt, answer, about, parent=0),
        dify("llm", "LLM", prompt, answer, about),
        dify("generate_name", "TOOL", "Name this chat", "A refund", {"conversation_id": "c"}),
    )
    return eventually(lambda: client.read("/reflections", run_id=about["message_id"])["items"])


def steps_in(llm):
    return [
        line.partition("] ")[2]
        for line in eventually(llm.prompts)[0].splitlines()
        if line[:1] == "["
    ]


@pytest.fixture
def app(admin, app):
    admin.rules(reflect_sample_rate=0)
    return app


def test_dify_can_save_the_provider(app):
    assert app.read("/v1/projects", limit=1) == {"data": [], "next_cursor": None}


def test_a_chat_app_learns_from_a_complaint_and_a_good_run_is_no_repeat(admin, app, llm):
    llm.script({"experiences": [REFUND | {"right_action": "Give the date of the payment"}]})
    said = [
        "When do you open?",
        "At nine.",
        REFUND_QUESTION,
        "In 30 days.",
        "不对！你搞错了",
        "Sorry.",
    ]
    for end in (2, 4, 6):
        chat_turn(app, *said[:end])
    [lesson] = eventually(app.lessons)
    assert (lesson["source_query"], lesson["run_id"], len(llm.chats)) == (REFUND_QUESTION, "m4", 1)
    assert steps_in(llm)[1:] == [
        "user: When do you open?",
        "assistant: At nine.",
        f"user: {REFUND_QUESTION}",
        "assistant: In 30 days.",
        "feedback: 不对！你搞错了",
    ]
    outcomes = admin.read("/insights")["total"]["without_lessons"]
    assert (outcomes["failed"], outcomes["succeeded"], outcomes["asked_again"]) == (1, 0, 0)


def chatflow(status):
    run, answer = {"workflow_run_id": "run", "status": status}, {"answer": "No idea."}
    inputs = {"sys.query": REFUND_QUESTION}
    prompts = [{"role": "system", "text": "Be kind"}, {"role": "user", "text": REFUND_QUESTION}]
    ours = {"node_type": "http-request", "status": "exception"}
    return [
        dify(
            "Shop",
            "CHAIN",
            REFUND_QUESTION,
            answer,
            run | {"trace_entity_type": "message"},
            parent=0,
        ),
        dify("workflow", "CHAIN", inputs, answer, run | {"trace_entity_type": "workflow"}),
        dify("http-request_Hindsight retrieve", "CHAIN", {}, None, ours, status={"code": 2}),
        dify("tool_find_order", "TOOL", {"id": 1}, {"text": "None"}, {"node_type": "tool"}),
        dify("llm_LLM", "LLM", prompts, {"text": "No idea."}, {"node_type": "llm"}),
    ]


def test_a_chatflow_gives_the_users_question_and_only_the_agents_steps(app, llm):
    export(app, *chatflow("failed"))
    assert steps_in(llm) == [
        "system: Be kind",
        f"user: {REFUND_QUESTION}",
        'tool: find_order({"id": 1}) -> {"text": "None"}',
        "assistant: No idea.",
        "log ERROR: failed",
    ]


def test_a_run_that_merely_ended_is_no_success(app):
    lesson = app.write()
    app.retrieve(run_id="run")
    root, *rest = chatflow("succeeded")
    export(app, root | {"status": {"code": 1}}, *rest)
    [reflection] = eventually(lambda: app.read("/reflections")["items"])
    assert (reflection["outcome"], reflection["status"]) == ("unknown", "skipped")
    assert (app.item(lesson)["confidence"], app.item(lesson)["succeeded"]) == (0.6, 0)


def parts(text, **fields):
    return {"parts": [{"type": "text", "content": text}]} | fields


@pytest.mark.parametrize(
    "attributes",
    [
        {
            KIND: "LLM",
            "llm.input_messages.0.message.role": "system",
            "llm.input_messages.0.message.content": "Be kind",
            "llm.input_messages.1.message.role": "user",
            "llm.input_messages.1.message.contents.0.message_content.type": "text",
            "llm.input_messages.1.message.contents.0.message_content.text": "Book a table",
        },
        {
            OPERATION: "invoke_agent",
            "gen_ai.system_instructions": json.dumps(parts("Be kind")["parts"]),
            "gen_ai.input.messages": json.dumps([parts("Book a table", role="user")]),
        },
        {
            KIND: "CHAIN",
            "gen_ai.system_instructions": "Be kind",
            "input.value": json.dumps(
                {
                    "user_id": "u",
                    "new_message": {"parts": [{"text": "Book a table"}], "role": "user"},
                }
            ),
        },
    ],
)
@pytest.mark.parametrize("flags", [0x300, 0], ids=["remote parent", "parent never sent"])
def test_the_request_is_read_and_a_run_closes_without_its_parent(app, llm, attributes, flags):
    failed = {"code": 2, "message": "No table"}
    export(app, span("agent", attributes, parent=99, flags=flags, status=failed))
    assert steps_in(llm) == ["system: Be kind", "user: Book a table", "log ERROR: No table"]
    assert app.read("/reflections")["items"][0]["outcome"] == "failure"


def test_tool_calls_are_read_from_model_calls_where_they_have_no_spans(app, llm):
    call = "llm.input_messages.1.message.tool_calls.0.tool_call"
    attributes = {
        KIND: "LLM",
        "llm.tools.0.tool.json_schema": json.dumps(
            {"type": "function", "function": {"name": "call_back"}}
        ),
        "llm.input_messages.0.message.role": "user",
        "llm.input_messages.0.message.content": "Book a table",
        "llm.input_messages.1.message.role": "assistant",
        f"{call}.id": "a",
        f"{call}.function.name": "book",
        f"{call}.function.arguments": "{}",
        "llm.input_messages.2.message.role": "tool",
        "llm.input_messages.2.message.tool_call_id": "a",
        "llm.input_messages.2.message.content": "Error: closed",
    }
    export(app, span("POST /chat", {}, parent=0), span("llm", attributes), span("llm", attributes))
    assert steps_in(llm) == [
        "call_back()",
        "user: Book a table",
        "tool ERROR: book({}) -> Error: closed",
    ]


def test_a_trace_without_an_ai_span_is_ignored(service, app):
    request = span("GET /logo.png", {"http.route": "/logo.png"}, parent=0, status={"code": 2})
    export(app, request, span("SELECT", {"db.system": "sqlite"}))
    service.finish_jobs("assemble")
    assert app.read("/reflections")["items"] == []


@pytest.mark.parametrize("bad_id", ["abc", "zz!", "", "00" * 9])
def test_a_span_with_a_bad_id_costs_only_itself(app, llm, bad_id):
    reply = export(app, *chatflow("failed"), span("llm", {KIND: "LLM"}, spanId=bad_id))
    assert reply["partialSuccess"]["rejectedSpans"] == "1" and len(steps_in(llm)) == 5


def test_the_users_words_in_a_prompt_are_no_rule_and_an_inner_error_is_kept(app, llm):
    given = {
        "question": "Members get 30 days",
        "history": [{"role": "user", "content": "Hello there"}],
    }
    export(
        app,
        span(
            "agent", {KIND: "AGENT", "input.value": json.dumps(given)}, parent=0, status={"code": 2}
        ),
        span("llm", {KIND: "LLM", "input.value": "Be kind. Question: Members get 30 days"}),
        span("chain", {KIND: "CHAIN"}, status={"code": 2, "message": "KeyError: id"}),
    )
    assert steps_in(llm)[:4] == [
        "system: Be kind. Question: [the user's message]",
        "user: Hello there",
        "user: Members get 30 days",
        "log ERROR: KeyError: id",
    ]


def with_events(name, operation, *events, parent=1, **attributes):
    listed = [
        {"name": f"gen_ai.{kind}", "attributes": span("", fields)["attributes"]}
        for kind, fields in events
    ]
    return span(name, {OPERATION: operation} | attributes, parent=parent, events=listed)


def test_messages_in_events_are_read_as_strands_sends_them(app, llm):
    def said(role, *parts):
        return f"{role}.message", {"content": json.dumps(parts)}

    use = {"toolUse": {"toolUseId": "1", "name": "find", "input": {"order": 7}}}
    failure = [{"text": "Error: no such order"}]
    result = {"toolResult": {"toolUseId": "1", "status": "error", "content": failure}}
    asked = [said("system", {"text": "Be kind."}), said("user", {"text": "Where is order 7?"})]
    tool = [
        ("tool.message", {"content": '{"order": 7}'}),
        ("choice", {"message": json.dumps(failure)}),
    ]
    answer = "choice", {"message": json.dumps([{"text": "It is lost."}])}
    assert not export(
        app,
        with_events(
            "agent", "invoke_agent", *asked, ("choice", {"message": "It is lost."}), parent=0
        ),
        with_events("chat", "chat", *asked, ("choice", {"message": json.dumps([use])})),
        with_events("find", "execute_tool", *tool),
        with_events("chat", "chat", *asked, said("assistant", use), said("tool", result), answer),
    )
    assert steps_in(llm) == [
        "system: Be kind.",
        "user: Where is order 7?",
        'tool ERROR: find({"order": 7}) -> Error: no such order',
        "assistant: It is lost.",
    ]


def test_spans_without_content_name_the_switch(app):
    reply = export(app, span("chat", {OPERATION: "chat", "gen_ai.request.model": "m"}, parent=0))
    assert "CAPTURE_MESSAGE_CONTENT" in reply["partialSuccess"]["errorMessage"]
