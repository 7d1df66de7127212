import json
import secrets
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from app.entry.otlp import decoding as otlp
from app.entry.otlp import spans
from app.entry.otlp.service import trace_of
from app.kit.errors import Invalid
from tests.core.test_trace_formats import anything
from tests.support.service import REFUND, REFUND_QUESTION, eventually


def tracer_for(client, compression=Compression.NoCompression):
    provider = TracerProvider()
    exporter = OTLPSpanExporter(
        f"{client.url}/v1/traces",
        headers={"authorization": f"Bearer {client.key}"},
        compression=compression,
    )
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return provider.get_tracer("test")


def dify_spans(status):
    node = {
        "node_type": "tool",
        "app_name": "get_refund_status",
        "status": "failed",
        "status_message": "No order 13800138000",
    }
    ours = {
        "node_type": "http-request",
        "app_name": "Hindsight reflect",
        "status": "exception",
        "status_message": "refused",
    }
    workflow = {
        "trace_entity_type": "workflow",
        "status": status,
        "query": REFUND_QUESTION,
        "workflow_run_id": "run",
        "message_id": "m",
    }
    return [
        {"openinference.span.kind": "CHAIN"},
        {
            "openinference.span.kind": "TOOL",
            "metadata": json.dumps(node),
            "input.value": '{"id": 1}',
        },
        {"openinference.span.kind": "CHAIN", "metadata": json.dumps(ours)},
        {
            "openinference.span.kind": "CHAIN",
            "metadata": json.dumps(workflow),
            "output.value": '{"answer": "No idea."}',
        },
    ]


class JsonTrace:
    def __init__(self, client, attributes):
        self._client, self._attributes, self._id = client, attributes, secrets.token_hex(16)

    def send(self, *numbers):
        for number in numbers:
            span = {
                "traceId": self._id,
                "spanId": f"{number + 1:016x}",
                "startTimeUnixNano": str(time.time_ns()),
            }
            span["parentSpanId"] = f"{1:016x}" if number else ""
            span["attributes"] = [
                {"key": k, "value": {"stringValue": v}} for k, v in self._attributes[number].items()
            ]
            assert (
                self._client.send_json(
                    "/v1/traces", resourceSpans=[{"scopeSpans": [{"spans": [span]}]}]
                )
                == {}
            )


@pytest.mark.parametrize("compression", [Compression.NoCompression, Compression.Gzip])
def test_a_dify_run_from_the_real_exporter_is_reflected_on_and_becomes_feedback(
    service, app, llm, compression
):
    lesson = app.write()
    app.retrieve(run_id="run")
    tracer = tracer_for(app, compression)
    tracer.start_span("api_check").end()
    first, *rest = dify_spans("failed")
    (root := tracer.start_span("root", attributes=first)).end()
    for attributes in rest:
        tracer.start_span("span", trace.set_span_in_context(root), attributes=attributes).end()

    [prompt] = eventually(llm.prompts)
    assert f"[1] user: {REFUND_QUESTION}\n[2] tool ERROR: get_refund_status(" in prompt
    assert '{"id": 1}) -> No order [PHONE]\n[3] assistant: No idea.' in prompt
    assert (app.item(lesson)["confidence"], len(app.read("/reflections")["items"])) == (0.55, 1)
    assert "13800138000" not in service.everything_stored()


@pytest.mark.database
def test_spans_that_come_twice_or_late_make_one_reflection_and_one_verdict(
    service, admin, app, llm
):
    lesson = app.write()
    app.retrieve(run_id="run")
    run = JsonTrace(app, dify_spans("failed"))
    run.send(1, 0, 1)
    eventually(llm.prompts)
    run.send(3, 3, 2)
    eventually(lambda: app.item(lesson)["failed"])
    run.send(2)
    service.finish_learning()
    assert (len(llm.chats), app.item(lesson)["failed"]) == (1, 1)
    assert [x["run_id"] for x in app.read("/reflections")["items"]] == ["run"]
    [conversation] = admin.read("/conversations")["items"]
    assert (conversation["run_count"], conversation["outcome"]) == (1, "failure")


def test_a_late_trace_does_not_undo_a_dislike(admin, app, llm):
    admin.rules(reflect_sample_rate=0)
    lesson = app.write()
    app.retrieve(run_id="run")
    app.send_json("/feedback", run_id="run", outcome="dislike", comment="Too vague")
    JsonTrace(app, dify_spans("succeeded")).send(0, 3)
    assert "Too vague" in eventually(llm.prompts)[0]
    assert app.item(lesson)["confidence"] == 0.55


def test_lessons_served_as_external_knowledge_get_the_runs_outcome(app):
    lesson = app.write()
    app.send_json("/dify/retrieval", knowledge_id="all", query=REFUND_QUESTION)
    JsonTrace(app, dify_spans("failed")).send(0, 3)
    eventually(lambda: app.item(lesson)["failed"] == 1)


@pytest.mark.parametrize(
    ("model_call", "tool_call"),
    [
        (
            {
                "gen_ai.operation.name": "call_llm",
                "gen_ai.input.messages": '[{"role": "user", "content": "Book a table"}]',
                "gen_ai.output": '[{"tool.name": "book"}]',
            },
            {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": "book",
                "gen_ai.tool.args": "{}",
                "gen_ai.output": "Error: closed",
            },
        ),
        (
            {
                "gen_ai.operation.name": "chat",
                "gen_ai.input.messages": '[{"role": "user", "parts": [{"type": "text", "content": "Book a table"}]}]',
            },
            {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": "book",
                "gen_ai.tool.call.arguments": "{}",
                "gen_ai.tool.call.result": "Error: closed",
            },
        ),
        (
            {
                "openinference.span.kind": "LLM",
                "llm.input_messages.0.message.role": "user",
                "llm.input_messages.0.message.content": "Book a table",
            },
            {
                "openinference.span.kind": "TOOL",
                "tool.name": "book",
                "input.value": "{}",
                "output.value": "Error: closed",
            },
        ),
    ],
)
def test_other_frameworks_spans_are_read(app, llm, model_call, tool_call):
    llm.script({"experiences": [REFUND | {"right_action": "Check the opening hours"}]})
    tracer = tracer_for(app)
    with tracer.start_as_current_span("agent"):
        for attributes in (model_call, tool_call, model_call):
            tracer.start_span("step", attributes=attributes).end()
    assert eventually(app.lessons)[0]["source_query"] == "Book a table"
    assert (
        "[1] user: Book a table\n[2] tool ERROR: book({}) -> Error: closed\n\n" in llm.prompts()[0]
    )


@given(st.binary(max_size=60), st.booleans())
def test_any_bytes_decode_or_are_refused(body, is_json):
    try:
        assert all(len(span.trace_id) == 32 for span in otlp.decode(body, is_json=is_json)[0])
    except Invalid as problem:
        assert problem.field == "body"


NAMES = st.sampled_from(
    ["input.value", "output.value", "metadata", "gen_ai.input.messages", "tool.name", "session.id"]
)
KINDS = st.sampled_from(
    [{"openinference.span.kind": kind} for kind in ("LLM", "TOOL", "CHAIN")]
    + [{"metadata": {"node_type": "agent"}}]
)


@given(
    st.lists(
        st.tuples(st.dictionaries(NAMES, anything), KINDS, st.booleans()), min_size=1, max_size=4
    )
)
def test_any_attributes_make_a_trace(given_spans):
    pieces = [
        spans.read(otlp.Span("t", "s", None if root else "p", "n", 1, "", a | kind))
        for a, kind, root in given_spans
    ]
    steps = trace_of([spans.Piece.model_validate(piece.model_dump()) for piece in pieces]).steps
    assert [step.number for step in steps] == list(range(1, len(steps) + 1))
