"""Reads the items of a JSON list, or JSON values in a row, without holding the whole file."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

from app.kit.errors import Invalid
from app.kit.messages import say
from app.kit.packing import CHUNK
from app.kit.workbooks import MAX_WHOLE_BYTES, too_large

_DECODER = json.JSONDecoder(strict=False)
_NO_SPACE = re.compile(r"\S")
# A word or an escape that the buffer's end cuts is an error a few characters before that end.
_LONGEST_WORD = 12


class _Buffer:
    def __init__(self, text: IO[str]) -> None:
        self._file, self._text, self._at, self._lines = text, "", 0, 1

    def _extend(self) -> bool:
        """It doubles, so that a long value is not parsed over and over."""
        self._lines += self._text.count("\n", 0, self._at)
        rest, self._at = self._text[self._at :], 0
        if len(rest) >= MAX_WHOLE_BYTES:
            raise too_large()
        self._text = rest + self._file.read(max(CHUNK, len(rest)))
        return len(self._text) > len(rest)

    def peek(self) -> str:
        """The next character that is no space. Empty at the end."""
        while not (found := _NO_SPACE.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._extend():
                return ""
        self._at = found.start()
        return found[0]

    def skips(self, mark: str) -> bool:
        is_next = self.peek() == mark
        self._at += is_next
        return is_next

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                ahead, rest = error.pos - self._at, self._text[error.pos :][:_LONGEST_WORD]
                may_be_cut = len(rest) < _LONGEST_WORD or rest.startswith('"')
                if not (may_be_cut and self._extend()):
                    raise self.damaged(ahead) from None
            except (ValueError, RecursionError):
                raise self.damaged() from None
            else:
                self._at = end
                return value

    def damaged(self, ahead: int = 0) -> Invalid:
        line = self._lines + self._text.count("\n", 0, self._at + ahead)
        return Invalid(
            say("The file is no whole JSON list or object: see its line {line}.", line=line),
            "Mend it, or put one object on each line.",
            field="file",
        )


def values_in(text: IO[str]) -> Iterator[Any]:
    buffer = _Buffer(text)
    while buffer.peek():
        if not buffer.skips("["):
            yield buffer.value()
        elif not buffer.skips("]"):
            yield buffer.value()
            while buffer.skips(","):
                yield buffer.value()
            if not buffer.skips("]"):
                raise buffer.damaged()
