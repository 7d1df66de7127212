"""A row that was edited after an export: it updates its item, or stands beside it with a warning."""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel
from sqlalchemy.orm import Session

from app.core.knowledge import history, repository, triggers
from app.core.knowledge.history import ChangeSet
from app.core.knowledge.models import Event, Item, TriggerKind
from app.core.knowledge.schemas import FIELDS_OF, ExperienceUpdate, Version
from app.core.workspaces.actor import Actor
from app.features.knowledge import editing
from app.features.transfer.records import PlainRow, plain_values
from app.features.transfer.report import ImportReport
from app.kit.database.engine import Database
from app.kit.errors import Invalid
from app.kit.inputs import Name
from app.kit.messages import say
from app.kit.sheets import Row

# An export has only the digest of a user, which no edit takes.
_REACH = (name for name in history.REACH if name != "for_user")
_FIELDS = (*history.CONTENT, *_REACH, "confidence", "status", "guards", "check", "expires_at")
_HINTS: dict[str, TriggerKind] = {"triggers": "written", "counter_examples": "counter"}
# A spreadsheet rounds what it shows, and saves that.
SAME_CONFIDENCE, SAME_TIME = 0.005, timedelta(minutes=1)


class _Source(BaseModel):
    id: Name
    version: Version


def _as_exported(session: Session, item: Item, version: int) -> dict[str, Any]:
    if version > item.version:
        raise Invalid("It has no such version.", "Export it again.", field="version")
    # Versions that only feedback made expire.
    nearest = sa.select(Event.after).where(Event.item_id == item.id, Event.version <= version)
    return history.snapshot(item) | (
        session.scalar(nearest.order_by(Event.version.desc()).limit(1)) or {}
    )


def _is_same(name: str, given: Any, stored: Any) -> bool:
    if given and stored and name == "expires_at":
        return bool(abs(given - datetime.fromisoformat(stored)) < SAME_TIME)
    if given and name == "check":
        return bool(given.model_dump() == stored)
    if name == "confidence":
        return given is None or bool(abs(given - stored) <= SAME_CONFIDENCE)
    if isinstance(given, str) and isinstance(stored, str):
        return given.replace("\xa0", " ").splitlines() == stored.replace("\xa0", " ").splitlines()
    return bool((given or None) == (stored or None))


def _hint_changes(
    item: Item, given: PlainRow, columns: set[str], exported: dict[str, Any]
) -> tuple[list[tuple[str, TriggerKind]], set[str]]:
    """The texts to add, and the ids to remove. Those that came after the export stay."""
    wanted = {
        "triggers": [x.text for x in given.triggers],
        "counter_examples": given.counter_examples,
    }
    new, gone = [], set()
    for column in columns & _HINTS.keys():
        kind = _HINTS[column]
        texts = {triggers.id_of(text): text for text in wanted[column]}
        has = {x["id"] for x in item.triggers if x["kind"] == kind}
        had = {x.partition(":")[2] for x in exported["trigger_ids"] if x.startswith(f"{kind}:")}
        new += [(text, kind) for id, text in texts.items() if id not in has | had]
        gone |= (has & had) - texts.keys()
    return new, gone


def importing(db: Database, actor: Actor, change_id: str) -> AbstractContextManager[ChangeSet]:
    """A whole file is one change, though it takes many transactions."""
    return editing.acting(db, None, actor, "imported", say("Imported"), id=change_id)


def apply(db: Database, actor: Actor, row: Row, report: ImportReport, change_id: str) -> list[str]:
    """The item's id, if it has changed. Raises a Problem, or pydantic's error."""
    source = _Source.model_validate(row.values)
    with db.read() as session:
        lesson = repository.get(session, actor, source.id)
        exported, current = _as_exported(session, lesson, source.version), history.snapshot(lesson)
    values, own = plain_values(row.values), FIELDS_OF.get(lesson.kind, {})
    # A column that the file lacks leaves its field as it is.
    wording = {name: exported[columns[0]] for name, columns in own.items()}
    wording = wording or {name: exported[name] for name in ("problem", "right_action")}
    given = PlainRow.model_validate(wording | values | {"kind": values.get("kind") or lesson.kind})
    if given.kind != lesson.kind:
        raise Invalid(
            "An item can't change its kind.", "Clear its id to add it anew.", field="kind"
        )
    given.scene = actor.scene(given.scene)
    filled = {name for name in ("scene", "status") if not values.get(name)}
    columns = (values.keys() - filled) | {"problem", "right_action"}
    changes = {
        name: getattr(given, name)
        for name in _FIELDS
        if name in columns
        and not any(_is_same(name, getattr(given, name), x[name]) for x in (exported, current))
    }
    is_full_record = values.get("type") == "experience"
    new, gone = _hint_changes(lesson, given, set() if is_full_record else columns, exported)
    if not (changes or new or gone):
        report.note(row.line, "duplicate", say("Experience {id} is unchanged.", id=lesson.id))
        return []
    request = ExperienceUpdate.model_validate(changes | {"version": source.version})
    with importing(db, actor, change_id) as change:
        change.edit(repository.get(change.session, actor, lesson.id), "edited")
        lesson = editing.apply_update(change, lesson.id, request)
        lesson.triggers = [item for item in lesson.triggers if item["id"] not in gone]
        for text, kind in new:
            triggers.add(lesson, text, kind, cap=actor.rules.max_triggers)
    for column in given.masked_in(lesson):
        report.warn(row.line, say("A secret in its {column} was masked.", column=say(column)))
    report.updated += 1
    return [lesson.id]


def warnings(db: Database, actor: Actor, imported: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each such lesson's id, with what to tell the importer."""
    for id, other_id in _pairs(db, actor, imported):
        yield (
            id,
            say(
                "Lesson {id} has the same problem, and stays active. "
                "If this row replaces it, archive that one.",
                id=other_id,
            ),
        )


def _pairs(db: Database, actor: Actor, imported: Collection[str]) -> list[tuple[str, str]]:
    """Each with the lesson before it. No index holds the problems, so it is asked once a file."""
    if not imported:
        return []
    active = sa.select(Item).filter_by(
        workspace_id=actor.workspace_id, kind="lesson", status="active"
    )
    problem = Item.body["problem"].as_string()
    new_problems = active.with_only_columns(problem).where(Item.id >= min(imported))
    before = sa.func.lag(Item.id).over(partition_by=[problem, Item.domain], order_by=Item.id)
    pairs = active.with_only_columns(Item.id, before).where(problem.in_(new_problems))
    with db.read() as session:
        rows = session.execute(pairs)
        return sorted((id, other_id) for id, other_id in rows if other_id and id in imported)
