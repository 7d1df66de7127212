"""Finds the answer among a model's thoughts, prose and code fences."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from app.adapters.llm.errors import LlmError
from app.kit.inputs import clean
from app.kit.messages import say

_OBJECT_START = re.compile(r'\{\s*"')
_DECODER = json.JSONDecoder(strict=False)
_TRAILING_COMMA = re.compile(r",\s*(?=[}\]])")
MAX_TRAILING_COMMAS = 50
MAX_STARTS = 50_000


class UnreadableReply(Exception):
    pass


# The ways in which asking a model can fail.
FAILURES = (LlmError, UnreadableReply)


def without_thoughts(text: str) -> str:
    """The reply without its reasoning, whose opening tag some chat templates leave out."""
    tag = next((x for x in ("thought", "thinking") if text.lstrip().startswith(f"<{x}>")), "think")
    opened = text.lstrip().startswith(f"<{tag}>")
    before, closed, after = text.partition(f"</{tag}>")
    if closed and (opened or (f"<{tag}>" not in before and not before.lstrip().startswith("{"))):
        return after.strip()
    return "" if opened else text.strip()


def _decode_at(text: str, start: int) -> tuple[Any, int]:
    """The JSON value that begins there, and where it ends. A comma before a bracket is let pass."""
    for _ in range(MAX_TRAILING_COMMAS):
        try:
            return _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            comma = text.rfind(",", start, error.pos + 1)
            trailing = _TRAILING_COMMA.match(text, comma) if comma >= 0 else None
            if not trailing or trailing.end() < error.pos:
                raise
            text = f"{text[:comma]} {text[comma + 1 :]}"
    return _DECODER.raw_decode(text, start)


def json_objects(text: str, *, nested: bool = False) -> Iterator[dict[str, Any]]:
    """Each whole JSON object. A cut-off one is not repaired: half an answer is no answer."""
    covered = 0
    for start in islice(_OBJECT_START.finditer(text), MAX_STARTS):
        if nested or start.start() >= covered:
            with suppress(ValueError, RecursionError):
                found, covered = _decode_at(text, start.start())
                yield clean(found)


def object_with(key: str, text: str, *, quoted: str = "") -> dict[str, Any]:
    """The last object with that key, but for any that the model only repeats from `quoted`."""
    planted = list(json_objects(quoted, nested=True))
    found = [
        item for item in json_objects(without_thoughts(text)) if key in item and item not in planted
    ]
    if not found:
        raise UnreadableReply(
            say('The model\'s reply holds no whole JSON object with "{key}".', key=key)
        )
    return found[-1]
