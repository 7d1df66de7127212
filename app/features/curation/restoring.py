"""Brings back an earlier version of a lesson, or takes back one act."""

from collections.abc import Mapping
from contextlib import ExitStack
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.lessons import (
    comparison,
    confidence,
    gate,
    history,
    links,
    removed_triggers,
    replacing,
    repository,
)
from app.core.lessons.models import Event, Exposure, Lesson
from app.core.lessons.schemas import RestoreRequest
from app.core.runs import cases
from app.core.runs.retrievals import Enrolment
from app.core.workspaces.actor import Actor
from app.features.curation import editing, linking, versions
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.errors import Conflict, Invalid, NotFound
from app.kit.messages import say
from app.search.writer import IndexWriter

# What it tells the agent. The tool and its parameters are part of the advice.
_WORDING = (*history.WORDING, "parameters")
_RESTORED = (*history.CONTENT, "guards", "confidence", "status", "expires_at")
_UNDOABLE = (
    *history.CONTENT,
    *history.REACH,
    "kind",
    "guards",
    "status",
    "reviewed",
    "in_review",
    "review_reasons",
)


def _event(session: Session, id: str, version: int) -> Event:
    if (event := session.get(Event, (id, version))) is None:
        raise NotFound("There is no such version.", "Pick one from the history.", field="version")
    return event


def _date(fields: Mapping[str, Any]) -> datetime | None:
    return datetime.fromisoformat(date) if (date := fields.get("expires_at")) else None


def changes(
    lesson: Lesson, then: Mapping[str, Any], *, wording_only: bool = False
) -> dict[str, Any]:
    """The fields that restoring this version, an event's `after`, would change, with its values.

    For its example questions, see `removed_triggers.as_of`.
    """
    names = _WORDING if wording_only else (*_RESTORED, *(then.keys() & history.REACH))
    current = history.snapshot(lesson)
    return {name: then.get(name) for name in names if then.get(name) != current[name]}


def restore(
    db: Database,
    writer: IndexWriter,
    actor: Actor,
    id: str,
    request: RestoreRequest,
    seen: int | None = None,
) -> Lesson:
    note = request.note or say("Version {number}", number=request.version)
    with editing.editing(db, writer, actor, id, "restored", note, even_deleted=True, seen=seen) as (
        session,
        lesson,
    ):
        then, before = _event(session, id, request.version).after, history.snapshot(lesson)
        if then["status"] == "deleted":
            raise Invalid("That version is the deletion.", "Pick an earlier one.", field="version")
        changed = changes(lesson, then, wording_only=request.wording_only)
        edits = {name: x for name, x in changed.items() if name not in ("status", "expires_at")}
        editing.apply_changes(session, actor, lesson, edits)
        if not request.wording_only:
            _restore_status(session, actor, lesson, then)
            _restore_triggers(session, lesson, then, before)
    return lesson


def _restore_status(
    session: Session, actor: Actor, lesson: Lesson, then: Mapping[str, Any]
) -> None:
    status, warnings = then["status"], then.get("review_reasons", [])
    lesson.expires_at = _date(then)
    if status == "active" and lesson.has_expired(now()):
        # Approving it would remove the date.
        status, warnings = "pending", [gate.reason("expired")]
    if status == "pending" and warnings:
        gate.hold(lesson, warnings)
    if status == "active" and lesson.status != "active":
        for newer in _successors(session, lesson):
            _take_place_back(session, actor, lesson, newer)
    editing.set_status(session, actor, lesson, status)


def _successors(session: Session, lesson: Lesson) -> list[Lesson]:
    """The served items that stand in its place, though others may have stood there in between."""
    line = [lesson]
    for older in line:
        found = (session.get(Lesson, id) for id in links.of_kind(older, "superseded_by"))
        line += [x for x in found if x and x.workspace_id == lesson.workspace_id and x not in line]
    return [x for x in line[1:] if x.status == "active"]


def _take_place_back(session: Session, actor: Actor, lesson: Lesson, newer: Lesson) -> None:
    """Of two that disagree only the newer is served, so that one has to give way."""
    is_merged = lesson.merged_into == newer.id
    if is_merged or (
        lesson.kind == "lesson" and not comparison.contradicts(lesson, newer, situation=1)
    ):
        why = say("{link} {lesson}", link=say("distinct"), lesson=lesson.id)
        with history.change(session, actor, newer, "linked", why):
            if is_merged:
                linking.take_out(newer, lesson)
            links.join(lesson, newer, "distinct")
    elif replacing.reaches_as_far(lesson, newer):
        replacing.retire(session, actor, newer, lesson)
    elif lesson.kind != "example":
        raise Conflict(
            say("Experience {id} has taken its place, and serves others too.", id=newer.id),
            "Switch that one off first, or edit it instead.",
            field="version",
        )


def _restore_triggers(
    session: Session, lesson: Lesson, then: Mapping[str, Any], before: Mapping[str, Any]
) -> None:
    ids = then.get("trigger_ids", before["trigger_ids"])
    lesson.triggers = removed_triggers.as_of(session, lesson, ids)
    if history.snapshot(lesson) == before and set(ids) - set(before["trigger_ids"]):
        raise Conflict(
            "That version differs only by example questions whose words are no longer kept.",
            "Add them again by hand.",
            field="version",
        )


def undo(db: Database, writer: IndexWriter, actor: Actor, acts: Mapping[str, int]) -> None:
    """Take back the acts that made these versions, by lesson id: all of them, or none."""
    actor.require("reviewer")
    with db.write(actor.workspace_id) as session, ExitStack() as recording:
        lessons = [repository.get(session, actor, id, even_deleted=True) for id in acts]
        # All are watched before any changes, since a link is kept on both of its ends.
        for lesson in lessons:
            versions.require_unchanged(session, lesson, acts[lesson.id])
            note = say("Version {number}", number=acts[lesson.id])
            recording.enter_context(
                history.change(session, actor, lesson, "undone", note, keep_measurement=True)
            )
        for lesson in lessons:
            before = _event(session, lesson.id, acts[lesson.id]).before or {}
            _revert(session, actor, lesson, before)
    writer.wait_for(actor.workspace_id, list(acts))


def _revert(session: Session, actor: Actor, lesson: Lesson, before: Mapping[str, Any]) -> None:
    cases.follow_answer(session, lesson, before.get("right_action", lesson.right_action))
    for name in before.keys() & _UNDOABLE:
        setattr(lesson, name, before[name])
    if measured := before.get("measurement"):
        for name, value in measured.items():
            setattr(lesson, name, value)
        begun_since = sa.delete(Exposure).where(Exposure.experiment > lesson.experiment)
        session.execute(begun_since.filter_by(lesson_id=lesson.id))
        enrolled_since = sa.delete(Enrolment).where(Enrolment.experiment > lesson.experiment)
        session.execute(enrolled_since.filter_by(subject=lesson.id))
    if "expires_at" in before:
        lesson.expires_at = _date(before)
    if "trigger_ids" in before:
        lesson.triggers = removed_triggers.as_of(session, lesson, before["trigger_ids"])
    if "confidence" in before:
        confidence.anchor(lesson, before["confidence"], now())
    for link in [link for link in lesson.links if link not in before.get("links", lesson.links)]:
        other = session.get(Lesson, link["id"])
        earlier = next((old for old in before["links"] if old["id"] == link["id"]), None)
        if other and other.workspace_id == actor.workspace_id and earlier:
            links.join(lesson, other, earlier["kind"], learned=earlier["learned"])
        elif other and other.workspace_id == actor.workspace_id:
            links.part(lesson, other)
    for link in before.get("links", ()):
        other = session.get(Lesson, link["id"])
        if other and other.workspace_id == actor.workspace_id and not links.between(lesson, other):
            links.join(lesson, other, link["kind"], learned=link["learned"])
