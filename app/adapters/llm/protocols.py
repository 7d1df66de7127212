"""Chat Completions, Responses and Messages: how each words a request and a reply.

A request is written as Chat Completions, and the other two translate it. A replay's also has
the app's original, whose tools and options are in their own protocol's form.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from app.kit.inputs import fields_of
from app.kit.text import as_text, estimate_tokens

Fields = dict[str, Any]

LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


@dataclass(frozen=True)
class Original:
    protocol: "Protocol"
    # As Chat Completions has them.
    messages: Sequence[Fields]
    tools: Sequence[Any]
    options: Fields
    headers: Mapping[str, str]
    # It goes to the model that once took it, so a refusal is no reason to ask in other terms.
    is_binding: bool


@dataclass(frozen=True)
class Request:
    messages: Sequence[Fields]
    tools: Sequence[Fields] = ()
    options: Fields = field(default_factory=dict)
    original: Original | None = None

    @property
    def estimated_tokens(self) -> int:
        return estimate_tokens(as_text([self.messages, self.tools]))


@dataclass(frozen=True)
class Reply:
    text: str
    prompt_tokens: int
    completion_tokens: int
    cut_off: bool = False
    # Its messages or items as they came, with the calls of tools.
    said: Sequence[Fields] = ()
    # What the model or its filter said in place of an answer. It was paid for all the same.
    refusal: str = ""
    model: str = ""
    seconds: float = 0


class Protocol:
    path: ClassVar[str]
    headers: ClassVar[Mapping[str, str]] = {}
    # The option that limits the reply's tokens.
    limit: ClassVar[str]
    requires_limit: ClassVar[bool] = False

    def body(self, messages: Sequence[Fields], tools: Sequence[Any]) -> Fields:
        """`tools` are in its own form."""
        raise NotImplementedError

    def tools(self, functions: Sequence[Fields]) -> list[Fields]:
        raise NotImplementedError

    def as_common(self, own: Fields) -> Fields:
        """Its options as Chat Completions has them, but for the limit."""
        raise NotImplementedError

    def options(self, wanted: Fields) -> Fields:
        """Those that the protocol has. A provider may still refuse any of them."""
        raise NotImplementedError

    def reply(self, body: Fields) -> Reply:
        raise NotImplementedError


class ChatCompletions(Protocol):
    path = "chat/completions"
    limit = "max_tokens"

    def body(self, messages: Sequence[Fields], tools: Sequence[Any]) -> Fields:
        # An app may have given them as `functions`, which have no wrapper.
        wrapped = [
            {"type": "function", "function": x}
            if fields_of(x).keys() & {"name", "type"} == {"name"}
            else x
            for x in tools
        ]
        return _given(messages=messages, tools=wrapped)

    def tools(self, functions: Sequence[Fields]) -> list[Fields]:
        return list(functions)

    def as_common(self, own: Fields) -> Fields:
        return {name: x for name, x in own.items() if name not in LIMITS}

    def options(self, wanted: Fields) -> Fields:
        return wanted

    def reply(self, body: Fields) -> Reply:
        choice, usage = body["choices"][0], body.get("usage")
        message, ending = choice["message"], choice.get("finish_reason")
        content, prompt = message.get("content"), _count(usage, "prompt_tokens")
        # Gemini counts its thinking in the total alone.
        rest = _count(usage, "total_tokens") - prompt if prompt else 0
        return Reply(
            text=_joined(content, "text") if isinstance(content, list) else str(content or ""),
            prompt_tokens=prompt,
            completion_tokens=max(_count(usage, "completion_tokens"), rest),
            cut_off=ending == "length",
            said=[message | {"role": "assistant"}],
            refusal=as_text(message.get("refusal") or _only(ending, "content_filter")),
        )


class Responses(Protocol):
    path = "responses"
    limit = "max_output_tokens"

    def body(self, messages: Sequence[Fields], tools: Sequence[Any]) -> Fields:
        # The system prompt stays in `input`, where JSON mode looks for the word "JSON".
        items = [item for message in messages for item in self._items(message)]
        free_text = {x["call_id"] for x in _of_type(items, "custom_tool_call")}
        for result in _of_type(items, "function_call_output"):
            if result["call_id"] in free_text:
                result["type"] = "custom_tool_call_output"
        return _given(input=items, tools=tools, store=False)

    def tools(self, functions: Sequence[Fields]) -> list[Fields]:
        # A function is strict here by default, and most schemas are not fit for that.
        return [{"type": "function", "strict": False} | x["function"] for x in functions]

    def as_common(self, own: Fields) -> Fields:
        text, choice = fields_of(own.get("text")), own.get("tool_choice")
        return _given(
            **_picked(own, "temperature", "top_p", "parallel_tool_calls"),
            response_format=_response_format(text.get("format")),
            verbosity=text.get("verbosity"),
            reasoning_effort=fields_of(own.get("reasoning")).get("effort"),
            tool_choice=_forcing(choice) or fields_of(choice).get("mode") or _only_text(choice),
        )

    def _items(self, message: Fields) -> list[Fields]:
        role, text = message["role"], message["content"]
        if role == "tool":
            id = message["tool_call_id"]
            return [{"type": "function_call_output", "call_id": id, "output": text}]
        calls = [
            {
                "type": "custom_tool_call" if "custom" in call else "function_call",
                "call_id": call["id"],
            }
            | call[call["type"]]
            for call in message.get("tool_calls", ())
        ]
        return [{"role": role, "content": text}, *calls] if text else calls

    def options(self, wanted: Fields) -> Fields:
        shape, choice = fields_of(wanted.get("response_format")), wanted.get("tool_choice")
        shape = _given(type=shape.get("type")) | fields_of(shape.get("json_schema"))
        tool = _forced_tool(choice)
        return _given(
            **_picked(wanted, "temperature", "top_p", "parallel_tool_calls"),
            text=_given(format=shape, verbosity=wanted.get("verbosity")),
            reasoning=wanted.get("reasoning") or _given(effort=wanted.get("reasoning_effort")),
            tool_choice={"type": "function", "name": tool} if tool else choice,
        )

    def reply(self, body: Fields) -> Reply:
        if body.get("error"):
            raise ValueError("It failed, though its status is 200.")
        items, usage = body["output"], body.get("usage")
        parts = [part for item in _of_type(items, "message") for part in item["content"]]
        ending = fields_of(body.get("incomplete_details")).get("reason")
        return Reply(
            text=_joined(parts, "output_text"),
            prompt_tokens=_count(usage, "input_tokens"),
            completion_tokens=_count(usage, "output_tokens"),
            cut_off=ending == "max_output_tokens",
            said=items,
            refusal=_joined(parts, "refusal", "refusal") or _only(ending, "content_filter"),
        )


class Messages(Protocol):
    path = "messages"
    headers: ClassVar = {"anthropic-version": "2023-06-01"}
    limit = "max_tokens"
    requires_limit = True

    def body(self, messages: Sequence[Fields], tools: Sequence[Any]) -> Fields:
        system = [x["content"] for x in messages if x["role"] == "system"]
        turns: list[Fields] = []
        for message in messages:
            role = "assistant" if message["role"] == "assistant" else "user"
            if message["role"] == "system" or not (blocks := self._blocks(message)):
                continue
            # The results of calls that were made together must stand in one message.
            if not turns or turns[-1]["role"] != role:
                turns.append({"role": role, "content": []})
            turns[-1]["content"] += blocks
        return _given(system="\n\n".join(system), messages=turns, tools=tools)

    def tools(self, functions: Sequence[Fields]) -> list[Fields]:
        return [
            _given(name=x["name"], description=x["description"], input_schema=x["parameters"])
            for x in (tool["function"] for tool in functions)
        ]

    def as_common(self, own: Fields) -> Fields:
        choice = fields_of(own.get("tool_choice"))
        mode = {"auto": "auto", "none": "none", "any": "required"}.get(as_text(choice.get("type")))
        shape = fields_of(own.get("output_config")).get("format") or own.get("output_format")
        return _given(
            **_picked(own, "temperature", "top_p"),
            stop=own.get("stop_sequences"),
            response_format=_response_format(shape),
            tool_choice=_forcing(choice) or mode,
        )

    def _blocks(self, message: Fields) -> list[Fields]:
        text = message["content"]
        if message["role"] == "tool":
            id = message["tool_call_id"]
            return [_given(type="tool_result", tool_use_id=id, content=text)]
        calls = [
            {
                "type": "tool_use",
                "id": call["id"],
                "name": call["function"]["name"],
                "input": fields_of(call["function"]["arguments"]),
            }
            for call in message.get("tool_calls", ())
        ]
        return [{"type": "text", "text": text}, *calls] if text.strip() else calls

    def options(self, wanted: Fields) -> Fields:
        """It has no JSON mode, and its temperatures end at 1."""
        stop, choice, heat = (wanted.get(x) for x in ("stop", "tool_choice", "temperature"))
        tool = _forced_tool(choice)
        mode = {"auto": "auto", "none": "none", "required": "any"}.get(as_text(choice))
        return _given(
            **_picked(wanted, "top_p", "top_k", "thinking"),
            temperature=min(heat, 1) if isinstance(heat, int | float) else None,
            stop_sequences=[stop] if isinstance(stop, str) else stop,
            tool_choice=_given(type="tool" if tool else mode, name=tool),
        )

    def reply(self, body: Fields) -> Reply:
        blocks, usage, ending = body["content"], body.get("usage"), body.get("stop_reason")
        cached = ("cache_creation_input_tokens", "cache_read_input_tokens")
        return Reply(
            text=_joined(blocks, "text"),
            prompt_tokens=_count(usage, "input_tokens", *cached),
            completion_tokens=_count(usage, "output_tokens"),
            cut_off=ending in ("max_tokens", "model_context_window_exceeded"),
            said=[{"role": "assistant", "content": blocks}],
            refusal=_only(ending, "refusal"),
        )


# In the order in which a provider is tried.
PROTOCOLS = (ChatCompletions(), Responses(), Messages())
BY_NAME = dict(zip(("chat", "responses", "messages"), PROTOCOLS, strict=True))


def _given(**fields: Any) -> Fields:
    """Providers refuse a null or an empty list where they accept its absence."""
    return {name: x for name, x in fields.items() if x not in (None, "", (), [], {})}


def _picked(fields: Fields, *names: str) -> Fields:
    return {name: fields.get(name) for name in names}


def _forced_tool(choice: object) -> str | None:
    return fields_of(fields_of(choice).get("function")).get("name")


def _forcing(choice: object) -> Fields | None:
    name = fields_of(choice).get("name")
    return {"type": "function", "function": {"name": name}} if name else None


def _only_text(value: object) -> str | None:
    return value if isinstance(value, str) else None


def _response_format(shape: object) -> Fields:
    """From the flat form that Responses and Messages have."""
    fields = dict(fields_of(shape))
    kind = fields.pop("type", None)
    return _given(type=kind, json_schema=fields and {"name": "reply"} | fields)


def _of_type(parts: Sequence[Fields], type: str) -> list[Fields]:
    return [part for part in parts if part.get("type") == type]


def _joined(parts: Sequence[Fields], type: str, name: str = "text") -> str:
    return "".join(part.get(name, "") for part in _of_type(parts, type))


def _count(usage: Fields | None, *names: str) -> int:
    return sum(int((usage or {}).get(name) or 0) for name in names)


def _only(ending: object, reason: str) -> str:
    return reason if ending == reason else ""
