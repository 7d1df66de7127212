"""Words a recorded moment as a Chat Completions request."""

import json
import re
from collections.abc import Sequence
from typing import Any

from app.core.runs.cases import NEUTRAL_OPTIONS
from app.core.traces.trace import OfferedTool, Step, Trace
from app.kit.inputs import fields_of
from app.kit.text import as_text

Message = dict[str, Any]

# A model that meets [EMAIL] asks for the real one, which is not the moment that was recorded.
_STAND_INS = {
    "[EMAIL]": "customer@example.com",
    "[PHONE]": "202-555-0143",
    "[ID_NUMBER]": "000-12-3456",
    "[CARD]": "4111 1111 1111 1111",
    "[USER_ID]": "customer_1042",
    "[SECRET]": "example-1234",
}


def with_stand_ins(text: str) -> str:
    for placeholder, value in _STAND_INS.items():
        text = text.replace(placeholder, value)
    return text


def as_replayed(trace: dict[str, Any]) -> Trace:
    return Trace.from_json(json.loads(with_stand_ins(json.dumps(trace))))


def api_name(tool: str | None) -> str:
    """Providers take only these characters, and a Dify node may be called anything."""
    return re.sub(r"[^\w-]", "_", tool or "", flags=re.A)[:64]


def messages(steps: Sequence[Step], rules: str | None, *, is_native: bool) -> list[Message]:
    """`rules` take the system prompt's place. `is_native` is for the provider that the run had."""
    rules = "\n\n".join(x.text for x in steps if x.role == "system") if rules is None else rules
    said: list[Message] = [{"role": "system", "content": rules}] if rules else []
    for step in steps:
        if step.tool:
            _add_call(said, step, fields_of(step.native) if is_native else {})
        elif step.role in ("user", "assistant"):
            said.append({"role": step.role, "content": step.text})
    return said


def _add_call(said: list[Message], step: Step, native: dict[str, Any]) -> None:
    # Mistral takes ids of nine characters only.
    id, arguments = f"call{step.number:05}", as_text(fields_of(step.arguments))
    function = {"name": api_name(step.tool), "arguments": arguments}
    call = {"id": id, "type": "function", "function": function}
    calling = [message for message in said if "tool_calls" in message]
    if native.get("parallel") and calling:
        message = calling[-1]
    elif said and said[-1]["role"] == "assistant":
        message = said[-1]  # What the agent said as it made the call.
    else:
        said.append(message := {"role": "assistant", "content": ""})
    message.setdefault("tool_calls", []).append(call | _picked(native, "extra_content"))
    message |= _picked(native, "reasoning_content")
    said.append({"role": "tool", "tool_call_id": id, "content": step.text})


def _picked(fields: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: fields[name] for name in names if name in fields}


def options(trace: Trace, *, is_native: bool) -> dict[str, Any]:
    given = {name: value for name, value in trace.options.items() if name != "provider"}
    return given if is_native else _picked(given, *NEUTRAL_OPTIONS)


def tools(offered: Sequence[OfferedTool]) -> list[dict[str, Any]]:
    return [
        {
            "type": "function",
            "function": {
                "name": name,
                "description": tool.description,
                "parameters": {"type": "object", "properties": {}} | fields_of(tool.parameters),
            },
        }
        for name, tool in {api_name(tool.name): tool for tool in offered}.items()
    ]
