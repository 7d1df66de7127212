"""What a reviewer does to a stored lesson."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from sqlalchemy.orm import Session

from app.core.lessons import admission, confidence, gate, history, links, repository, triggers
from app.core.lessons.models import Event, Lesson
from app.core.lessons.schemas import ExperienceUpdate, RestoreRequest, ReviewDecision, TriggerCreate
from app.core.workspaces.actor import Actor
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.errors import Conflict, Invalid, NotFound
from app.search.writer import IndexWriter


@contextmanager
def editing(
    db: Database,
    writer: IndexWriter,
    actor: Actor,
    id: str,
    action: str,
    note: str | None = None,
    *,
    even_deleted: bool = False,
) -> Iterator[tuple[Session, Lesson]]:
    actor.require("reviewer")
    with db.write(actor.workspace_id) as session:
        lesson = repository.get(session, actor, id, even_deleted=even_deleted)
        with history.change(session, actor, lesson, action, note):
            yield session, lesson
            gate.follow_expiry(lesson, now())
        admission.ask_for_hints(session, [lesson])
    writer.wait_for(actor.workspace_id, [id])


def _apply(session: Session, actor: Actor, lesson: Lesson, changes: dict[str, Any]) -> None:
    if "scene" in changes:
        changes["scene"] = actor.scene(changes["scene"])
    changes = {name: value for name, value in changes.items() if getattr(lesson, name) != value}
    if "scene" in changes:
        lesson.proposed_scene = None
    if "problem" in changes:
        triggers.outdate_hints(lesson)
    # The half-life goes with the layer, so a move must not apply the new one to the past.
    if changes.keys() & {"confidence", "domain"}:
        confidence.anchor(lesson, changes.get("confidence", lesson.confidence), now())
    for name, value in changes.items():
        setattr(lesson, name, value)
    if changes and lesson.status == "active":
        lesson.reviewed = True
        gate.settle(lesson, "active")
    if changes.keys() & set(history.CONTENT):
        twin = repository.twin_of(session, actor, lesson)
        if twin and twin.status == "active":
            raise Conflict(
                f"Experience {twin.id} says exactly that already.",
                "Edit that one, or delete this one.",
                field="right_action",
            )


def set_status(session: Session, actor: Actor, lesson: Lesson, status: str) -> None:
    if status == "pending":
        if lesson.status != "pending":
            gate.hold(lesson, [gate.reason("held")])
        return
    if status == "active" and lesson.has_expired(now()):
        lesson.expires_at = None
    if status == "active" and (
        lesson.status != "active" or not lesson.reviewed or lesson.in_review
    ):
        lesson.reviewed, lesson.merged_into = True, None
        if lesson.verdict == "harms":
            lesson.start_experiment()
        # Approved beside what it seemed to contradict, it is not to be held for that again.
        for other in repository.opponents(session, lesson):
            links.join(lesson, other, "distinct")
        # Below the threshold, the next decay would archive it again.
        fit = lesson.confidence >= actor.rules.archive_below
        confidence.anchor(
            lesson, lesson.confidence if fit else actor.rules.default_confidence, now()
        )
    gate.settle(lesson, status)


def update(
    db: Database, writer: IndexWriter, actor: Actor, id: str, request: ExperienceUpdate
) -> Lesson:
    with editing(db, writer, actor, id, "edited", request.note) as (session, lesson):
        _apply(session, actor, lesson, request.changes())
        if request.status:
            set_status(session, actor, lesson, request.status)
        elif (
            lesson.status == "active"
            and lesson.confidence < actor.rules.archive_below
            and request.confidence is not None
        ):
            gate.settle(lesson, "archived")
    return lesson


def review(
    db: Database, writer: IndexWriter, actor: Actor, id: str, request: ReviewDecision
) -> Lesson:
    approved = request.decision == "approve"
    with editing(db, writer, actor, id, "approved" if approved else "rejected", request.note) as (
        session,
        lesson,
    ):
        _apply(session, actor, lesson, request.changes())
        set_status(session, actor, lesson, "active" if approved else "rejected")
    return lesson


def delete(db: Database, writer: IndexWriter, actor: Actor, id: str) -> None:
    with editing(db, writer, actor, id, "deleted") as (_, lesson):
        gate.settle(lesson, "deleted")


def restore(
    db: Database, writer: IndexWriter, actor: Actor, id: str, request: RestoreRequest
) -> Lesson:
    """Bring back a version's wording, confidence and status. The counts keep counting."""
    note = request.note or f"Version {request.version}"
    with editing(db, writer, actor, id, "restored", note, even_deleted=True) as (session, lesson):
        event = session.get(Event, (id, request.version))
        if event is None:
            raise NotFound(
                "There is no such version.", "Pick one from the history.", field="version"
            )
        if event.after["status"] == "deleted":
            raise Invalid("That version is the deletion.", "Pick an earlier one.", field="version")
        fields = {
            name: event.after.get(name) for name in (*history.CONTENT, "confidence", "guards")
        }
        date = event.after.get("expires_at")
        _apply(session, actor, lesson, fields)
        set_status(session, actor, lesson, event.after["status"])
        # Set last, since approving would remove a date that has passed.
        lesson.expires_at = datetime.fromisoformat(date) if date else None
    return lesson


def add_trigger(
    db: Database, writer: IndexWriter, actor: Actor, id: str, request: TriggerCreate
) -> Lesson:
    with editing(db, writer, actor, id, "trigger") as (_, lesson):
        triggers.add(lesson, request.text, request.kind, cap=actor.rules.max_triggers)
    return lesson


def remove_trigger(
    db: Database, writer: IndexWriter, actor: Actor, id: str, trigger_id: str
) -> None:
    with editing(db, writer, actor, id, "trigger") as (_, lesson):
        kept = [item for item in lesson.triggers if item["id"] != trigger_id]
        if kept == lesson.triggers:
            raise NotFound(
                "It has no such trigger.", "Take an id from its `triggers`.", field="trigger_id"
            )
        lesson.triggers = kept
