"""Reads lessons in, a batch a transaction. Importing the same file again changes nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import IO

import sqlalchemy as sa
from pydantic import BaseModel, Field, ValidationError
from sqlalchemy.orm import Session

from app.core.lessons import admission, history
from app.core.lessons.models import Event, Exposure, Lesson, RetrievedCount
from app.core.workspaces.actor import Actor
from app.core.workspaces.models import Workspace
from app.features.transfer.records import COLUMNS, LessonRecord, PlainRow, WorkspaceRecord
from app.kit.database.engine import Database
from app.kit.errors import Invalid, Problem
from app.kit.inputs import invalid
from app.kit.tabular import Row, Table
from app.kit.text import digest

BATCH_SIZE = 256
MAX_LISTED_ROWS = 1000
_FIELDS = dict.fromkeys([*LessonRecord.model_fields, *WorkspaceRecord.model_fields], "") | COLUMNS


class RowNote(BaseModel):
    line: int
    result: str
    message: str


class ImportReport(BaseModel):
    imported: int = 0
    duplicates: int = 0
    failed: int = 0
    rows: list[RowNote] = Field(
        [], description="Up to 1,000 each of the failed and the duplicates."
    )
    ignored_columns: list[str] = []

    def note(self, line: int, result: str, message: str) -> None:
        self.failed += result == "failed"
        self.duplicates += result == "duplicate"
        if (self.failed if result == "failed" else self.duplicates) <= MAX_LISTED_ROWS:
            self.rows.append(RowNote(line=line, result=result, message=message))


def import_file(
    db: Database, actor: Actor, stream: IO[bytes], encoding: str, report: ImportReport
) -> Iterator[list[str]]:
    """Fills the report, and yields the ids of each batch once it is stored."""
    table = Table(stream, _FIELDS, ["problem", "right_action"], encoding)
    rows = iter(table)
    while batch := list(islice(rows, BATCH_SIZE)):
        parsed: list[tuple[int, Lesson | LessonRecord]] = []
        for row in batch:
            try:
                if row.values.get("type") == "workspace":
                    actor = _take_settings(db, actor, WorkspaceRecord.model_validate(row.values))
                else:
                    parsed.append((row.line, _parse(actor, row)))
            except ValidationError as error:
                report.note(row.line, "failed", str(invalid(error.errors())))
            except Problem as problem:
                report.note(row.line, "failed", str(problem).strip())
        with db.write(actor.workspace_id) as session:
            ids = _store(session, actor, parsed, report)
        report.imported += len(ids)
        report.rows.sort(key=lambda note: note.line)
        report.ignored_columns = sorted(table.ignored_columns)
        yield ids


def _take_settings(db: Database, actor: Actor, record: WorkspaceRecord) -> Actor:
    """Scenes are added. Rules need an admin, and never overwrite one that was set here."""
    with db.write(actor.workspace_id) as session:
        workspace = session.get_one(Workspace, actor.workspace_id)
        workspace.scenes = record.scenes | workspace.scenes
        if actor.can("admin"):
            workspace.rules = (
                record.rules.model_dump(mode="json", exclude_defaults=True) | workspace.rules
            )
    return replace(actor, scenes=workspace.scenes)


def _parse(actor: Actor, row: Row) -> Lesson | LessonRecord:
    if row.error:
        raise Invalid(row.error, "")
    if row.values.get("type") == "experience":
        record = LessonRecord.model_validate(row.values)
        versions = [event.version for event in record.history]
        if len(set(versions)) < len(versions) or max(versions, default=0) > record.version:
            raise Invalid("Its versions are out of order.", "Export it again.", field="history")
        record.scene = actor.scene(record.scene)
        return record
    return admission.draft_of(actor, PlainRow.model_validate(row.values))


def _store(
    session: Session,
    actor: Actor,
    parsed: Sequence[tuple[int, Lesson | LessonRecord]],
    report: ImportReport,
) -> list[str]:
    prints = [history.fingerprint(item) for _, item in parsed]
    same_wording = sa.select(Lesson.fingerprint, Lesson.id, Lesson.status).where(
        Lesson.workspace_id == actor.workspace_id,
        Lesson.fingerprint.in_(prints),
        Lesson.status != "deleted",
    )
    standing = {
        (row.fingerprint, row.status == "active"): row.id for row in session.execute(same_wording)
    }
    wanted = [
        id
        for _, item in parsed
        if isinstance(item, LessonRecord)
        for id in (item.id, local_id(actor, item.id))
    ]
    owners = dict(
        session.execute(
            sa.select(Lesson.id, Lesson.workspace_id).where(Lesson.id.in_(wanted))
        ).all()
    )
    stored: list[Lesson] = []
    for (line, item), fingerprint in zip(parsed, prints, strict=True):
        if isinstance(item, LessonRecord):
            if owners.get(item.id, actor.workspace_id) != actor.workspace_id:
                _rename(actor, item)
            # A rejected or merged twin of a lesson is part of the store's history, so it comes along.
            active_twin = standing.get((fingerprint, True)) if item.status == "active" else None
            twin = item.id if item.id in owners else active_twin
        else:
            twin = standing.get((fingerprint, True)) or standing.get((fingerprint, False))
        if twin:
            report.note(line, "duplicate", f"Experience {twin} is already there.")
            continue
        if isinstance(item, LessonRecord):
            stored.append(_restore(session, actor, item))
        else:
            history.add(session, actor, item, "Imported")
            stored.append(item)
        owners[item.id] = actor.workspace_id
        standing[fingerprint, item.status == "active"] = item.id
    admission.ask_for_hints(session, stored)
    return [lesson.id for lesson in stored]


def local_id(actor: Actor, id: str) -> str:
    """A new id for one that another workspace has taken. It sorts by time like the original."""
    return id[:14] + digest(actor.workspace_id, id)[:18]


def _rename(actor: Actor, record: LessonRecord) -> None:
    record.id = local_id(actor, record.id)
    record.merged_into = record.merged_into and local_id(actor, record.merged_into)
    record.companions = {local_id(actor, id): count for id, count in record.companions.items()}
    for link in record.links:
        link.id = local_id(actor, link.id)
    for reason in record.review_reasons:
        reason.other_id = reason.other_id and local_id(actor, reason.other_id)


def _restore(session: Session, actor: Actor, record: LessonRecord) -> Lesson:
    has_hints = record.reflection_id or any(item.generated for item in record.triggers)
    lesson = Lesson(
        workspace_id=actor.workspace_id,
        needs_hints=record.kind == "lesson" and not has_hints,
        **record.model_dump(
            exclude={"type", "history", "retrieved", "exposures", "exposures_by_rate"}
        ),
    )
    history.stamp(session, lesson)
    session.add_all(
        [
            lesson,
            *(Event(lesson_id=lesson.id, **event.model_dump()) for event in record.history),
        ]
    )
    by_rate = record.exposures_by_rate or ({"": record.exposures} if record.exposures else {})
    session.add_all(
        Exposure(
            lesson_id=lesson.id,
            experiment=lesson.experiment,
            rate=rate,
            shown=shown,
            withheld=withheld,
        )
        for rate, (shown, withheld) in by_rate.items()
    )
    if record.retrieved:
        session.add(RetrievedCount(lesson_id=lesson.id, count=record.retrieved))
    return lesson
