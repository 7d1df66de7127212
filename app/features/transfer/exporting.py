"""Writes a workspace's lessons out, a batch at a time."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.lessons import repository
from app.core.lessons.models import Event, Item
from app.core.runs import sources
from app.core.workspaces.actor import Actor
from app.features.feedback import measuring, statistics
from app.features.transfer import document
from app.features.transfer.records import (
    COLUMNS,
    KIND_LABELS,
    STATUS_LABELS,
    EventRecord,
    ItemRecord,
    TriggerRecord,
    WorkspaceRecord,
)
from app.kit.database.engine import Database
from app.kit.inputs import join_names
from app.kit.tabular import to_cell
from app.kit.text import as_text

BATCH_SIZE = 500
FileFormat = Literal["jsonl", "csv", "md"]
Language = Literal["en", "zh"]


def export(
    db: Database, actor: Actor, format: FileFormat, language: Language = "en"
) -> Iterator[tuple[str, int]]:
    """Pieces of the file, each with the number of lessons in it."""
    if format == "md":
        yield from document.write(db, actor, language)
        return
    query = repository.in_workspace(actor).order_by(Item.id)
    if format == "csv":
        query = query.where(Item.kind != "correction", Item.for_user.is_(None))
        header = [names.split()[0] if language == "zh" else name for name, names in COLUMNS.items()]
        # Without the byte order mark, Excel garbles Chinese.
        yield "\ufeff" + _csv([header]), 0
    else:
        yield (
            WorkspaceRecord(rules=actor.rules, scenes=actor.scenes).model_dump_json(
                exclude={"rules": _unchanged(actor)}
            )
            + "\n",
            0,
        )
    cursor = ""
    while True:
        with db.read() as session:
            batch = query.where(Item.id > cursor).limit(BATCH_SIZE)
            if not (lessons := session.scalars(batch).all()):
                return
            text = (
                _csv([_cells(actor, x, language) for x in lessons])
                if format == "csv"
                else _jsonl(session, lessons)
            )
        cursor = lessons[-1].id
        yield text, len(lessons)


def _unchanged(actor: Actor) -> set[str]:
    return type(actor.rules).model_fields.keys() - actor.rules.model_fields_set


def _cells(actor: Actor, lesson: Item, language: Language) -> list[str]:
    hints = {
        column: "\n".join(item["text"] for item in lesson.triggers if item["kind"] == kind)
        for column, kind in (("triggers", "written"), ("counter_examples", "counter"))
    }
    values: dict[str, Any] = {name: getattr(lesson, name, None) for name in COLUMNS} | hints
    values["guards"] = join_names(lesson.guards)
    values["expires_at"] = lesson.expires_at and f"{lesson.expires_at:%Y-%m-%d %H:%M:%S}"
    values["pinned"] = lesson.pinned or None
    if lesson.kind != "lesson":
        values |= {"problem": None, "right_action": None}
    if language == "zh":
        values["kind"] = KIND_LABELS[lesson.kind]
        values |= {"scene": actor.scenes[lesson.scene], "status": STATUS_LABELS[lesson.status]}
    return [to_cell(as_text(value)) for value in values.values()]


def _csv(rows: Sequence[Sequence[str]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def _jsonl(session: Session, lessons: Sequence[Item]) -> str:
    ids, events = [lesson.id for lesson in lessons], defaultdict(list)
    for event in session.scalars(
        sa.select(Event).where(Event.lesson_id.in_(ids)).order_by(Event.version)
    ):
        events[event.lesson_id].append(EventRecord.model_validate(event))
    counts = measuring.of_lessons(session, lessons)
    records = list(map(ItemRecord.model_validate, lessons))
    for record in records:
        record.history = events[record.id]
        tallies = counts[record.id].tallies
        record.tallies = {rate: (n[0], n[1], n[2], n[3]) for rate, n in tallies.items()}
        if by_rate := counts[record.id].entered:
            shown, withheld = statistics.totals(by_rate, 2)
            record.exposures = shown, withheld
            record.exposures_by_rate = {rate: (n[0], n[1]) for rate, n in by_rate.items()}
    cited: list[TriggerRecord | EventRecord] = []
    for record in records:
        cited += [*record.triggers, *record.history]
    labels = sources.labels(session, {x.run_id for x in cited})
    for x in cited:
        x.run_id = x.run_id and labels[x.run_id]
    return "".join(record.model_dump_json() + "\n" for record in records)
