"""Reads the model's reply as it passes by, whole or as a stream. It never raises."""

import json
import re
from contextlib import suppress
from typing import Any

from app.kit.inputs import clean, fields_of
from app.kit.text import as_text, estimate_tokens, storable

_LINE_END = re.compile(rb"\r\n|\r|\n")
_MALFORMED = (ValueError, TypeError, AttributeError, LookupError, OverflowError, RecursionError)


class Completion:
    def __init__(self) -> None:
        self.id = ""
        # Whether the model has said that it is done.
        self.is_finished = False
        # Whether the stream has said that nothing more will come.
        self.is_done = False
        self.has_error = False
        self._text: list[str] = []
        self._other_tokens = 0
        self._calls: dict[tuple[object, object], dict[str, str]] = {}
        self._tokens = 0
        self._rest = b""

    def read_whole(self, body: bytes) -> None:
        self._read(body)
        self.is_finished = True

    def read_stream(self, chunk: bytes) -> None:
        *lines, self._rest = _LINE_END.split(self._rest + chunk)
        for line in lines:
            if line.startswith(b"data:"):
                self.is_done |= line[5:].strip() == b"[DONE]"
                self.is_finished |= self.is_done
                self._read(line[5:])

    def _read(self, data: bytes) -> None:
        with suppress(*_MALFORMED):
            event = json.loads(data)
            self.id = self.id or storable(as_text(event.get("id")))[:200]
            self.has_error |= bool(event.get("error"))
            if usage := fields_of(event.get("usage")):
                parts = (usage.get("prompt_tokens") or 0) + (usage.get("completion_tokens") or 0)
                self._tokens = max(self._tokens, int(usage.get("total_tokens") or parts))
            for choice in event["choices"]:
                said = choice.get("delta") or choice.get("message") or {}
                thought = as_text(said.get("reasoning_content") or said.get("reasoning"))
                self._other_tokens += estimate_tokens(thought) if thought else 0
                if choice.get("index"):
                    self._other_tokens += estimate_tokens(as_text(said.get("content")))
                else:
                    self.is_finished |= bool(choice.get("finish_reason"))
                    self._add(said)

    def _add(self, said: dict[str, Any]) -> None:
        self._text.append(as_text(said.get("content") or said.get("refusal")))
        old_style = [{"function": said["function_call"]}] if said.get("function_call") else []
        for part in said.get("tool_calls") or old_style:
            # Some servers give every call the index 0, or none, so a new id is a new call too.
            at, id = part.get("index"), part.get("id")
            known = [key for key in self._calls if key[0] == at and id in (None, "", key[1])]
            call = self._calls.setdefault(
                known[-1] if known else (at, id), {"name": "", "arguments": ""}
            )
            function = fields_of(part.get("function"))
            call["name"] = call["name"] or as_text(function.get("name"))
            call["arguments"] += as_text(function.get("arguments"))

    @property
    def message(self) -> dict[str, Any]:
        calls = [{"function": call} for call in self._calls.values()]
        return dict(
            clean({"role": "assistant", "content": "".join(self._text), "tool_calls": calls})
        )

    def tokens(self, prompt_tokens: int) -> int:
        """As the model counts them or, if it doesn't, by our estimate."""
        said = "".join([*self._text, *(call["arguments"] for call in self._calls.values())])
        return self._tokens or prompt_tokens + estimate_tokens(storable(said)) + self._other_tokens
