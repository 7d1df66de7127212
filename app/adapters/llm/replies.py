"""Finds the typed answer among a model's thoughts, prose and code fences."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, Literal, TypeVar, cast, get_origin

from pydantic import BaseModel, ValidationError

from app.adapters.llm.errors import UnreadableReply
from app.adapters.llm.protocols import Reply
from app.kit.inputs import clean, structured
from app.kit.messages import say
from app.kit.text import as_text

_OBJECT_START = re.compile(r'\{\s*"')
_DECODER = json.JSONDecoder(strict=False)
_TRAILING_COMMA = re.compile(r",\s*(?=[}\]])")
MAX_TRAILING_COMMAS = 50
MAX_STARTS = 50_000


T = TypeVar("T", bound=BaseModel | str)


def read(reply: Reply, reply_type: type[T], quoted: str = "") -> T:
    """A model's first field is the key by which its object is found. Raises UnreadableReply."""
    text = without_thoughts(reply.text)
    if not issubclass(reply_type, BaseModel):
        if not text:
            raise UnreadableReply("The model's reply is empty.")
        return cast(T, text)
    key, first = next(iter(reply_type.model_fields.items()))
    found: dict[str, Any]
    bare = text.removeprefix("```json").strip("`\n ")
    # Weak models leave out the object around their answer, or its last brace. A repair could
    # make a planted object whole, so none is made where one may have been planted.
    if get_origin(first.annotation) is Literal and "{" not in bare:
        found = {key: bare.strip('."')}
    elif quoted or reply.cut_off or not bare.endswith("]"):
        found = object_with(key, text, quoted=quoted)
    elif isinstance(listed := structured(bare), list):
        found = {key: listed}
    else:
        found = object_with(key, bare + "}")
    try:
        return cast(T, reply_type.model_validate(found))
    except ValidationError as error:
        name = next(iter(error.errors()[0]["loc"]), key)
        raise UnreadableReply(say("The model's \"{key}\" can't be understood.", key=name)) from None


def texts_in(message: object) -> str:
    """What a message says, without the escapes that it has as JSON."""
    if isinstance(message, str):
        with suppress(ValueError, RecursionError):
            return "\n".join([message, *_leaves(json.loads(message))])
    return "\n".join(_leaves(message))


def _leaves(value: object) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield as_text(value)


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
    found = [item for item in json_objects(text) if key in item and item not in planted]
    if not found:
        raise UnreadableReply(
            say('The model\'s reply holds no whole JSON object with "{key}".', key=key)
        )
    return found[-1]
