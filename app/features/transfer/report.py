"""What an import did with each row."""

from typing import Any

from pydantic import BaseModel, Field

from app.kit.errors import Problem
from app.kit.messages import Said, say, sentences

MAX_LISTED_ROWS = 1000


def described(problem: Problem) -> str:
    column = problem.field and say("{column}:", column=say(problem.field))
    return sentences(column, problem.cause, problem.remedy)


def _is_empty(value: object) -> bool:
    return not value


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
        [], exclude_if=_is_empty, description="Up to 1,000 imported rows that need a look."
    )
    ignored_columns: list[str] = []
    ignored_sheets: list[str] = Field([], exclude_if=_is_empty)

    def note(self, line: int, result: str, message: str) -> None:
        self.failed += result == "failed"
        self.duplicates += result == "duplicate"
        if (self.failed if result == "failed" else self.duplicates) <= MAX_LISTED_ROWS:
            self.rows.append(RowNote(line=line, result=result, message=message))

    def warn(self, line: int, message: str) -> None:
        if len(self.warnings) < MAX_LISTED_ROWS:
            self.warnings.append(RowNote(line=line, result="imported", message=message))


class ImportReport(FileReport):
    change_id: str | None = Field(
        None, exclude_if=_is_empty, description="For POST /changes/{id}/undo."
    )
    updated: int = Field(0, exclude_if=_is_empty)
    scenes_added: list[str] = Field([], exclude_if=_is_empty)
    rules_changed: dict[str, Any] = Field(
        {}, exclude_if=_is_empty, description="With their new values."
    )
    rules_not_taken: dict[str, Any] = Field(
        {}, exclude_if=_is_empty, description="The file's, where they differ."
    )
