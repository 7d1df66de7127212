"""Reads rows from xlsx, from CSV as spreadsheets save it, from JSONL or from a JSON list."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial, reduce
from itertools import chain, count, islice, repeat
from typing import IO, Any

from app.kit import workbooks
from app.kit.errors import Invalid
from app.kit.inputs import clean
from app.kit.messages import say
from app.kit.text import fold, storable

MAX_LINE_CHARS = 16_000_000
_ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
HEADER_SEARCH_LINES = 20
_JSON_START = re.compile(r'\s*(?:\[\s*(?:\{|$)|\{\s*")')
_FORMULA = re.compile(r"^'*[=+\-@\t\r]")

csv.field_size_limit(MAX_LINE_CHARS)


@dataclass(frozen=True)
class Row:
    # As a spreadsheet numbers it; in JSON, its line or its place in the list.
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
    return re.sub(r"[\W_]+", "", re.sub(r"(?m)^([^(\n]*+)\(.*\)", r"\1", fold(name)))


def _noting(lines: Iterable[str], taken: list[str]) -> Iterator[str]:
    for line in lines:
        taken.append(line)
        yield line


def _no_header(headers: Iterable[Iterable[str]]) -> Invalid:
    each = (reduce(lambda a, b: say("{a} and {b}", a=a, b=b), map(say, x)) for x in headers)
    columns = reduce(lambda a, b: say("{a}, or {b}", a=a, b=b), each)
    remedy = say("Start with a row that names the columns, among them {columns}.", columns=columns)
    return Invalid("No header row was found.", remedy, field="file")


class Table:
    """The rows of a file. `columns` gives each field's other names; a header has `required`,
    or all of one of the `alternatives`.
    """

    def __init__(
        self,
        stream: IO[bytes],
        columns: Mapping[str, str],
        required: Collection[str],
        encoding: str = "utf-8-sig",
        alternatives: Collection[Collection[str]] = (),
    ) -> None:
        self._headers = (required, *alternatives)
        self._stream, self._encoding = stream, encoding
        self._names = {
            _key(name): field
            for field, others in columns.items()
            for name in (field, *others.split())
        }
        self.ignored_columns: set[str] = set()
        self.ignored_sheets: list[str] = []

    def __iter__(self) -> Iterator[Row]:
        """A file that can't be read to its end is refused before its first row is given."""
        opening = self._stream.read(4)
        self._stream.seek(0)
        if opening == _ZIP:
            return self._workbook_rows()
        if opening == _OLD_EXCEL:
            raise Invalid(
                "The file is in Excel's old format, or has a password.",
                "Save it again as .xlsx or CSV.",
                field="file",
            )
        text = self._checked_text()
        start = list(islice(text, HEADER_SEARCH_LINES))
        first = next((line.strip() for line in start if line.strip()), "")
        if first.startswith("```"):
            raise Invalid(
                "The rows stand in a Markdown fence.", "Remove the ``` lines.", field="file"
            )
        if re.match(r"\[\s*(?:[{\]]|$)", first):
            return self._listed_rows("".join(start) + text.read(workbooks.MAX_WHOLE_BYTES))
        return (
            self._json_rows(chain(start, text))
            if first.startswith("{")
            else self._csv_rows(start, text)
        )

    def _checked_text(self) -> IO[str]:
        try:
            text = io.TextIOWrapper(self._stream, self._encoding, "surrogateescape", newline="")
        except (LookupError, ValueError):
            raise Invalid(
                "There is no such encoding.", "Try gb18030, cp1252 or utf-16.", field="encoding"
            ) from None
        number = 1
        try:
            while line := text.readline(MAX_LINE_CHARS):
                if len(line) == MAX_LINE_CHARS:
                    raise Invalid(
                        "A line is over 16 MB.", "Put each row on its own line.", field="file"
                    )
                line.encode()
                number += 1
        except UnicodeError:
            encoding = text.encoding.removesuffix("-sig")
            raise Invalid(
                say(
                    "The file is not text in {encoding}: see its line {line}. Nothing was imported.",
                    encoding=encoding,
                    line=number,
                ),
                'Save it as "CSV UTF-8", or name its encoding: gb18030 for Excel in Chinese.',
                field="encoding",
            ) from None
        text.seek(0)
        return text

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
                return Row(line, error=say("It has two different values for {field}.", field=known))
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
                    error=say("It is not one whole JSON object. Each row needs a line of its own."),
                )

    def _listed_rows(self, text: str) -> Iterator[Row]:
        if len(text) >= workbooks.MAX_WHOLE_BYTES:
            raise workbooks.too_large()
        try:
            items = clean(json.loads(text, strict=False))
        except (ValueError, RecursionError):
            raise Invalid(
                "The file is no whole JSON list.",
                "Mend it, or put one object on each line.",
                field="file",
            ) from None
        for number, item in enumerate(items, 1):
            is_object = isinstance(item, dict)
            yield (
                self._named(item.items(), number)
                if is_object
                else Row(number, error=say("It is no JSON object."))
            )

    def _is_header(self, cells: Sequence[str]) -> bool:
        named = {self._names.get(_key(cell)) for cell in cells}
        return any(set(header) <= named for header in self._headers)

    def _under(self, header: list[str], cells: list[str], number: int) -> Iterator[Row]:
        if any(map(str.strip, cells)) and cells != header:
            names = chain(header, repeat(""))
            yield self._named(zip(names, map(_from_cell, cells), strict=False), number)

    def _workbook_rows(self) -> Iterator[Row]:
        """Those of the first sheet that has a header. Any other with content is named as ignored."""
        sheets = workbooks.sheets(self._stream)
        for name, rows in sheets.items():
            for at, header in enumerate(rows[:HEADER_SEARCH_LINES]):
                if self._is_header(header):
                    self.ignored_sheets = [
                        x for x in sheets if x != name and any(map(any, sheets[x]))
                    ]
                    below = enumerate(rows[at + 1 :], at + 2)
                    return chain.from_iterable(self._under(header, cells, n) for n, cells in below)
        raise _no_header(self._headers)

    def _header(self, start: list[str]) -> tuple[int, str, list[str]]:
        for position, line in enumerate(start):
            for delimiter in ",;\t|":
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                if self._is_header(cells) and not _JSON_START.match(line):
                    return position, delimiter, cells
        if begins := [n for n, line in enumerate(start, 1) if _JSON_START.match(line)]:
            raise Invalid(
                say("JSON begins in line {line}, below other text.", line=begins[0]),
                "Remove the lines above it: JSON has no comments.",
                field="file",
            )
        raise _no_header(self._headers)

    def _csv_rows(self, start: list[str], rest: Iterator[str]) -> Iterator[Row]:
        position, delimiter, header = self._header(start)
        read = partial(csv.reader, delimiter=delimiter, skipinitialspace=True)
        # The lines of the row that is being read.
        taken: list[str] = []
        reader = read(_noting(chain(start[position + 1 :], rest), taken), strict=True)
        numbers = count(len(list(read(start[: position + 1]))) + 1)
        for number in numbers:
            taken.clear()
            try:
                if (cells := next(reader, None)) is None:
                    return
            except csv.Error:
                line = position + 1 + reader.line_num
                yield Row(
                    number,
                    error=say("A quotation mark is unmatched, up to line {line}.", line=line),
                )
                lost = say("It was not read, for the quotation mark in row {row}.", row=number)
                yield from (
                    Row(n, error=lost)
                    for text, n in zip(taken[1:], numbers, strict=False)
                    if text.strip()
                )
                continue
            if any(cell.strip() for cell in cells[len(header) :]):
                yield Row(
                    number,
                    error=say(
                        "It has more cells than the header. Put quotes around text with {mark!r}.",
                        mark=delimiter,
                    ),
                )
            else:
                yield from self._under(header, cells, number)
