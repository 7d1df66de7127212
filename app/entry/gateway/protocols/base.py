"""What the relay needs of a protocol. As they stand, these only pass a call on and count it."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

from app.kit.inputs import clean, fields_of
from app.kit.text import as_text, estimate_tokens, storable

Fields = dict[str, Any]

MAX_ID_CHARS = 200
_ENCODED = ("data", "file_data", "encrypted_content", "signature")
_MALFORMED = (ValueError, TypeError, AttributeError, LookupError, OverflowError, RecursionError)


def as_id(value: object) -> str | None:
    return storable(as_text(value or None))[:MAX_ID_CHARS] or None


def objects_in(value: object) -> list[Fields]:
    """Empty unless it is a list of nothing but objects."""
    is_fit = isinstance(value, list) and all(isinstance(item, dict) for item in value)
    return value if isinstance(value, list) and is_fit else []


def estimated_tokens(value: object) -> int:
    """Of all the text in it. Encoded pictures and files are left out."""
    texts, waiting = [], [value]
    while waiting:
        match item := waiting.pop():
            case dict():
                waiting += [*item, *(x for name, x in item.items() if name not in _ENCODED)]
            case list():
                waiting += item
            case _ if not str(item).startswith("data:"):
                texts.append(str(item))
    return estimate_tokens(storable(" ".join(texts)))


@dataclass(frozen=True)
class Asked:
    """What a request says, whichever protocol it came in."""

    # In the protocol's own form, with the system prompt first.
    messages: Sequence[Fields]
    tools: Any = None
    user: str | None = None
    # The provider keeps the history, so the caller's next request may not repeat it.
    is_kept: bool = False
    # The provider's id for the reply before, or for the conversation.
    earlier_reply: str | None = None
    conversation: str | None = None
    # False where the provider keeps the system prompt too, and would refuse another.
    takes_block: bool = True
    # Those that a replay needs, as Chat Completions has them.
    options: Fields = field(default_factory=dict)


class Completion:
    """The model's reply, read as it passes by. Reading never raises."""

    def __init__(self) -> None:
        self.id: str | None = None
        # Whether the model has said that it is done.
        self.is_finished = False
        # Whether the stream has said that nothing more will come.
        self.is_done = False
        self.has_error = False
        self._usage: dict[str, int] = {}
        # Its reasoning, which is paid for but is no part of the answer.
        self._thoughts: list[str] = []

    def read_whole(self, body: bytes) -> None:
        self.is_finished = True
        with suppress(*_MALFORMED):
            self._take_whole(json.loads(body))

    def read_event(self, data: str) -> None:
        with suppress(*_MALFORMED):
            self._take_event(json.loads(data))

    def _take_whole(self, reply: Fields) -> None:
        self.id = self.id or as_id(reply.get("id"))
        self.has_error |= bool(reply.get("error"))
        for name, count in fields_of(reply.get("usage")).items():
            if isinstance(count, int | float) and 0 < count < 10**12:
                self._usage[name] = max(self._usage.get(name, 0), int(count))

    def _take_event(self, event: Fields) -> None:
        """A stream that is not understood can't be found unfinished."""
        self.is_finished = True

    def _choices(self) -> list[list[Fields]]:
        return [[]]

    @property
    def choices(self) -> list[list[Fields]]:
        """Each one's messages, as a later request would repeat them. There is at least one."""
        with suppress(*_MALFORMED):
            return list(clean(self._choices()))
        return [[]]

    @property
    def names(self) -> list[str]:
        """The ids by which a later request may refer to it."""
        return [self.id] if self.id else []

    def _reported_tokens(self) -> int:
        names = ("prompt_tokens", "completion_tokens", "input_tokens", "output_tokens")
        first, second, third, fourth = (self._usage.get(name, 0) for name in names)
        return max(self._usage.get("total_tokens", 0), first + second, third + fourth)

    def tokens(self, prompt_tokens: Callable[[], int]) -> int:
        """As the model counts them or, if it doesn't, by our estimate."""
        if reported := self._reported_tokens():
            return reported
        return prompt_tokens() + estimated_tokens([self.choices, "".join(self._thoughts)])


class Protocol:
    """Its errors have OpenAI's form."""

    completion: type[Completion] = Completion

    def read(self, request: Fields) -> Asked | None:
        """None for a request that is no conversation."""
        return None

    def with_block(self, request: Fields, block: str, inject_at: str) -> Fields:
        raise NotImplementedError

    def error(self, status: int, message: str) -> Fields:
        is_upstream = status in (HTTPStatus.BAD_GATEWAY, HTTPStatus.GATEWAY_TIMEOUT)
        code = "upstream_failed" if is_upstream else HTTPStatus(status).name.lower()
        return {
            "error": {"message": message, "type": "hindsight_error", "param": None, "code": code}
        }

    def error_event(self, status: int, message: str) -> str:
        """It has no `event:` line, on which Dify's reader would end the answer in silence."""
        return f"data: {json.dumps(self.error(status, message))}\n\n"
