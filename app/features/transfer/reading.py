"""Reads a file of knowledge into items, and shows them before anything is stored."""

from typing import IO

from pydantic import Field, ValidationError

from app.core.knowledge import admission
from app.core.knowledge.schemas import FIELDS_OF
from app.core.workspaces.actor import Actor
from app.features.transfer.records import (
    COLUMNS,
    HEADERS,
    ItemRecord,
    PlainRow,
    WorkspaceRecord,
    plain_values,
)
from app.features.transfer.report import (
    PREVIEWED,
    FileOptions,
    ImportReport,
    ItemsPreview,
    described,
    names_in,
)
from app.kit.errors import Invalid, Problem
from app.kit.priority import yielding
from app.kit.sheets import Row
from app.kit.tabular import Table

_OF_EXPORTS = [*ItemRecord.model_fields, *WorkspaceRecord.model_fields, "messages"]
_FIELDS = dict.fromkeys(_OF_EXPORTS, "") | COLUMNS
# The fields that hold an item's words.
WORDING = ("question", "answer", "text", "problem", "wrong_action", "right_action")


class ItemOptions(FileOptions):
    rules: bool = Field(True, description="False leaves out the rules of an export.")
    update: bool = Field(False, description="Change the items whose id and version a row has.")


def table_of(stream: IO[bytes], options: ItemOptions) -> Table:
    return Table(
        stream,
        _FIELDS,
        HEADERS[0],
        options.encoding,
        [*HEADERS[1:], *([["id", "version"]] if options.update else [])],
        chosen=names_in(options.columns),
        has_header=options.header,
        sheet=options.sheet,
    )


def is_update(row: Row, options: ItemOptions) -> bool:
    return options.update and not row.error and bool(row.values.get("id"))


def parse(row: Row) -> PlainRow | ItemRecord:
    if row.error:
        raise Invalid(row.error, "")
    if row.values.get("type") == "experience":
        record = ItemRecord.model_validate(row.values)
        versions = [event.version for event in record.history]
        if len(set(versions)) < len(versions) or max(versions, default=0) > record.version:
            raise Invalid("Its versions are out of order.", "Export it again.", field="history")
        return record
    return PlainRow.model_validate(plain_values(row.values))


def preview(actor: Actor, table: Table, options: ItemOptions, report: ImportReport) -> None:
    shown = report.preview = ItemsPreview.of(table)
    for row in () if shown.problem else yielding(table):
        if row.values.get("type") == "workspace":
            continue
        try:
            # An update may give a few cells only.
            item = None if is_update(row, options) else parse(row)
            if item and len(shown.items) < PREVIEWED:
                shown.items.append(_words_of(actor, item))
            shown.count += 1
        except (ValidationError, Problem) as error:
            report.note(row.line, "failed", described(error, table.columns))
    report.note_ignored(table)


def _words_of(actor: Actor, given: PlainRow | ItemRecord) -> dict[str, str]:
    """As they would be stored."""
    item = admission.draft_of(actor, given) if isinstance(given, PlainRow) else given
    fields = FIELDS_OF.get(item.kind) or {name: (name,) for name in WORDING[3:]}
    words = {name: getattr(item, columns[0]) for name, columns in fields.items()}
    return {"kind": item.kind} | {name: text for name, text in words.items() if text}
