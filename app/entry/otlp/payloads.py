"""Reads what went into a span and what came out, in OpenInference's or gen_ai's attributes."""

import json
from contextlib import suppress
from typing import Any

from app.core.traces import formats
from app.core.traces.conversation import offered_tools
from app.core.traces.trace import OfferedTool, Step, Trace
from app.kit.errors import Invalid
from app.kit.inputs import clean, fields_of, first_of, structured
from app.kit.text import as_text

Attributes = dict[str, Any]

_INPUTS = ("gen_ai.input.messages", "input.value", "gen_ai.prompt", "gcp.vertex.agent.llm_request")
_OUTPUTS = (
    "gen_ai.output.messages",
    "output.value",
    "gen_ai.output",
    "gen_ai.completion",
    "gen_ai.tool.call.result",
    "gcp.vertex.agent.tool_response",
    "gcp.vertex.agent.llm_response",
)
_QUESTION_KEYS = ("sys.query", "query", "input", "question")
_ARGUMENTS = ("gen_ai.tool.call.arguments", "gen_ai.tool.args", "gcp.vertex.agent.tool_call_args")


def _decoded(attributes: Attributes, *names: str) -> Any:
    """The first of these attributes. Newer Dify writes a plain string, and None, as JSON too."""
    value = first_of(attributes, *names)
    if isinstance(value, str) and (value.startswith('"') or value == "null"):
        with suppress(ValueError):
            return clean(json.loads(value))
    return value


def given(attributes: Attributes) -> Any:
    return _decoded(attributes, *_ARGUMENTS, *_INPUTS)


def returned(attributes: Attributes) -> Any:
    return _decoded(attributes, *_OUTPUTS)


def _listed(attributes: Attributes, prefix: str, wrapper: str = "") -> list[Attributes]:
    """The items of a list that is spread over names such as `prefix.0.wrapper.role`."""
    items: dict[int, Attributes] = {}
    for name, value in attributes.items():
        position, _, rest = name.removeprefix(f"{prefix}.").partition(".")
        if name.startswith(f"{prefix}.") and position.isdecimal() and len(position) < 9:
            items.setdefault(int(position), {})[rest.removeprefix(f"{wrapper}.")] = value
    return [items[position] for position in sorted(items)]


def _spread_message(fields: Attributes) -> Attributes:
    calls = [
        {name.removeprefix("function."): value for name, value in call.items()}
        for call in _listed(fields, "tool_calls", "tool_call")
    ]
    content = fields.get("content") or _listed(fields, "contents", "message_content")
    return {"role": "assistant"} | fields | {"content": content, "tool_calls": calls}


def _as_conversation(value: Any) -> list[Step]:
    """The steps, if the value holds messages."""
    value = fields_of(value).get("new_message") or structured(value)
    with suppress(Invalid):
        steps = formats.read_steps(value) if isinstance(value, list | dict) else []
        if any(step.role not in ("log", "tool") for step in steps):
            return steps
    return []


def _messages(attributes: Attributes, whole: Any, *prefixes: str) -> list[Step]:
    lists = (_listed(attributes, prefix, "message") for prefix in prefixes)
    return _as_conversation(list(map(_spread_message, next(filter(None, lists), []))) or whole)


def _main_text(value: Any, *names: str) -> str:
    """A payload's one important field, or else all of it without Dify's system variables."""
    if not isinstance(fields := structured(value), dict):
        return as_text(value)
    rest = {name: item for name, item in fields.items() if not name.startswith("sys.")}
    return as_text(first_of(fields, *names) or rest or None)


def prompt(attributes: Attributes) -> list[Step]:
    """The conversation that went in. A payload without messages is the user's request."""
    value = given(attributes)
    steps = _messages(attributes, value, "llm.input_messages", "gen_ai.prompt")
    asked = "" if steps else _main_text(value, *_QUESTION_KEYS)
    beside = first_of(fields_of(value), *_QUESTION_KEYS)
    if steps and isinstance(beside, str) and Trace(steps).question != beside:
        asked = beside  # The messages were only its history.
    instructions = structured(attributes.get("gen_ai.system_instructions"))
    system = _as_conversation([{"role": "system", "content": instructions}])
    return [*system, *steps, *([Step("user", asked)] if asked and asked != "[]" else [])]


def answer(attributes: Attributes) -> str:
    """What was said in the end. A list or a reply that only calls tools says nothing."""
    value = returned(attributes)
    steps = _messages(attributes, value, "llm.output_messages", "gen_ai.completion")
    if steps or _listed(attributes, "llm.output_messages") or isinstance(structured(value), list):
        return next((x.text.strip() for x in reversed(steps) if x.role == "assistant"), "")
    return _main_text(value, "answer", "output", "text")


def offered(attributes: Attributes) -> list[OfferedTool]:
    spread = [structured(x.get("json_schema")) for x in _listed(attributes, "llm.tools", "tool")]
    return offered_tools(spread or attributes.get("gen_ai.tool.definitions"))
