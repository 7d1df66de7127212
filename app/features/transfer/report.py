"""What an import did with each row."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from app.kit.errors import Problem
from app.kit.inputs import Input, invalid, structured
from app.kit.messages import Said, say, sentences
from app.kit.tabular import Table

MAX_LISTED_ROWS = 1000
PREVIEWED = 3


def described(error: Problem | ValidationError, columns: Mapping[str, str]) -> str:
    """Its field goes by the name that it has in the file."""
    problem = error if isinstance(error, Problem) else invalid(error.errors())
    field = problem.field
    column = field and say("{column}:", column=columns.get(field) or say(field))
    return sentences(column, problem.cause, problem.remedy)


def is_empty(value: object) -> bool:
    return not value


def _as_object(text: str) -> str:
    given = structured(text)
    if not isinstance(given, dict) or not all(isinstance(x, str | None) for x in given.values()):
        raise ValueError('must be a JSON object of names, such as {"input": "user_query"}')
    return text


# A query has no objects, so it is JSON text.
NameMap = Annotated[str, BeforeValidator(_as_object)]


def names_in(given: NameMap | None) -> dict[str, str]:
    return {name: value or "" for name, value in structured(given or "{}").items()}


class FileOptions(Input):
    encoding: str = "utf-8-sig"
    dry_run: bool = Field(False, description="Store nothing, and report with a `preview`.")
    columns: NameMap | None = Field(
        None, description='JSON that gives a field its column, or "" for none.'
    )
    header: bool = Field(True, description="Without a header row, the columns are 1, 2 and so on.")
    sheet: str | None = Field(
        None, description="Of a workbook. By default the first with a header."
    )


class FilePreview(BaseModel):
    format: str
    sheet: str | None = None
    available_columns: list[str] = Field(description="`a.b` is `b` inside the JSON of `a`.")
    columns: dict[str, str] = Field(description="By field, the column that is read for it.")
    problem: Said | None = Field(None, description="What must be chosen before an import.")
    count: int = Field(0, description="How many can be read, duplicates among them.")

    @classmethod
    def of(cls, table: Table) -> Self:
        problem = table.problem and sentences(table.problem.cause, table.problem.remedy)
        return cls(
            format=table.format,
            sheet=table.sheet,
            available_columns=table.names,
            columns=table.columns,
            problem=problem,
        )


class ItemsPreview(FilePreview):
    items: list[dict[str, str]] = Field([], description="The first, with their `kind` and words.")


class RowNote(BaseModel):
    line: int = Field(description="As a spreadsheet numbers its rows.")
    result: str
    message: Said


class FileReport(BaseModel):
    imported: int = 0
    duplicates: int = 0
    failed: int = 0
    rows: list[RowNote] = Field(
        [], description="Up to 1,000 each of the failed and the duplicates."
    )
    warnings: list[RowNote] = Field(
        [], exclude_if=is_empty, description="Up to 1,000 rows that need a look."
    )
    ignored_columns: list[str] = []
    ignored_sheets: list[str] = Field([], exclude_if=is_empty)

    def note(self, line: int, result: str, message: str) -> None:
        self.failed += result == "failed"
        self.duplicates += result == "duplicate"
        if (self.failed if result == "failed" else self.duplicates) <= MAX_LISTED_ROWS:
            self.rows.append(RowNote(line=line, result=result, message=message))

    def note_ignored(self, table: Table) -> None:
        self.ignored_columns = sorted(table.ignored_columns)
        self.ignored_sheets = table.ignored_sheets

    def warn(self, line: int, message: str, result: str = "imported") -> None:
        if len(self.warnings) < MAX_LISTED_ROWS:
            self.warnings.append(RowNote(line=line, result=result, message=message))


class ImportReport(FileReport):
    preview: ItemsPreview | None = Field(None, exclude_if=is_empty)
    change_id: str | None = Field(
        None, exclude_if=is_empty, description="For POST /changes/{id}/undo."
    )
    updated: int = Field(0, exclude_if=is_empty)
    scenes_added: list[str] = Field([], exclude_if=is_empty)
    rules_changed: dict[str, Any] = Field(
        {}, exclude_if=is_empty, description="With their new values."
    )
    rules_not_taken: dict[str, Any] = Field(
        {}, exclude_if=is_empty, description="The file's, where they differ."
    )
