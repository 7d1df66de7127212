"""Looks at a request's messages as a whole, without reading them: there may be thousands."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import dropwhile, filterfalse, pairwise, takewhile
from typing import Any

from app.core.traces.messages import holds_result
from app.entry.gateway.protocols.base import Fields

# A client may change these from call to call, and has still sent the same conversation.
_INCIDENTAL = frozenset(
    {
        *("cache_control", "prompt_cache_breakpoint", "type", "status", "annotations"),
        *("call_id", "tool_call_id", "tool_use_id", "reasoning_content", "reasoning"),
    }
)
_THOUGHTS = ("thinking", "redacted_thinking", "reasoning")
# A call's predecessor had all the messages before the last reply, or before the one before that.
REPLIES_BACK = 2


def _collect(value: Any, texts: list[str]) -> None:
    if isinstance(value, str):
        texts += [value] if value else []
    elif isinstance(value, dict):
        if value.get("type") not in _THOUGHTS:
            for name in sorted(value.keys() - _INCIDENTAL):
                # A tool's arguments may have any names.
                is_data = name == "input" and isinstance(value[name], dict)
                _collect(json.dumps(value[name], sort_keys=True) if is_data else value[name], texts)
    elif isinstance(value, list):
        for item in value:
            _collect(item, texts)
    elif value is not None:
        texts.append(str(value))


def _content(message: Fields) -> bytes:
    """The same whether its text is a string or a list of one part."""
    texts: list[str] = []
    _collect(message, texts)
    return "\0".join([*texts, "\1"]).encode(errors="surrogatepass")


def digest_of(messages: Sequence[Fields]) -> str:
    return hashlib.sha256(b"".join(map(_content, messages))).hexdigest()[:16]


def _is_the_models(message: Fields) -> bool:
    if "role" in message:
        return bool(message["role"] == "assistant")
    return not str(message.get("type")).endswith(("_output", "_response"))


def _has_users_words(message: Fields) -> bool:
    if message.get("role") != "user":
        return False
    parts = message["content"] if holds_result(message) else [{"type": "text"}]
    return any(isinstance(part, dict) and part.get("type") == "text" for part in parts)


@dataclass(frozen=True)
class History:
    messages: Sequence[Fields]
    # Where each of the model's replies begins.
    replies: Sequence[int]
    # Where the request ends, but for words that the app has put into the model's mouth.
    end: int
    # By their number, a digest of the messages up to there: for `end` and the latest `replies`.
    digests: dict[int, str]
    # Likewise, how many bytes of text those have. It has the number of all messages too.
    sizes: dict[int, int]

    @classmethod
    def of(cls, messages: Sequence[Fields]) -> "History":
        sides = [False, *map(_is_the_models, messages)]
        replies = [at for at, pair in enumerate(pairwise(sides)) if pair == (False, True)]
        end = replies[-1] if sides[-1] else len(messages)
        hasher, digests, sizes, size = hashlib.sha256(), {}, {}, 0
        for start, stop in pairwise([0, *replies[-REPLIES_BACK - 1 :], len(messages)]):
            hasher.update(content := b"".join(map(_content, messages[start:stop])))
            digests[stop], sizes[stop] = hasher.hexdigest()[:32], (size := size + len(content))
        return cls(messages, replies, end, digests, sizes)

    @property
    def size(self) -> int:
        return self.sizes[len(self.messages)]

    @property
    def last_reply(self) -> int | None:
        """Where it begins. A prefill is none."""
        return next((at for at in reversed(self.replies) if at < self.end), None)

    def size_from(self, start: int) -> int:
        return self.size - self.sizes.get(start, 0)

    @cached_property
    def from_app(self) -> list[int]:
        """The positions of the messages that are not the model's."""
        return [at for at, message in enumerate(self.messages) if not _is_the_models(message)]

    def digest_from_app(self, start: int, end: int, earlier: str = "") -> str:
        """Of those alone. It goes on from the digest of `earlier` ones, which a provider may keep."""
        for message in filterfalse(_is_the_models, self.messages[start:end]):
            earlier = hashlib.sha256(earlier.encode() + _content(message)).hexdigest()[:32]
        return earlier

    def reply_at(self, start: int) -> list[Fields]:
        return list(takewhile(_is_the_models, self.messages[start:]))

    def last_turns(self, turns: int, *, with_all_rounds: bool) -> list[Fields]:
        """At least so many. Of their tool rounds, which may be hundreds, only the latest may do."""
        kept: list[Fields] = []
        for start, end in reversed(list(pairwise([0, *self.replies, len(self.messages)]))):
            messages = self.messages[start:end]
            if with_all_rounds or end >= self.end or any(map(_has_users_words, messages)):
                kept[:0] = messages
            # Only this is sure to begin a turn: behind a result, an app may write as the user.
            first = next(dropwhile(_is_the_models, messages), {})
            turns -= first.get("role") == "user" and not holds_result(first)
            if not turns:
                break
        return kept
