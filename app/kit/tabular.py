"""Says which of a file's columns holds which field: by its name, a known export, or a choice."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from typing import IO, Any

from app.kit import packing, sheets
from app.kit.errors import Invalid
from app.kit.inputs import is_blank, structured
from app.kit.messages import say
from app.kit.priority import yielding
from app.kit.sheets import FORMULA, Row
from app.kit.text import fold, shorten

# A file's columns are listed from this many rows, and to this depth inside JSON.
SAMPLE_ROWS, MAX_DEPTH, MAX_NAMES = 200, 3, 200
MAX_IGNORED, SUGGESTED_HEADERS = 50, 3


@dataclass(frozen=True)
class Export:
    """Another program's file. It is known by having all the `marks` among its columns."""

    name: str
    marks: str
    # The column of each field that its name does not tell. None for an export that is not read.
    columns: Mapping[str, str] | None = field(default_factory=dict)


class Each(list[Any]):
    """What a column such as `turns.text` holds: a value for each item of a list."""


def to_cell(text: str) -> str:
    """The value as a cell. An apostrophe keeps a spreadsheet from running it as a formula."""
    return f"'{text}" if FORMULA.match(text) else text


@lru_cache(maxsize=1000)
def _key(name: str) -> str:
    return re.sub(r"[\W_]+", "", re.sub(r"(?m)^([^(\n]*+)\(.*\)", r"\1", fold(name)))


def _find(column: str, names: Collection[str]) -> tuple[str, list[str]] | None:
    """The name that the column is, or lies inside, and the way on from there."""
    if column in names:
        return column, []
    outer, *inner = column.split(".")
    alike = (name for name in names if _key(name) == _key(outer) != "")
    name = outer if outer in names else next(alike, None)
    return None if name is None else (name, inner)


def _inside(value: Any, path: Sequence[str]) -> Any:
    if not path:
        return value
    match structured(value):
        case dict() as fields:
            return _inside(fields.get(path[0]), path[1:])
        case list() as items if path[0].isdecimal():
            return _inside(dict(enumerate(items)).get(int(path[0])), path[1:])
        case list() as items:
            return Each(_inside(item, path) for item in items)
    return None


def _paths(value: Any, depth: int = MAX_DEPTH) -> Iterator[str]:
    items = value[:MAX_IGNORED] if isinstance(value, list) else [value]
    for fields in (x for x in items if isinstance(x, dict) and depth):
        for name, inner in fields.items():
            yield name
            yield from (f"{name}.{x}" for x in _paths(inner, depth - 1))


class Table:
    """The rows of a file, by field.

    `fields` gives each field's other names. A header has `required`, or all of one of the
    `alternatives`. `chosen` gives a field's column, or "" for none, and overrules the names.
    """

    def __init__(
        self,
        stream: IO[bytes],
        fields: Mapping[str, str],
        required: Collection[str],
        encoding: str = "utf-8-sig",
        alternatives: Collection[Collection[str]] = (),
        *,
        exports: Sequence[Export] = (),
        chosen: Mapping[str, str] | None = None,
        has_header: bool = True,
        sheet: str | None = None,
    ) -> None:
        self._fields, self._headers = fields, (required, *alternatives)
        self._exports, self._chosen = exports, dict(chosen or {})
        if unknown := sorted(self._chosen.keys() - fields.keys()):
            raise Invalid(
                say("No field is called {name}.", name=shorten(unknown[0], 50)),
                "Check its spelling.",
                field="columns",
            )
        self._sheet = sheets.read(stream, encoding, self._fit, has_header=has_header, sheet=sheet)
        # Those inside JSON are named by their path, such as `feedback.rating`.
        self.names = self._listed()
        self.export = self._export_with(self.names)
        if self.export and self.export.columns is None:
            raise packing.not_read(self.export.name)
        self.format = self.export.name if self.export else self._sheet.format
        self._given = self._given_for(self.export)
        self._columns_in = lru_cache(maxsize=100)(lambda x: self._columns(x, self._given))
        found = self._columns([x for x in self.names if x in self._outer], self._given)
        # The column of each field that has one.
        self.columns = {name: ".".join([x[0], *x[1]]) for name, x in found.items()}
        self.ignored_columns: set[str] = set()
        self.sheet, self.ignored_sheets = self._sheet.name, self._sheet.ignored_sheets

    def _listed(self) -> list[str]:
        names = dict.fromkeys(self._sheet.header or ())
        self._outer = set(names)
        for count, row in enumerate(yielding(self._sheet.rows()), 1):
            if len(self._outer) < MAX_NAMES:
                names |= dict.fromkeys(row.values)
                self._outer.update(row.values)
            if len(names) < MAX_NAMES:
                names |= dict.fromkeys(_paths({k: structured(x) for k, x in row.values.items()}))
            if count >= SAMPLE_ROWS and (self._sheet.header or not self._lacking()):
                break
        return list(names)

    def _lacking(self) -> list[str]:
        return [x for x in self._chosen.values() if x and not _find(x, self._outer)]

    def _export_with(self, names: Iterable[str]) -> Export | None:
        def keys(columns: Iterable[str]) -> set[tuple[str, ...]]:
            return {tuple(map(_key, column.split("."))) for column in columns}

        has = keys(names)
        return next((x for x in self._exports if keys(x.marks.split()) <= has), None)

    def _given_for(self, export: Export | None) -> dict[str, str]:
        return {**((export and export.columns) or {}), **self._chosen}

    def _columns(
        self, names: Sequence[str], given: Mapping[str, str]
    ) -> dict[str, tuple[str, list[str]]]:
        found = {
            name: x for name, column in given.items() if column and (x := _find(column, names))
        }
        taken = {name for name, path in found.values() if not path}
        free = {_key(name): name for name in reversed(names) if name not in taken}
        for name, others in self._fields.items():
            known = (free[_key(x)] for x in (name, *others.split()) if _key(x) in free)
            if name not in given and (column := next(known, None)):
                found[name] = column, []
        return found

    def _needed(self, fields: Collection[str]) -> Collection[str]:
        """The fields of the fullest header that these make."""
        return max((x for x in self._headers if set(x) <= set(fields)), key=len, default=())

    def _fit(self, row: Collection[str]) -> int:
        names = [name.strip() for name in row]
        export = self._export_with(_paths(row) if isinstance(row, dict) else names)
        fit = len(self._needed(self._columns(names, self._given_for(export))))
        return fit or bool(export and export.columns is None)

    @property
    def problem(self) -> Invalid | None:
        """Why the columns have to be chosen."""
        names = ", ".join(shorten(x, 40) for x in self.names[:MAX_IGNORED] if x in self._outer)
        if not names:
            return Invalid("The file has no header and no rows.", "Choose another.", field="file")
        if lacking := self._lacking():
            cause = say("The file has no column {name}.", name=shorten(lacking[0], 50))
            return Invalid(cause, say("It has {names}.", names=names), field="columns")
        if self._needed(self.columns):
            return None
        each = (
            reduce(lambda a, b: say("{a} and {b}", a=a, b=b), map(say, x))
            for x in self._headers[:SUGGESTED_HEADERS]
        )
        needed = reduce(lambda a, b: say("{a}, or {b}", a=a, b=b), each)
        return Invalid(
            say("The file's header has {names}.", names=names),
            say("Choose which of these columns hold {columns}.", columns=needed),
            field="columns",
        )

    def __iter__(self) -> Iterator[Row]:
        # In JSON each row has its own names, and fails by itself if it lacks one.
        has_some = any(name in self.columns for header in self._headers for name in header)
        is_usable = self._sheet.header is None and not self._lacking()
        if (problem := self.problem) and not (is_usable and (has_some or not self.names)):
            raise problem
        return (row if row.error else self._named(row) for row in self._sheet.rows())

    def _named(self, row: Row) -> Row:
        columns = self._columns_in(tuple(self._sheet.header or row.values))
        values = {
            name: _inside(row.values[column], path)
            for name, (column, path) in columns.items()
            if column in row.values
        }
        used = {column for column, _ in columns.values()}
        guessed = {_key(x): name for name, (x, _) in columns.items() if name not in self._given}
        for column in row.values.keys() - used:
            if is_blank(value := row.values[column]):
                continue
            if (name := guessed.get(_key(column))) and values.get(name) != value:
                cause = say("It has two different values for {field}.", field=name)
                return Row(row.line, error=cause)
            if value and not name and len(self.ignored_columns) < MAX_IGNORED:
                self.ignored_columns.add(column[:50])
        # A row's last cells may be left out if they are empty.
        blanks = dict.fromkeys(self._needed(columns) if self._sheet.header else (), "")
        return Row(row.line, blanks | values)
