"""Searches a long text piece by piece, since no other thread runs during one search."""

import re
from collections.abc import Callable, Iterator

from app.kit.priority import yielding

WINDOW_CHARS = 20_000
# A pattern must know a match by this many characters, however long the match then runs.
OVERLAP_CHARS = 1000


def finditer(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    if len(text) <= WINDOW_CHARS:
        yield from pattern.finditer(text)
        return
    position = 0
    for end in yielding(range(WINDOW_CHARS, len(text) + WINDOW_CHARS, WINDOW_CHARS)):
        while (seen := pattern.search(text, position, end + OVERLAP_CHARS)) and seen.start() < end:
            whole = pattern.match(text, seen.start())
            position = whole.end() if whole else seen.start() + 1
            if whole:
                yield whole
        position = max(position, end)


def search(pattern: re.Pattern[str], text: str) -> re.Match[str] | None:
    return next(finditer(pattern, text), None)


def sub(pattern: re.Pattern[str], replacement: Callable[[re.Match[str]], str], text: str) -> str:
    parts, position = [], 0
    for match in finditer(pattern, text):
        parts += [text[position : match.start()], replacement(match)]
        position = match.end()
    return "".join([*parts, text[position:]])


def translate(text: str, table: dict[int, int]) -> str:
    """The table must leave ASCII as it is."""
    if text.isascii():
        return text
    starts = yielding(range(0, len(text), WINDOW_CHARS))
    return "".join(text[start : start + WINDOW_CHARS].translate(table) for start in starts)
