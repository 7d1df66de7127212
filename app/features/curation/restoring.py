"""Brings back an earlier version of a lesson, or takes back one act."""

from collections.abc import Mapping
from contextlib import ExitStack
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.lessons import confidence, gate, history, links, repository
from app.core.lessons.models import Event, Exposure, Lesson
from app.core.lessons.schemas import RestoreRequest
from app.core.runs.retrievals import Enrolment
from app.core.workspaces.actor import Actor
from app.features.curation import editing, versions
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.errors import Invalid, NotFound
from app.kit.messages import say
from app.search.writer import IndexWriter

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


def restore(
    db: Database,
    writer: IndexWriter,
    actor: Actor,
    id: str,
    request: RestoreRequest,
    seen: int | None = None,
) -> Lesson:
    """Bring back a version's wording and, unless told not to, its confidence, status and warnings."""
    note = request.note or say("Version {number}", number=request.version)
    with editing.editing(db, writer, actor, id, "restored", note, even_deleted=True, seen=seen) as (
        session,
        lesson,
    ):
        then = _event(session, id, request.version).after
        if then["status"] == "deleted":
            raise Invalid("That version is the deletion.", "Pick an earlier one.", field="version")
        names = [*history.CONTENT, "guards"]
        if not request.wording_only:
            names += ["confidence", *(then.keys() & history.REACH)]
        editing.apply_changes(session, actor, lesson, {name: then.get(name) for name in names})
        if not request.wording_only:
            warnings = then.get("review_reasons", [])
            if then["status"] == "pending" and warnings:
                gate.hold(lesson, warnings)
            editing.set_status(session, actor, lesson, then["status"])
        # Set last, since approving would remove a date that has passed.
        lesson.expires_at = _date(then)
    return lesson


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
