"""OpenAI's Chat Completions."""

import json
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from app.core.knowledge.prompt import with_block
from app.core.record.gateway_usage import WRONG_ROUTE
from app.core.traces.requests import options_in
from app.entry.gateway.protocols.base import (
    Completion,
    Fields,
    ParsedRequest,
    Protocol,
    framed,
    objects_in,
    split_prompt,
    with_notes,
)
from app.kit.inputs import fields_of, first_of
from app.kit.text import as_text


@dataclass
class _ToolCall:
    index: object
    id: object
    name: str = ""
    arguments: list[str] = field(default_factory=list)

    def goes_on_in(self, part: Fields, name: str) -> bool:
        """Some servers give every call the index 0, or none, and some no id either."""
        if part.get("index") != self.index or (part.get("id") or self.id) != self.id:
            return False
        if part.get("id") or not (name and self.name):
            return True
        with suppress(ValueError):
            json.loads("".join(self.arguments))
            # Its arguments are whole, so a name begins another call, if arguments come with it.
            return name == self.name and not fields_of(part.get("function")).get("arguments")
        return name == self.name


@dataclass
class _Choice:
    text: list[str] = field(default_factory=list)
    calls: list[_ToolCall] = field(default_factory=list)

    def add_call(self, part: Fields) -> None:
        function = fields_of(part.get("function"))
        name = as_text(function.get("name"))
        # Without an id, only the latest call of that index can be meant.
        alike = [x for x in self.calls if x.index == part.get("index")]
        known = (x for x in (alike if part.get("id") else alike[-1:]) if x.goes_on_in(part, name))
        if (call := next(known, None)) is None:
            self.calls.append(call := _ToolCall(part.get("index"), part.get("id")))
        call.name = call.name or name
        call.arguments.append(as_text(function.get("arguments")))

    @property
    def message(self) -> Fields:
        calls = [
            {"function": {"name": x.name, "arguments": "".join(x.arguments)}} for x in self.calls
        ]
        return {"role": "assistant", "content": "".join(self.text), "tool_calls": calls}


def _as_function(call: Fields) -> Fields:
    """A custom tool takes free text."""
    if not (custom := fields_of(call.get("custom"))):
        return call
    return call | {"function": {"name": custom.get("name"), "arguments": custom.get("input")}}


class ChatCompletion(Completion):
    def __init__(self) -> None:
        super().__init__()
        self._by_index: dict[int, _Choice] = defaultdict(_Choice, {0: _Choice()})
        self._unfinished: set[int] = set()

    def read_event(self, data: str) -> None:
        if data.strip() == "[DONE]":
            self.is_done = self.is_finished = True
        else:
            super().read_event(data)

    def is_whole(self, request: Fields) -> bool:
        """One choice may finish before the next begins, and some servers finish each tool call."""
        choices = self._by_index.values()
        has_all = str(len(choices)) == str(request.get("n") or 1)
        return self.is_done or (self.is_finished and has_all and not any(x.calls for x in choices))

    def _take_event(self, event: Fields) -> None:
        self._take_whole(event)
        for choice in event["choices"]:
            index = int(choice.get("index") or 0)
            if choice.get("finish_reason"):
                self._unfinished.discard(index)
                self.is_finished |= not self._unfinished
            else:
                self._unfinished.add(index)

    def _take_whole(self, reply: Fields) -> None:
        super()._take_whole(reply)
        for given in reply["choices"]:
            said = given.get("delta") or given.get("message") or {}
            choice = self._by_index[int(given.get("index") or 0)]
            self._written(first_of(said, "reasoning_content", "reasoning"))
            choice.text.append(self._text_in(said.get("content") or said.get("refusal")))
            old_style = [{"function": said["function_call"]}] if said.get("function_call") else []
            for part in map(_as_function, said.get("tool_calls") or old_style):
                choice.add_call(part)
                self._written(fields_of(part.get("function")).get("arguments"))

    def _text_in(self, content: Any) -> str:
        """Mistral's content is a list of parts, of which some are its thinking."""
        if not (parts := objects_in(content)):
            return self._written(content)
        for part in parts:
            self._written(part.get("thinking"))
        texts = (x.get("text") for x in parts if x.get("type") in ("text", None))
        return "".join(map(self._written, texts))

    def _choices(self) -> list[list[Fields]]:
        return [[self._by_index[index].message] for index in sorted(self._by_index)]


class Chat(Protocol):
    name = "chat"
    completion = ChatCompletion

    def parse(self, request: Fields) -> ParsedRequest | None:
        if not (messages := objects_in(request.get("messages"))):
            return None
        return ParsedRequest(
            *split_prompt(messages),
            first_of(request, "tools", "functions"),
            as_text(first_of(request, "user", "safety_identifier")) or None,
            options_in(request),
        )

    def fault_in(self, request: Fields) -> str | None:
        return WRONG_ROUTE if request.get("input") and not request.get("messages") else None

    def opening_position(self, parsed: ParsedRequest, inject_at: str) -> int | None:
        asked = (at for at, x in enumerate(parsed.messages) if x.get("role") == "user")
        return max(asked, default=None) if inject_at == "last_message" else None

    def with_additions(self, request: Fields, texts: Mapping[int | None, str]) -> Fields:
        prompt, rest = split_prompt(with_notes(request["messages"], texts))
        return request | {"messages": with_block(prompt, texts.get(None, ""), "system") + rest}

    def saying(self, text: str, in_place_of: Completion) -> Fields:
        message = {"role": "assistant", "content": text}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        return in_place_of.envelope | {"object": "chat.completion", "choices": [choice]}

    def as_stream(self, said: Fields) -> bytes:
        chunk = said | {"object": "chat.completion.chunk"}
        text = {"index": 0, "delta": said["choices"][0]["message"], "finish_reason": None}
        end = {"index": 0, "delta": {}, "finish_reason": "stop"}
        events = chunk | {"choices": [text], "usage": None}, chunk | {"choices": [end]}
        return framed(*events) + b"data: [DONE]\n\n"
