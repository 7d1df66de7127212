"""Finds the answer among a model's thoughts, prose and code fences."""

import json
import re
from collections.abc import Iterator
from typing import Any

from app.inputs import clean

_OBJECT_START = re.compile(r'\{\s*"')
_DECODER = json.JSONDecoder(strict=False)
MAX_STARTS = 500


class UnreadableReply(Exception):
    pass


def without_thoughts(text: str) -> str:
    """Some chat templates open the thought themselves, so the reply holds only its end."""
    opened = text.lstrip().startswith("<think>")
    before, closed, after = text.partition("</think>")
    if closed and (opened or ("<think>" not in before and not before.lstrip().startswith("{"))):
        return after.strip()
    return "" if opened else text.strip()


def json_objects(text: str) -> Iterator[dict[str, Any]]:
    """Each whole, outermost JSON object. Nothing is repaired: half an answer is no answer."""
    position = 0
    for _ in range(MAX_STARTS):
        if not (start := _OBJECT_START.search(text, position)):
            return
        try:
            found, position = _DECODER.raw_decode(text, start.start())
            yield clean(found)
        except (ValueError, RecursionError):
            position = max(position, start.end())


def object_with(key: str, text: str) -> dict[str, Any]:
    """The last object with that key: models that show an example give their own answer after it."""
    found = [item for item in json_objects(without_thoughts(text)) if key in item]
    if not found:
        raise UnreadableReply(f'The model\'s reply holds no whole JSON object with "{key}".')
    return found[-1]
