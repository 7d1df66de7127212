"""What a span says about its run, in Dify's, OpenInference's or OpenTelemetry's gen_ai terms."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from pydantic import BaseModel

from app.core.traces import formats
from app.core.traces.trace import Step, Trace, numbered, tool_step
from app.entry.otlp.decoding import Span
from app.features.feedback.turns import end_user
from app.kit.inputs import structured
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
_HOUSEKEEPING = {"moderation", "suggested_question", "generate_name"}
_DIFY_OUTCOMES = {
    "succeeded": "success",
    "normal": "success",
    "failed": "failure",
    "error": "failure",
}
_INPUTS = ("input.value", "gen_ai.input.messages", "gen_ai.prompt")
_OUTPUTS = (
    "output.value",
    "gen_ai.output.messages",
    "gen_ai.output",
    "gen_ai.completion",
    "gen_ai.tool.call.result",
)
_ARGUMENTS = ("gen_ai.tool.call.arguments", "gen_ai.tool.args", "input.value")


class Piece(BaseModel):
    """All that is kept of a span."""

    # A "run" is Dify's closing span, and a "node" one of the spans that precede it.
    part: Literal["run", "root", "node", "step"]
    start_nanos: int
    outcome: str
    steps: list[Step] = []
    run_id: str | None = None
    conversation_id: str | None = None
    message_id: str | None = None
    end_user: str | None = None


def _first(values: dict[str, Any], *names: str) -> Any:
    return next((values[name] for name in names if values.get(name) not in (None, "")), None)


def _id(value: Any) -> str | None:
    return as_text(value)[:200] or None


def _mapping(value: Any) -> dict[str, Any]:
    value = structured(value)
    return value if isinstance(value, dict) else {}


def _main_text(value: Any, *names: str) -> str:
    """A payload's one important field, or else all of it without Dify's system variables."""
    if not isinstance(fields := structured(value), dict):
        return as_text(value)
    rest = {name: item for name, item in fields.items() if not name.startswith("sys.")}
    return as_text(_first(fields, *names) or rest or None)


def read(span: Span) -> Piece | None:
    attributes, metadata = span.attributes, _mapping(span.attributes.get("metadata"))
    entity, node = as_text(metadata.get("trace_entity_type")), as_text(metadata.get("node_type"))
    if span.name == "api_check" or entity in _HOUSEKEEPING:
        return None
    kind = as_text(_first(attributes, "openinference.span.kind", "gen_ai.operation.name")).lower()
    piece = Piece(
        part="node" if node or entity else "root" if span.is_root else "step",
        start_nanos=span.start_nanos,
        outcome=_DIFY_OUTCOMES.get(as_text(metadata.get("status")), "unknown")
        if metadata.get("status")
        else span.outcome,
        run_id=_id(
            attributes.get("hindsight.run_id") or _first(metadata, "workflow_run_id", "run_id")
        ),
        conversation_id=_id(
            metadata.get("conversation_id")
            or _first(attributes, "session.id", "gen_ai.conversation.id")
        ),
        message_id=_id(metadata.get("message_id")),
        end_user=end_user(_id(_first(attributes, "user.id", "enduser.id"))),
    )
    error = as_text(metadata.get("status_message")) or span.error
    error = error or ("failed" if piece.outcome == "failure" else "")
    given, result = _first(attributes, *_INPUTS), _first(attributes, *_OUTPUTS)

    if entity in ("workflow", "message") and kind != "llm":
        piece.part = "run"
    if kind in ("llm", "chat", "call_llm", "text_completion", "generate_content") or node == "llm":
        piece.steps = _model_call(attributes, given, result)
    elif piece.part in ("run", "root") and kind not in ("tool", "execute_tool"):
        asked = as_text(metadata.get("query")) or _main_text(
            given, "sys.query", "query", "input", "question"
        )
        piece.steps = [
            Step("user", asked),
            Step("assistant", _main_text(result, "answer", "output", "text")),
        ]
    elif node == "agent":
        outputs = _mapping(result)
        piece.steps = [
            *formats.read_steps(outputs.get("json")),
            Step("assistant", as_text(outputs.get("text"))),
        ]
    elif as_text(metadata.get("app_name")).startswith("Hindsight"):
        return piece  # The calls of our own app files are not the agent's doing.
    elif kind in ("tool", "execute_tool", "retriever") or (node and node not in _PLUMBING):
        name = (
            _first(attributes, "gen_ai.tool.name", "tool.name")
            or _first(metadata, "tool_name", "app_name")
            or span.name
        )
        outcome = " ".join(filter(None, [error, as_text(result)]))
        piece.steps = [
            tool_step(name, _first(attributes, *_ARGUMENTS), outcome, failed=bool(error))
        ]
        return piece
    piece.steps = [
        step for step in [*piece.steps, Step("log", error, error=True)] if step.text or step.tool
    ]
    return piece


def _flattened(attributes: dict[str, Any], prefix: str) -> list[dict[str, Any]]:
    """Messages spread over attributes such as `llm.input_messages.0.message.role`."""
    messages: list[dict[str, Any]] = []
    while role := attributes.get(f"{prefix.format(len(messages))}.role"):
        messages.append(
            {"role": role, "content": attributes.get(f"{prefix.format(len(messages))}.content")}
        )
    return messages


def _said(messages: list[Any]) -> list[Step]:
    """Only what was said: tool calls have spans of their own."""
    spoken = []
    for message in map(_mapping, messages):
        parts = message.get("parts")
        texts = (
            [part for part in parts if _mapping(part).get("type") == "text"]
            if isinstance(parts, list)
            else None
        )
        if "role" in message:
            spoken.append(
                {"role": message["role"], "content": texts or _first(message, "content", "text")}
            )
    return [step for step in formats.read_steps(spoken) if step.role != "tool"]


def _model_call(attributes: dict[str, Any], given: Any, result: Any) -> list[Step]:
    def messages(value: Any, *prefixes: str) -> list[Any]:
        value = _mapping(value).get("messages") or structured(value)
        spread = next(filter(None, (_flattened(attributes, prefix) for prefix in prefixes)), [])
        return spread or (value if isinstance(value, list) else [])

    prompt = _said(messages(given, "llm.input_messages.{}.message", "gen_ai.prompt.{}"))
    reply = messages(result, "llm.output_messages.{}.message", "gen_ai.completion.{}")
    # Earlier turns were runs of their own; the last user message is this one's request.
    request = [step for step in prompt if step.role == "user"][-1:]
    answer = _said(reply) if reply else [Step("assistant", _main_text(result, "text"))]
    return [step for step in prompt if step.role == "system"] + request + answer


def closing(pieces: Sequence[Piece]) -> Piece | None:
    """The span that ends the run. Dify sends its root first; other frameworks send it last."""
    if runs := [piece for piece in pieces if piece.part == "run"]:
        return min(runs, key=lambda piece: piece.start_nanos)
    if len(pieces) == 1 or any(piece.part == "node" for piece in pieces):
        return None
    return next((piece for piece in pieces if piece.part == "root"), None)


def assemble(pieces: Sequence[Piece]) -> Trace:
    frame = closing(pieces) or next((piece for piece in pieces if piece.part == "root"), None)
    outer = frame.steps if frame else []
    inner = sorted(
        (p for p in pieces if p is not frame and p.part != "root"), key=lambda p: p.start_nanos
    )
    steps = [step for step in outer if step.role == "user"]
    steps += [step for piece in inner for step in piece.steps]
    steps += [step for step in outer if step.role != "user"]
    # Each model call repeats the prompt, and the closing span repeats the answer.
    unique = {i if step.tool else replace(step, number=0): step for i, step in enumerate(steps)}
    return numbered(
        list(unique.values()), sum(step.role in ("tool", "assistant") for step in unique.values())
    )
