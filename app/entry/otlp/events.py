"""Reads the messages that a span has in its events, as Strands and older gen_ai libraries send them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from app.core.traces import formats
from app.kit.errors import Invalid
from app.kit.inputs import fields_of, first_of, structured

Attributes = dict[str, Any]

_MESSAGE = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")
_CHOICE = "gen_ai.choice"
# These events hold what would otherwise be the span's own attributes.
_DETAILS = (
    "gen_ai.client.inference.operation.details",
    "gen_ai.content.prompt",
    "gen_ai.content.completion",
)


def _as_message(role: str, fields: Attributes) -> Attributes:
    """Some libraries write the whole message as one attribute."""
    fields = fields_of(fields.get("gen_ai.event.content")) or fields
    content = structured(first_of(fields, "content", "message"))
    if isinstance(content, dict) and content.keys() & {"content", "tool_calls"}:
        return {"role": role} | content
    return fields | {"role": role, "content": content, "message": None}


def as_attributes(events: Sequence[tuple[str, Attributes]], *, of_tool: bool) -> Attributes:
    found: Attributes = {}
    given, returned = [], []
    for name, fields in events:
        if name in _DETAILS:
            found |= fields
        elif name == _CHOICE:
            returned.append(_as_message("assistant", fields))
        elif role := _MESSAGE.fullmatch(name):
            given.append(_as_message(role[1], fields))
    if of_tool:
        return _of_tool(found, given, returned)
    listed = {"gen_ai.input.messages": given, "gen_ai.output.messages": returned}
    return found | {name: messages for name, messages in listed.items() if messages}


def _of_tool(found: Attributes, given: list[Attributes], returned: list[Attributes]) -> Attributes:
    if given:
        found["gen_ai.tool.call.arguments"] = given[0].get("content")
    # Newer spans word the result as a message.
    worded = structured(found.pop("gen_ai.output.messages", None))
    results = [{"role": "tool", "content": x.get("content")} for x in returned] or worded
    with suppress(Invalid):
        if steps := formats.read_steps(results):
            found["gen_ai.tool.call.result"] = steps[0].text
    return found
