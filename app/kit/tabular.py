"""Reads rows from JSONL, or from CSV as spreadsheets save it."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, islice
from typing import IO, Any

from app.kit.errors import Invalid
from app.kit.inputs import clean
from app.kit.text import fold, storable

MAX_LINE_CHARS = 16_000_000
HEADER_SEARCH_LINES = 20
_FORMULA = re.compile(r"^'*[=+\-@\t\r]")

csv.field_size_limit(MAX_LINE_CHARS)


@dataclass(frozen=True)
class Row:
    line: int
    values: dict[str, Any] = field(default_factory=dict)
    error: str | None = None


def to_cell(text: str) -> str:
    """The value as a cell. An apostrophe keeps a spreadsheet from running it as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def _from_cell(cell: str) -> str:
    return storable(cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell)


@lru_cache(maxsize=1000)
def _key(name: str) -> str:
    return re.sub(r"[\W_]+", "", re.sub(r"\(.*\)", "", fold(name)))


class Table:
    """The rows of a CSV or JSONL file. `columns` gives each field's other names; a header has `required`."""

    def __init__(
        self,
        stream: IO[bytes],
        columns: Mapping[str, str],
        required: Collection[str],
        encoding: str = "utf-8-sig",
    ) -> None:
        try:
            self._text = io.TextIOWrapper(stream, encoding=encoding, newline="")
        except (LookupError, ValueError):
            raise Invalid(
                "There is no such encoding.", "Try gb18030, cp1252 or utf-16.", field="encoding"
            ) from None
        self._names = {
            _key(name): field
            for field, others in columns.items()
            for name in (field, *others.split())
        }
        self._required = required
        self.ignored_columns: set[str] = set()

    def _lines(self) -> Iterator[str]:
        try:
            while line := self._text.readline(MAX_LINE_CHARS):
                if len(line) == MAX_LINE_CHARS:
                    raise Invalid(
                        "A line is over 16 MB.", "Put each row on its own line.", field="file"
                    )
                yield line
        except UnicodeError:
            raise Invalid(
                f"The file is not text in {self._text.encoding.removesuffix('-sig')}.",
                'Save it as "CSV UTF-8", or name its encoding: gb18030 for Excel in Chinese.',
                field="encoding",
            ) from None

    def __iter__(self) -> Iterator[Row]:
        lines = self._lines()
        start = list(islice(lines, HEADER_SEARCH_LINES))
        first = next((line.strip() for line in start if line.strip()), "")
        if first.startswith("```"):
            raise Invalid(
                "The rows stand in a Markdown fence.", "Remove the ``` lines.", field="file"
            )
        if first.startswith("["):
            raise Invalid(
                "The file is one JSON list.", "Put one object on each line (JSONL).", field="file"
            )
        return (
            self._json_rows(chain(start, lines))
            if first.startswith("{")
            else self._csv_rows(start, lines)
        )

    def _named(self, pairs: Iterable[tuple[str, Any]], line: int) -> Row:
        values: dict[str, Any] = {}
        for name, value in pairs:
            if (known := self._names.get(_key(name))) is None:
                self.ignored_columns |= (
                    {name[:50] or "(unnamed)"}
                    if value and len(self.ignored_columns) < 50
                    else set()
                )
            elif values.setdefault(known, value) != value:
                return Row(line, error=f"It has two different values for {known}.")
        return Row(line, values)

    def _json_rows(self, lines: Iterable[str]) -> Iterator[Row]:
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                yield self._named(clean(json.loads(line, strict=False)).items(), number)
            except (ValueError, AttributeError, RecursionError):
                yield Row(
                    number,
                    error="It is not one whole JSON object. Each row needs a line of its own.",
                )

    def _header(self, start: list[str]) -> tuple[int, str, list[str]]:
        for position, line in enumerate(start):
            for delimiter in ",;\t|":
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                if set(self._required) <= {self._names.get(_key(cell)) for cell in cells}:
                    return position, delimiter, cells
        raise Invalid(
            "No header row was found.",
            f"Start with a row that names the columns, among them {' and '.join(self._required)}.",
            field="file",
        )

    def _csv_rows(self, start: list[str], rest: Iterator[str]) -> Iterator[Row]:
        position, delimiter, header = self._header(start)
        reader = csv.reader(
            chain(start[position + 1 :], rest),
            delimiter=delimiter,
            skipinitialspace=True,
            strict=True,
        )
        while True:
            line = position + 2 + reader.line_num
            try:
                if (cells := next(reader, None)) is None:
                    return
            except csv.Error:
                yield Row(
                    line,
                    error=f"A quotation mark is unmatched, up to line {position + 1 + reader.line_num}.",
                )
                continue
            if any(cell.strip() for cell in cells[len(header) :]):
                yield Row(
                    line,
                    error=f"It has more cells than the header. Put quotes around text with {delimiter!r}.",
                )
            elif any(map(str.strip, cells)) and cells != header:
                yield self._named(zip(header, map(_from_cell, cells), strict=False), line)
