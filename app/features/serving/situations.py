"""Reads a situation out of a conversation, redacted and cut to what can count."""

from collections.abc import Collection, Sequence

from app.core.knowledge.prompt import without_blocks
from app.core.traces.trace import Step, hidden
from app.kit.text import shorten
from app.kit.wrappers import own_words
from app.search.scoring.situation import MAX_TURNS, Situation, ToolCall, Turn

MAX_QUERY_CHARS = 2000
MAX_CONTEXT_CHARS = 500


def as_query(text: str) -> str:
    return shorten(text.strip(), MAX_QUERY_CHARS)


def _as_request(text: str) -> str:
    return as_query(own_words(without_blocks(text)))


def _as_context(text: str) -> str:
    return shorten(hidden(as_query(text)), MAX_CONTEXT_CHARS)


def situation_of(
    steps: Sequence[Step],
    query: str | None = None,
    tools: Collection[str] = (),
    tool_call: ToolCall | None = None,
) -> Situation:
    """`query` is the user's latest message. It is added unless the steps already end with it."""
    turns: list[Turn] = []
    since: list[Step] = []
    for step in steps:
        if step.role == "user" and (text := _as_request(step.text)):
            turns.append(Turn(text, _last_said(since)))
            since = []
        else:
            since.append(step)
    if not turns or (query and turns[-1].user != _as_request(query)):
        turns.append(Turn(_as_request(query or ""), _last_said(since)))
        since = []
    calls = [step for step in since if step.tool]
    return Situation(
        # Lessons are redacted, so a redacted message is also the one that matches them best.
        [Turn(hidden(turn.user), _as_context(turn.assistant)) for turn in turns[-MAX_TURNS:]],
        frozenset([*tools, *(step.tool for step in calls if step.tool)]),
        tool_call and ToolCall(tool_call.name, _as_context(tool_call.arguments)),
        _as_context(calls[-1].text) if calls and calls[-1].error else "",
        frozenset(tools),
    )


def _last_said(steps: Sequence[Step]) -> str:
    return next((step.text for step in reversed(steps) if step.role == "assistant"), "")
