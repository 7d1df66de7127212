"""Tells the steps of an app's workflow apart by their system prompts. No database here.

An example is kept only from a call that is known to be another step. So a prompt that is new,
rewritten or missing gets it.
"""

import re
import zlib
from collections.abc import Iterable
from functools import cached_property
from typing import Protocol

from app.core.knowledge.models import StoredStep
from app.core.knowledge.prompt import without_blocks
from app.kit.text import shorten

MAX_PROMPT_CHARS = 40_000
# Instructions stand before the documents or behind them, so this many lines at each end count.
LINES_AN_END = 60
# A shorter line is markup, which any step may have.
MIN_LINE_BYTES = 8
_LINE_END = re.compile(r"\n|(?<=[.?!]) |(?<=[。？！])")
# Without digits, a line stays the same when its date or its figure changes.
_NO_LETTER = re.compile(r"[\W\d_]+")


class _Message(Protocol):
    @property
    def role(self) -> str: ...
    @property
    def text(self) -> str: ...


class SystemPrompt:
    """It is read only when needed, which for most calls is never."""

    def __init__(self, text: str = "") -> None:
        self.text = text

    @classmethod
    def of(cls, said: Iterable[_Message]) -> "SystemPrompt":
        return cls("\n".join(x.text for x in said if x.role == "system"))

    @cached_property
    def lines(self) -> list[str]:
        """Each sentence is one, since a paragraph may hold both an order and a user's name."""
        text = without_blocks(shorten(self.text, MAX_PROMPT_CHARS))
        return list(dict.fromkeys(filter(None, map(str.strip, _LINE_END.split(text)))))

    @cached_property
    def keys(self) -> frozenset[int]:
        ends = {*self.lines[:LINES_AN_END], *self.lines[-LINES_AN_END:]}
        letters = (_NO_LETTER.sub("", line).casefold().encode() for line in ends)
        return frozenset(zlib.crc32(x) for x in letters if len(x) >= MIN_LINE_BYTES)


NO_PROMPT = SystemPrompt()


def is_bound(step: StoredStep | None) -> bool:
    """Whether any step is known that does not get it."""
    return bool(step and step["others"])


def admits(step: StoredStep | None, prompt: SystemPrompt) -> bool:
    return not is_bound(step) or _has_room(step, prompt.keys)


def _has_room(step: StoredStep | None, keys: Iterable[int]) -> bool:
    own, others = (set(step["own"]), set(step["others"])) if step else (set(), set())
    return not (own - others).isdisjoint(keys) or (others - own).isdisjoint(keys)


def covers(first: StoredStep | None, second: StoredStep | None) -> bool:
    """Whether every step that gets the second gets the first."""
    return not is_bound(first) or (is_bound(second) and overlap(first, second))


def overlap(first: StoredStep | None, second: StoredStep | None) -> bool:
    if not (first and second and is_bound(first) and is_bound(second)):
        return True
    return _has_room(first, second["own"]) or _has_room(second, first["own"])
