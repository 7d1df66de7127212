"""Gives a file's rows under the file's own names: of xlsx, CSV as spreadsheets save it, and JSON."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, count, islice, repeat
from typing import IO, Any

from app.kit import json_values, packing, workbooks
from app.kit.errors import Invalid
from app.kit.inputs import clean
from app.kit.messages import say
from app.kit.text import storable

MAX_LINE_CHARS = 16_000_000
HEADER_SEARCH_LINES = 20
UNNAMED = "(unnamed)"
FORMULA = re.compile(r"^'*[=+\-@\t\r]")
_JSON_START = re.compile(r'\s*(?:\[\s*(?:\{|$)|\{\s*")')
_DELIMITERS = ",;\t|"

csv.field_size_limit(MAX_LINE_CHARS)

# How many of the fields that an import needs a header or an object has. 0 if they are not enough.
Fit = Callable[[Collection[str]], int]


@dataclass(frozen=True)
class Row:
    # As a spreadsheet numbers it; in JSON, its line or its place in the list.
    line: int
    values: dict[str, Any] = field(default_factory=dict)
    error: str | None = None


@dataclass(frozen=True)
class Sheet:
    format: str
    # Each call reads from the start.
    rows: Callable[[], Iterator[Row]]
    # None for JSON, where each row has its own names.
    header: list[str] | None = None
    # In a workbook.
    name: str | None = None
    ignored_sheets: list[str] = field(default_factory=list)


def read(
    stream: IO[bytes], encoding: str, fit: Fit, *, has_header: bool, sheet: str | None
) -> Sheet:
    """A file that can't be read to its end is refused before its first row is given."""
    stream = packing.unpacked(stream)
    if packing.is_workbook(stream):
        return _workbook(workbooks.sheets(stream), fit, has_header, sheet)
    text, longest = packing.as_checked_text(stream, encoding)
    start = list(islice(io.StringIO(text.read(packing.CHUNK), newline=""), HEADER_SEARCH_LINES))
    first = next((line.strip() for line in start if line.strip()), "")
    if first.startswith("```"):
        raise Invalid("The rows stand in a Markdown fence.", "Remove the ``` lines.", field="file")
    if first.startswith("# ") and any(re.match("##+ ", line) for line in start):
        raise packing.not_read("Markdown")
    is_lines = first.startswith("{") and any(map(_is_object, start))
    if not is_lines and re.match(r"\[\s*(?:[\[{\]]|$)|\{", first):
        sum(1 for _ in _json_rows(text))
        return _unwrapped(Sheet("json", partial(_json_rows, text)), fit)
    if longest >= MAX_LINE_CHARS:
        raise Invalid("A line is over 16 MB.", "Put each row on its own line.", field="file")
    if is_lines:
        return _unwrapped(Sheet("jsonl", partial(_json_lines, text)), fit)
    return _csv(text, start, fit, has_header)


def _is_object(line: str) -> bool:
    return line.startswith("{") and not _json_line(0, line).error


def _json_line(number: int, line: str) -> Row:
    try:
        return Row(number, dict(clean(json.loads(line, strict=False)).items()))
    except (ValueError, AttributeError, RecursionError):
        cause = say("It is not one whole JSON object. Each row needs a line of its own.")
        return Row(number, error=cause)


def _json_lines(text: IO[str]) -> Iterator[Row]:
    text.seek(0)
    return (_json_line(number, line) for number, line in enumerate(text, 1) if line.strip())


def _json_rows(text: IO[str]) -> Iterator[Row]:
    text.seek(0)
    return _listed(json_values.values_in(text))


def _listed(items: Iterable[Any]) -> Iterator[Row]:
    for number, item in enumerate(items, 1):
        try:
            yield Row(number, dict(clean(item).items()))
        except (ValueError, AttributeError):
            yield Row(number, error=say("It is no JSON object."))


def _unwrapped(sheet: Sheet, fit: Fit) -> Sheet:
    """One object is one row, unless it only wraps a list of them, as {"data": […]} does."""
    rows = list(islice(sheet.rows(), 2))
    if len(rows) != 1 or fit(rows[0].values):
        return sheet
    lists = [x for x in rows[0].values.values() if isinstance(x, list) and x]
    lists = [x for x in lists if isinstance(x[0], dict)]
    return Sheet("json", partial(_listed, lists[0])) if len(lists) == 1 else sheet


def _filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _usual(widths: Iterable[int]) -> tuple[int, int]:
    """How many rows have the commonest width over one, and that width."""
    counts = Counter(width for width in widths if width > 1)
    return max(((n, width) for width, n in counts.items()), default=(0, 1))


def _first_full(rows: Sequence[Sequence[str]]) -> int:
    """The row below any titles."""
    _, width = _usual(map(_filled, rows))
    return next((at for at, row in enumerate(rows) if 2 * _filled(row) > width), 0)


def _header_in(rows: Sequence[Sequence[str]], fit: Fit) -> tuple[int, int]:
    """How well the likeliest header fits, and where it is.

    One known name among other cells counts only in the first full row: below, it is a value.
    """
    first = _first_full(rows)
    fits = [fit(row) for row in rows]
    known = (at for at, n in enumerate(fits) if n > 1)
    if (at := next(known, None)) is not None:
        return 2, at
    alone = (at for at, row in enumerate(rows) if fits[at] and (at == first or _filled(row) == 1))
    return (0, first) if (at := next(alone, None)) is None else (1, at)


def _names(header: Sequence[str]) -> list[str]:
    """Each differs from the others."""
    seen: Counter[str] = Counter()
    names = []
    for name in (storable(cell).strip() or UNNAMED for cell in header):
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names


def _numbers(rows: Sequence[Sequence[str]]) -> list[str]:
    return [str(n + 1) for n in range(max(map(len, rows), default=0))]


def _from_cell(cell: str) -> str:
    return storable(cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell)


def _under(header: list[str], names: list[str], cells: list[str], number: int) -> Iterator[Row]:
    if _filled(cells) and cells != header:
        named = zip(chain(names, repeat(UNNAMED)), map(_from_cell, cells), strict=False)
        yield Row(number, dict(named))


def _workbook(
    sheets: dict[str, list[list[str]]], fit: Fit, has_header: bool, name: str | None
) -> Sheet:
    """The named sheet, the first that has a header, or else the first. Any other is named as ignored."""
    sheets = {name: rows for name, rows in sheets.items() if any(map(any, rows))} or {"": [[]]}
    found = {name: _header_in(rows[:HEADER_SEARCH_LINES], fit) for name, rows in sheets.items()}
    name = name or max(found, key=lambda x: bool(found[x][0]))
    if name not in sheets:
        remedy = say("It has {names}.", names=", ".join(sheets))
        raise Invalid("The workbook has no such sheet.", remedy, field="sheet")
    cells, at = sheets[name], found[name][1] if has_header else -1
    header = cells[at] if has_header else _numbers(cells)
    names = _names(header)

    def rows() -> Iterator[Row]:
        for number, row in enumerate(cells[at + 1 :], at + 2):
            yield from _under(header, names, row, number)

    return Sheet("xlsx", rows, names, name, [x for x in sheets if x != name])


def _reader(lines: Iterable[str], delimiter: str, *, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _csv(text: IO[str], start: list[str], fit: Fit, has_header: bool) -> Sheet:
    tables = {x: list(_reader(start, x)) for x in _DELIMITERS}
    found = {x: _header_in(rows, fit) for x, rows in tables.items()}
    delimiter = max(
        found, key=lambda x: (found[x][0], () if found[x][0] else _usual(map(len, tables[x])))
    )
    fits, at = found[delimiter]
    begins = [n for n, line in enumerate(start) if _JSON_START.match(line)]
    is_below_table = begins and any(_filled(row) > 1 for row in tables[delimiter][: begins[0]])
    if begins and not is_below_table and (not fits or begins[0] <= at):
        raise Invalid(
            say("JSON begins in line {line}, below other text.", line=begins[0] + 1),
            "Remove the lines above it: JSON has no comments.",
            field="file",
        )
    if not tables[delimiter]:
        raise Invalid(
            "It is empty, and has not even a header.", "Choose another file.", field="file"
        )
    header = tables[delimiter][at] if has_header else _numbers(tables[delimiter])
    rows = partial(_csv_rows, text, delimiter, header, at + 1 if has_header else 0)
    return Sheet("csv", rows, _names(header))


def _noting(lines: Iterable[str], taken: list[str]) -> Iterator[str]:
    for line in lines:
        taken.append(line)
        yield line


def _csv_rows(text: IO[str], delimiter: str, header: list[str], above: int) -> Iterator[Row]:
    text.seek(0)
    titles, names = _reader(text, delimiter), _names(header)
    list(islice(titles, above))
    # The lines of the row that is being read.
    taken: list[str] = []
    reader, numbers = _reader(_noting(text, taken), delimiter, strict=True), count(above + 1)
    for number in numbers:
        taken.clear()
        try:
            if (cells := next(reader, None)) is None:
                return
        except csv.Error:
            line = titles.line_num + reader.line_num
            cause = say("A quotation mark is unmatched, up to line {line}.", line=line)
            yield Row(number, error=cause)
            lost = say("It was not read, for the quotation mark in row {row}.", row=number)
            below = zip(taken[1:], numbers, strict=False)
            yield from (Row(n, error=lost) for line, n in below if line.strip())
            continue
        if _filled(cells[len(header) :]):
            cause = say(
                "It has more cells than the header. Put quotes around text with {mark!r}.",
                mark=delimiter,
            )
            yield Row(number, error=cause)
        # A Markdown table has a rule below its header.
        elif delimiter != "|" or "".join(cells).strip("-: "):
            yield from _under(header, names, cells, number)
