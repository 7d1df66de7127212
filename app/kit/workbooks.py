"""Reads the cells of an xlsx file as text."""

import re
import zlib
from datetime import datetime, time
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

from app.kit.errors import Invalid
from app.kit.messages import say
from app.kit.text import storable

MAX_WHOLE_BYTES = 64 * 2**20
_MERGED = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")


def too_large() -> Invalid:
    return Invalid(
        say("It holds over {limit} MB.", limit=MAX_WHOLE_BYTES // 2**20),
        "Save it as CSV or JSONL.",
        field="file",
    )


def sheets(stream: IO[bytes]) -> dict[str, list[list[str]]]:
    """Each sheet's rows, by its name."""
    # It takes a quarter of a second to import.
    import openpyxl

    try:
        if sum(part.file_size for part in ZipFile(stream).infolist()) > MAX_WHOLE_BYTES:
            raise too_large()
        book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        return {sheet.title: _rows(sheet) for sheet in book.worksheets}
    except (BadZipFile, LookupError, OSError, SyntaxError, TypeError, ValueError, zlib.error):
        raise Invalid(
            "The file is no whole Excel workbook.", "Save it again as .xlsx or CSV.", field="file"
        ) from None


def _rows(sheet: Any) -> list[list[str]]:
    from openpyxl.worksheet.cell_range import CellRange

    # Some programs state a sheet's size wrongly.
    sheet.reset_dimensions()
    rows = [list(map(_text, row)) for row in sheet.rows]
    # openpyxl lists merged cells only in the mode that takes fifty times a file's size in memory.
    with sheet._get_source() as source:
        for merged in map(CellRange, map(bytes.decode, _MERGED.findall(source.read()))):
            _fill_down(rows[merged.min_row - 1 : merged.max_row], merged.min_col - 1)
    return rows


def _fill_down(rows: list[list[str]], column: int) -> None:
    """A merged cell holds for each of its rows, but only the first stores it."""
    if rows and column < len(rows[0]):
        for row in filter(any, rows[1:]):
            row += [""] * (column + 1 - len(row))
            row[column] = rows[0][column]


def _text(cell: Any) -> str:
    """The value, in its format where the bare number would mean something else."""
    value = cell.value
    if isinstance(value, datetime) and value.time() == time.min:
        return str(value.date())
    if type(value) in (int, float) and re.match(r"[0#,.]+%", cell.number_format):
        return f"{value * 100:.12g}%"
    if type(value) is int and re.fullmatch("0+", cell.number_format):
        return str(value).zfill(len(cell.number_format))
    text = "" if value is None else str(value)
    if "_x" in text:
        from openpyxl.utils.escape import unescape

        # Excel writes a carriage return as _x000D_.
        text = unescape(text).replace("\r\n", "\n").replace("\r", "\n")
    return storable(text)
