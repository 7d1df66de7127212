"""What one span says about its run, in Dify's, OpenInference's or OpenTelemetry's gen_ai terms."""

from typing import Any, Literal

from pydantic import BaseModel

from app.core.record.addresses import end_user
from app.core.traces import formats
from app.core.traces.trace import OfferedTool, Step, tool_step
from app.entry.otlp import payloads
from app.entry.otlp.decoding import Span
from app.kit.errors import Invalid
from app.kit.inputs import fields_of, first_of
from app.kit.text import as_text

# Nodes that only route data, and spans of Dify's own housekeeping.
_PLUMBING = {
    "start",
    "end",
    "answer",
    "if-else",
    "variable-aggregator",
    "assigner",
    "iteration",
    "loop",
}
_HOUSEKEEPING = {"api_check", "moderation", "suggested_question", "generate_name"}
_AI_ATTRIBUTES = ("gen_ai.", "llm.", "openinference.", "hindsight.", "input.value", "metadata")
_MODEL_KINDS = ("llm", "chat", "call_llm", "text_completion", "generate_content")
_TOOL_KINDS = ("tool", "execute_tool", "retriever")
_AGENT_KINDS = ("agent", "invoke_agent", "invoke_workflow")
# How the nodes of our own app files are titled. Their calls are not the agent's doing.
_OUR_TITLE = "Hindsight"

# A "run" is Dify's closing span, and a "node" one of the spans that precede it. A "root" or an
# "agent" frames other spans. A "host" is a root that has nothing to do with AI: a web request, say.
Part = Literal["run", "root", "agent", "host", "node", "step"]


class Piece(BaseModel):
    """All that is kept of a span."""

    part: Part
    start_nanos: int
    # "failure" or "unknown": that a span did not crash says nothing of its answer.
    outcome: str
    # Nothing more is to come once this span has, since spans are sent as they end.
    is_last: bool = False
    is_model_call: bool = False
    steps: list[Step] = []
    # The turns that its prompt held before the request.
    earlier: list[Step] = []
    offered: list[OfferedTool] = []
    run_id: str | None = None
    conversation_id: str | None = None
    message_id: str | None = None
    end_user: str | None = None
    # Dify's own id of that user, which is the one that it gives a model.
    dify_user: str | None = None
    # That of a key which is limited to domains.
    domain: str | None = None


def _id(value: Any) -> str | None:
    return as_text(value)[:200] or None


def _part(span: Span, kind: str, metadata: dict[str, Any]) -> Part:
    if metadata.get("trace_entity_type") in ("workflow", "message") and kind != "llm":
        return "run"
    if metadata.get("node_type") or metadata.get("trace_entity_type"):
        return "node"
    if span.parent_id is None or span.has_remote_parent:
        return "root"
    return "agent" if kind in _AGENT_KINDS or kind == "chain" else "step"


def _error(span: Span, metadata: dict[str, Any]) -> str:
    if metadata.get("status") in ("failed", "error"):
        return as_text(metadata.get("status_message")) or span.error or "failed"
    return as_text(metadata.get("status_message")) or span.error


def read(span: Span) -> Piece | None:
    attributes, metadata = span.attributes, fields_of(span.attributes.get("metadata"))
    outcome = (
        "failure" if span.error or metadata.get("status") in ("failed", "error") else "unknown"
    )
    if not any(name.startswith(_AI_ATTRIBUTES) for name in attributes):
        is_outermost = span.parent_id is None or span.has_remote_parent
        host = Piece(part="host", start_nanos=span.start_nanos, outcome=outcome, is_last=True)
        return host if is_outermost and span.name not in _HOUSEKEEPING else None
    names = {span.name, as_text(metadata.get("trace_entity_type"))}
    if names & _HOUSEKEEPING or "wrapper_type" in metadata:
        return None
    kind = as_text(first_of(attributes, "openinference.span.kind", "gen_ai.operation.name")).lower()
    part = _part(span, kind, metadata)
    piece = Piece(
        part=part,
        start_nanos=span.start_nanos,
        outcome=outcome,
        # Older Dify sends its root, a chain, first.
        is_last=part == "root"
        and (span.has_remote_parent or kind in (*_AGENT_KINDS, *_MODEL_KINDS)),
        run_id=_id(
            attributes.get("hindsight.run_id") or first_of(metadata, "workflow_run_id", "run_id")
        ),
        conversation_id=_id(
            metadata.get("conversation_id")
            or first_of(attributes, "session.id", "gen_ai.conversation.id")
        ),
        message_id=_id(metadata.get("message_id")),
        end_user=end_user(_id(first_of(attributes, "user.id", "enduser.id"))),
        dify_user=end_user(_id(first_of(metadata, "from_end_user_id", "user_id"))),
    )
    _add_steps(piece, span, kind, metadata)
    piece.steps = [step for step in piece.steps if step.text or step.tool]
    return piece


def _add_steps(piece: Piece, span: Span, kind: str, metadata: dict[str, Any]) -> None:
    attributes, node, error = (
        span.attributes,
        as_text(metadata.get("node_type")),
        _error(span, metadata),
    )
    # Older Dify gives a node's title as `app_name`, and newer Dify in the span's name.
    title = as_text(metadata.get("app_name")) or span.name.removeprefix(f"{node}_")
    piece.is_model_call = kind in _MODEL_KINDS or node == "llm"
    if piece.is_model_call or (piece.part in ("run", "root", "agent") and kind not in _TOOL_KINDS):
        _add_exchange(piece, attributes, as_text(metadata.get("query")))
    elif node == "agent":
        piece.steps = _agent_node(fields_of(payloads.returned(attributes)))
    elif node and title.startswith(_OUR_TITLE):
        return
    elif kind in _TOOL_KINDS or (node and node not in _PLUMBING):
        name = as_text(
            first_of(attributes, "gen_ai.tool.name", "tool.name") or metadata.get("tool_name")
        )
        result = " ".join(filter(None, [error, as_text(payloads.returned(attributes))]))
        name = name.removeprefix(f"{node}_") or (title if node else span.name)
        piece.steps = [tool_step(name, payloads.given(attributes), result, failed=bool(error))]
        return
    piece.steps.append(Step("log", error, error=True))


def _add_exchange(piece: Piece, attributes: payloads.Attributes, query: str) -> None:
    """The system prompt, the request with what followed it, and the answer."""
    prompt = payloads.prompt(attributes)
    said = [step for step in prompt if step.role != "system"]
    at = max((n for n, step in enumerate(said) if step.role == "user"), default=0)
    piece.earlier, piece.offered = said[:at], payloads.offered(attributes)
    piece.steps = [
        *(step for step in prompt if step.role == "system"),
        *([Step("user", query)] if query and not piece.is_model_call else said[at:]),
        Step("assistant", payloads.answer(attributes)),
    ]


def _agent_node(outputs: dict[str, Any]) -> list[Step]:
    try:
        steps = formats.read_steps(outputs.get("json"))
    except Invalid:
        steps = [Step("log", as_text(outputs["json"]))]
    return [*steps, Step("assistant", as_text(outputs.get("text")))]
