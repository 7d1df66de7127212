"""A lesson's check: a pattern that finds its mistake in a tool call, with no model asked."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Annotated, Any

import re2
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from app.core.knowledge.models import Item
from app.core.knowledge.tool_names import Tools
from app.kit.inputs import Name
from app.kit.messages import say
from app.kit.text import storable

MAX_PATTERN_CHARS = 1000
_OPTIONS = re2.Options()
_OPTIONS.case_sensitive, _OPTIONS.log_errors, _OPTIONS.never_capture = False, False, True
# RE2 takes linear time whatever the pattern is. This bounds the factor.
_OPTIONS.max_mem = 2**20
# To a shell, a line that ends in a backslash goes on in the next.
_CONTINUED = re.compile(r" ?\\\r?\n[ \t]*")


@lru_cache(maxsize=5000)
def _compiled(pattern: str) -> Any:
    return re2.compile(pattern.encode(), _OPTIONS)


def _usable(pattern: str) -> str:
    try:
        _compiled(pattern)
    except re2.error as error:
        why = error.args[0].decode(errors="replace")
        raise ValueError(
            say("It is no regular expression that RE2 can read: {why}", why=why)
        ) from None
    return pattern


class Check(BaseModel):
    # With a mistyped `pattern` left out, it would forbid the whole tool.
    model_config = ConfigDict(extra="forbid")

    tool: Name
    pattern: Annotated[str, Field(max_length=MAX_PATTERN_CHARS), AfterValidator(_usable)] = Field(
        "",
        description="RE2, in any letter case. It is looked for in each text of the call's "
        "arguments. Without one, every call of the tool is the mistake.",
    )


def _texts_in(value: object) -> Iterator[str]:
    waiting = [value]
    while waiting:
        match item := waiting.pop():
            case str():
                yield item
            case dict():
                waiting += item.values()
            case list():
                waiting += item
                # A command may come as its words.
                if len(item) > 1 and all(isinstance(word, str) for word in item):
                    yield " ".join(item)


def texts_of(arguments: str | None) -> list[bytes]:
    """The text values, without JSON's escapes. Arguments that are no JSON are one text."""
    try:
        texts = list(_texts_in(json.loads(arguments or "")))
    except (ValueError, RecursionError):
        texts = [arguments or ""]
    return [storable(_CONTINUED.sub(" ", text)).encode() for text in texts or [""]]


def of_tool(items: Sequence[Item], tool: str) -> list[Item]:
    """Those that have a check for this tool."""
    called = Tools([tool])
    return [item for item in items if item.check and called.has(item.check["tool"])]


def finds(pattern: str, texts: Sequence[bytes]) -> bool:
    return any(map(_compiled(pattern).search, texts))


def broken_by(items: Sequence[Item], tool: str, arguments: str | None) -> list[Item]:
    """Those whose check finds its mistake in this call."""
    texts = texts_of(arguments) if (items := of_tool(items, tool)) else []
    return [item for item in items if item.check and finds(item.check["pattern"], texts)]
