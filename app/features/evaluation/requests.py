"""Builds the request for a recorded moment: as the app sent it, and in terms that any model takes."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

from app.adapters.llm.protocols import BY_NAME, Fields, Original, Request
from app.core.knowledge.prompt import with_block, with_text
from app.core.traces.conversation import each_tool, offered_tools
from app.core.traces.requests import NEUTRAL_OPTIONS, SentRequest
from app.core.traces.trace import OfferedTool, Step, Trace
from app.kit.inputs import fields_of
from app.kit.text import as_text


def api_name(tool: str | None) -> str:
    """Providers take only these characters, and a Dify node may be called anything."""
    return re.sub(r"[^\w-]", "_", tool or "", flags=re.A)[:64]


def arguments_of(step: Step) -> Fields:
    """Free text becomes the one argument that `offered_tools` gives such a tool."""
    text = (step.arguments or "").strip()
    return fields_of(text) or ({"input": text} if text not in ("", "{}") else {})


def _picked(fields: Fields, *names: str) -> Fields:
    return {name: fields[name] for name in names if name in fields}


def _functions(offered: Sequence[OfferedTool]) -> list[Fields]:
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


def _call(step: Step, defined: dict[str, Fields]) -> Fields:
    """`defined` are the app's own tools, by name."""
    own = defined.get(str(step.tool), {})
    name = {"name": step.tool if own else api_name(step.tool)}
    name |= _picked(fields_of(step.native), "namespace") if own else {}
    if own.get("type") == "custom" and "input_schema" not in own:
        return {"type": "custom", "custom": name | {"input": step.arguments or ""}}
    return {"type": "function", "function": name | {"arguments": as_text(arguments_of(step))}}


def _messages(steps: Sequence[Step], defined: dict[str, Fields], system: str = "") -> list[Fields]:
    """`system` is the role for a system message among them, if those are to stay."""
    said: list[Fields] = []
    for at, step in enumerate(steps, 1):
        if step.tool:
            # Mistral takes ids of nine characters only.
            _add_call(said, step, {"id": f"call{at:05}"} | _call(step, defined))
        elif step.role in ("user", "assistant"):
            said.append({"role": step.role, "content": step.text})
        elif step.role == "system" and system:
            said.append({"role": system, "content": step.text})
    return said


def _add_call(said: list[Fields], step: Step, call: Fields) -> None:
    native, last = fields_of(step.native), said[-1]["role"] if said else None
    if native.get("parallel") and last == "tool":
        message = next(x for x in reversed(said) if "tool_calls" in x)
    elif last == "assistant":
        message = said[-1]  # What the agent said as it made the call.
    else:
        said.append(message := {"role": "assistant", "content": ""})
    message.setdefault("tool_calls", []).append(call | _picked(native, "extra_content"))
    message |= _picked(native, "reasoning_content")
    said.append({"role": "tool", "tool_call_id": call["id"], "content": step.text})


def without_reasoning(steps: Sequence[Step]) -> list[Step]:
    """For another provider than the one that wrote it."""
    kept = (_picked(fields_of(step.native), "parallel", "namespace") for step in steps)
    return [replace(x, native=as_text(y)) for x, y in zip(steps, kept, strict=True)]


def request_for(
    trace: Trace,
    block: str,
    inject_at: str,
    temperature: float,
    *,
    is_own_provider: bool,
    is_own_model: bool,
) -> Request:
    """`block` is the knowledge. `temperature` is for a run whose request is not known."""
    sent = cast(SentRequest, trace.request)
    options = sent.get("options", {}) | trace.options
    options.pop("provider", None)
    if not is_own_provider:
        options = _picked(options, *NEUTRAL_OPTIONS)
    rules = "\n\n".join(x.text for x in trace.steps if x.role == "system")
    said = [{"role": "system", "content": rules}] if rules else []
    said = with_block(said + _messages(trace.steps, {}), block, inject_at)
    if not sent:
        return Request(said, _functions(trace.offered), {"temperature": temperature} | options)
    original = _original(trace, block, inject_at, options, is_binding=is_own_model)
    common = original.protocol.as_common(options)
    return Request(said, _functions(trace.offered), common, original)


def _original(
    trace: Trace, block: str, inject_at: str, options: Fields, *, is_binding: bool
) -> Original:
    """The knowledge goes where the gateway puts its opening."""
    sent = cast(SentRequest, trace.request)
    name, tools, roles = sent["protocol"], sent.get("tools", []), sent.get("roles", [])
    count = next((at for at, x in enumerate(trace.steps) if x.role != "system"), 0)
    texts = [step.text for step in trace.steps[:count]]
    roles = [*roles, *["system"] * count][:count]
    if name == "responses" and (roles[:1] == ["instructions"] or "prompt" not in options):
        instructions = texts.pop(0) if roles[:1] == ["instructions"] else ""
        instructions = with_text(instructions, block) if block else instructions
        options = options | ({"instructions": instructions} if instructions else {})
        roles, block = roles[count - len(texts) :], ""
    defined: dict[str, Any] = {
        tool.name: fields_of(given) for given in each_tool(tools) for tool in offered_tools([given])
    }
    said = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]
    later_role = "developer" if name == "responses" else "system"
    said += _messages(trace.steps[count:], defined, later_role)
    # A trial offers its lesson's tool, and an app may describe its tools in the prompt alone.
    added = _functions([tool for tool in trace.offered if tool.name not in defined])
    return Original(
        BY_NAME[name],
        with_block(said, block, inject_at if name == "chat" else "system"),
        [*tools, *BY_NAME[name].tools(added)],
        options,
        {"anthropic-beta": sent["beta"]} if sent.get("beta") else {},
        is_binding,
    )
