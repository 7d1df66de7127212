"""Reads chat messages: OpenAI's chat and Responses, Anthropic, Gemini, Bedrock, gen_ai, LangChain and Dify."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

from app.core.traces.trace import Role, Step, tool_step
from app.kit.inputs import fields_of, first_of, structured
from app.kit.text import as_text

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "customer": "user",
    "client": "user",
    "用户": "user",
    "客户": "user",
    "顾客": "user",
    "访客": "user",
    "visitor": "user",
    "系统": "system",
    "tool": "tool",
    "observation": "tool",
    "function": "tool",
    "assistant": "assistant",
    "ai": "assistant",
    "model": "assistant",
}
_AGENTS = ("agent", "bot", "chatbot", "gpt", "support", "助手", "机器人", "客服", "智能体")
_CONTENT_KEYS = ("content", "parts", "text", "message", "refusal")
_CALL_ID_KEYS = (
    *("call_id", "tool_call_id", "tool_use_id", "toolCallId", "toolUseId"),
    *("approval_request_id", "id"),
)
ARGUMENT_KEYS = (
    *("arguments", "args", "input", "parameters"),
    *("action", "operation", "queries", "code"),
)
# How a part's `type` ends, or how the key is called that holds the part.
_CALLS = ("_call", "-call", "tool_use", "functionCall", "toolUse", "_approval_request")
_RESULTS = ("_call_output", "_result", "-result", "_response", "functionResponse", "toolResult")
_KEYED_PARTS = (
    *("functionCall", "functionResponse", "inlineData", "fileData"),
    *("function_call", "function_response", "inline_data", "file_data"),
    *("toolUse", "toolResult", "reasoningContent"),
)
# What a model writes for itself, and its user does not see.
_THOUGHTS = ("thinking", "reasoning", "reasoningContent", "compaction")
_MEDIA = ("image", "audio", "video", "file", "document", "blob", "uri", "inline")
_ATTACHMENT = re.compile(rf"^\[(?=\w*(?:{'|'.join(_MEDIA)}))\w*\]$", re.M)


class Said(NamedTuple):
    text: str


class ToolUse(NamedTuple):
    id: str
    step: Step
    # Gemini's signature of its thoughts.
    extra_content: Any = None
    namespace: Any = None


class Result(NamedTuple):
    id: str
    name: str
    text: str
    failed: bool


class Unknown(NamedTuple):
    """A part of a kind that is not known here. It is kept as JSON."""

    text: str


Part = Said | ToolUse | Result | Unknown


def as_message(item: Any) -> dict[str, Any] | None:
    """The item as a message with a `role`, taken out of any wrapper. None if it is no message."""
    if isinstance(item, list) and len(item) == 2 and as_text(item[0]) in _ROLES:
        return {"role": item[0], "content": item[1]}
    if not isinstance(item, dict):
        return None
    kind = as_text(item.get("type"))
    if kind == "constructor" and isinstance(item.get("id"), list):
        # LangChain's `dumps` gives the class, such as HumanMessage.
        kind = as_text((item["id"] or [""])[-1])
    kind = kind.lower().removesuffix("chunk").removesuffix("message")
    if "role" not in item and (kind in _ROLES or kind == "chat"):
        inner = first_of(item, "data", "kwargs") or item
        return {"role": kind} | inner if isinstance(inner, dict) and "content" in inner else None
    if "role" in item:
        return item
    if "parts" in item:
        return {"role": "user"} | item
    if isinstance(item.get("content"), dict) and "parts" in item["content"]:
        return {"role": "model", **item["content"]}  # An ADK event, or Gemini's candidate.
    if "author" in item and "actions" in item:
        return {"role": "model", "content": first_of(item, "error_message", "errorMessage")}
    if kind.endswith((*_CALLS, *_RESULTS, *_THOUGHTS)) and first_of(item, *_CALL_ID_KEYS):
        return {"role": "assistant", "content": [item]}  # An item of the Responses API.
    return None


def role_named(name: str) -> Role | None:
    """For a spreadsheet, where an unknown name may as well be a customer's."""
    name = name.strip().lower()
    return _ROLES.get(name) or ("assistant" if name in _AGENTS else None)


def holds_attachment(text: str) -> bool:
    """Whether a step's text has the mark that stands for a picture or a file."""
    return bool(_ATTACHMENT.search(text))


def holds_result(message: dict[str, Any]) -> bool:
    """Anthropic sends a tool's result in the user's name."""
    parts = message["content"] if isinstance(message.get("content"), list) else []
    return any(as_text(fields_of(part).get("type")).endswith(_RESULTS) for part in parts)


def _failed(fields: dict[str, Any]) -> bool:
    flag = first_of(fields, "is_error", "isError", "error")
    return bool(flag) or fields.get("status") in ("error", "failed")


def _call(fields: dict[str, Any]) -> ToolUse:
    inner = first_of(fields, "function", "custom")
    call = inner if isinstance(inner, dict) else fields
    step = tool_step(
        first_of(call, "name", "toolName", "tool", "type"),
        first_of(call, *ARGUMENT_KEYS),
        # A tool that the provider runs comes with its result.
        first_of(fields, "error", "output", "outputs", "result", "results", "observation"),
        failed=_failed(fields),
    )
    id = as_text(first_of(fields, *_CALL_ID_KEYS))
    return ToolUse(id, step, fields.get("extra_content"), as_text(fields.get("namespace")))


def _result(fields: dict[str, Any]) -> Result:
    value = first_of(fields, "output", "response", "result", *_CONTENT_KEYS)
    if "approve" in fields:
        value = {
            name: fields[name] for name in ("approve", "reason") if fields.get(name) is not None
        }
    kinds = [as_text(fields_of(x).get("type")) for x in value] if isinstance(value, list) else []
    is_parts = any(kind.endswith(("text", "image", "image_url")) for kind in kinds)
    is_parts |= bool(kinds) and all(fields_of(x).keys() == {"text"} for x in value)
    text = "\n".join(map(_text_of, _parts(value))) if is_parts else as_text(value)
    name = as_text(first_of(fields, "name", "toolName"))
    return Result(as_text(first_of(fields, *_CALL_ID_KEYS)), name, text, _failed(fields))


def _text_of(part: Part) -> str:
    return as_text(part.step.arguments) if isinstance(part, ToolUse) else part.text


def _parts(content: Any) -> Iterator[Part]:
    for part in content if isinstance(content, list) else [content]:
        if not isinstance(part, dict):
            yield Said(as_text(part))
            continue
        kind, fields = as_text(part.get("type")), part
        if not kind:
            # Gemini and Bedrock name a part by its key. Gemini's SDK writes the other keys as null.
            held = ((key, part[key]) for key in _KEYED_PARTS if isinstance(part.get(key), dict))
            kind, fields = next(held, ("", part))
        if kind.endswith(_CALLS):
            yield _call(fields)
        elif kind.endswith(_RESULTS):
            yield _result(fields)
        elif kind.endswith(_THOUGHTS) or part.get("thought") is True:
            continue
        elif any(medium in kind for medium in _MEDIA):
            yield Said(f"[{kind}]")
        elif any(isinstance(part.get(key), str) for key in _CONTENT_KEYS):
            yield Said(as_text(first_of(part, *_CONTENT_KEYS)))
        else:
            yield Unknown(as_text(part))


def _parts_of(message: dict[str, Any], role: Role) -> list[Part]:
    content = first_of(message, *_CONTENT_KEYS)
    parts = list(_parts(content))
    if role == "tool" and not (
        isinstance(content, list) and any(isinstance(x, Result) for x in parts)
    ):
        return [_result(message)]
    # LangChain lists a call both among the content and in `tool_calls`.
    listed = {part.id for part in parts if isinstance(part, ToolUse)}
    for key in ("tool_calls", "invalid_tool_calls", "function_call"):
        calls = structured(message.get(key) or [])
        for given in calls if isinstance(calls, list) else [calls]:
            call = _call(given if isinstance(given, dict) else {"name": given})
            parts += [] if call.id and call.id in listed else [call]
    return parts


class Reader:
    """Turns messages into steps. A tool's result joins the step of its call."""

    def __init__(self, *, keeps_native: bool = False) -> None:
        self._keeps_native = keeps_native
        self.steps: list[Step] = []
        # Whether any part was of a known kind.
        self.has_understood = False
        # For each call that lacks its result, its position among the steps and its id.
        self._open: dict[int, str] = {}
        self._orphans: dict[int, str] = {}

    def read(self, message: dict[str, Any]) -> None:
        # Any other role, such as "agent" or "planner", is taken for the agent's.
        role = _ROLES.get(as_text(message["role"]).lower(), "assistant")
        parts = [part for part in _parts_of(message, role) if part != Said("")]
        self.has_understood |= not all(isinstance(part, Unknown) for part in parts)
        for is_text, run in groupby(parts, key=lambda part: isinstance(part, Said | Unknown)):
            if is_text:
                text = "\n".join(map(_text_of, run))
                self.steps.append(Step("assistant" if role == "tool" else role, text))
                continue
            for part in run:
                if isinstance(part, ToolUse):
                    self._open[len(self.steps)] = part.id
                    self.steps.append(self._with_native(part, message, parts))
                elif isinstance(part, Result):
                    self._answer(part)

    def _with_native(self, call: ToolUse, message: dict[str, Any], parts: list[Part]) -> Step:
        if not self._keeps_native:
            return call.step
        first = next(part for part in parts if isinstance(part, ToolUse))
        native = {"extra_content": call.extra_content, "namespace": call.namespace}
        if call is first:
            native["reasoning_content"] = message.get("reasoning_content")
        else:
            native["parallel"] = True
        kept = {name: value for name, value in native.items() if value}
        return replace(call.step, native=as_text(kept)) if kept else call.step

    def with_ids(self) -> list[Step]:
        """The steps. A call that lacks its result has its id in `native`, and so has such a result."""
        steps = list(self.steps)
        for at, id in (self._open | self._orphans).items():
            if id:
                native = fields_of(steps[at].native) | {"id": id}
                steps[at] = replace(steps[at], native=as_text(native))
        return steps

    def _answer(self, result: Result) -> None:
        if result.id:
            fitting = [at for at, id in self._open.items() if id == result.id][::-1]
        else:
            fitting = [at for at in self._open if result.name in ("", self.steps[at].tool)]
        answered = tool_step(result.name, None, result.text, failed=result.failed)
        if not fitting:
            self._orphans[len(self.steps)] = result.id
            self.steps.append(answered)
            return
        del self._open[fitting[0]]
        self.steps[fitting[0]] = replace(
            self.steps[fitting[0]], text=answered.text, error=answered.error
        )
