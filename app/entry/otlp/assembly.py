"""Puts the pieces of one trace together as a run."""

from collections.abc import Sequence
from dataclasses import replace

from app.core.traces.trace import Step, Trace, numbered
from app.entry.otlp.spans import Piece


def _outermost(pieces: Sequence[Piece], *parts: str) -> Piece | None:
    """The earliest piece of the first of these parts that has one."""
    found = (piece for piece in pieces if piece.part in parts)
    return min(found, key=lambda p: (parts.index(p.part), p.start_nanos), default=None)


def frame(pieces: Sequence[Piece]) -> Piece | None:
    """The span that holds the run's request, its answer and whether it crashed."""
    return _outermost(pieces, "run", "root", "agent", "host")


def is_complete(pieces: Sequence[Piece]) -> bool:
    """Whether the span that ends the run has come. Older Dify sends its root first."""
    if any(piece.is_last or piece.part == "run" for piece in pieces):
        return True
    parts = {piece.part for piece in pieces}
    return "root" in parts and "node" not in parts and len(pieces) > 1


def _as_prompt(text: str, request: str) -> Step:
    """What an app sent a model in the user's name. The user's own words must not pass for rules."""
    if request and request in text:
        return Step("system", text.replace(request, "[the user's message]"))
    return Step("assistant", f"[to a model] {text}")


def _inner_steps(pieces: Sequence[Piece], request: str) -> list[Step]:
    """A model call repeats the tool calls before it, which count only if they have no spans."""
    has_tool_spans = any(s.tool for piece in pieces if not piece.is_model_call for s in piece.steps)
    steps = []
    for piece in pieces:
        for step in piece.steps:
            if step.role == "user" and step.text != request:
                steps.append(_as_prompt(step.text, request))
            elif step.tool and piece.is_model_call:
                steps += [] if has_tool_spans or step in steps else [step]
            else:
                steps.append(step)
    return steps


def _errors_of(piece: Piece, framing: Sequence[Step]) -> Piece:
    """Apart from its error, a frame inside another only repeats what the spans inside it say."""
    errors = [s for s in piece.steps if s.error and not s.tool and s not in framing]
    return piece.model_copy(update={"steps": errors})


def assemble(pieces: Sequence[Piece]) -> Trace:
    outer = frame(pieces)
    in_order = sorted(pieces, key=lambda piece: (piece is not outer, piece.start_nanos))
    framing = outer.steps if outer else []
    inner = [
        p if p.part in ("node", "step") else _errors_of(p, framing)
        for p in in_order
        if p is not outer
    ]
    asked = (step.text for piece in in_order for step in piece.steps if step.role == "user")
    request = next(asked, "")
    middle = _inner_steps(inner, request)
    has_tools = any(step.tool for step in middle)
    ending = [step for step in framing if not (step.tool and has_tools)]
    steps = [Step("user", request), *middle, *ending]
    steps.sort(key=lambda step: step.role != "system")
    # Each model call repeats the prompt, and the frame repeats the answer.
    unique = {i if step.tool else replace(step, number=0): step for i, step in enumerate(steps)}
    length = sum(step.role in ("tool", "assistant") for step in unique.values())
    trace = numbered(list(unique.values()), length)
    offered = next(filter(None, (piece.offered for piece in in_order)), [])
    earlier = next(filter(None, (piece.earlier for piece in in_order)), [])
    return replace(trace, offered=offered).after(earlier)
