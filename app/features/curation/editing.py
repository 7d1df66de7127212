"""What a reviewer does to a stored lesson."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy.orm import Session

from app.core.lessons import admission, confidence, gate, history, links, repository, triggers
from app.core.lessons.models import Lesson
from app.core.lessons.schemas import ExperienceUpdate, ReviewDecision, TriggerCreate
from app.core.workspaces.actor import Actor
from app.features.curation import versions
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.errors import Conflict, NotFound
from app.kit.messages import say
from app.search.writer import IndexWriter

_ACTS = {"active": "approved", "pending": "held", "archived": "archived", "rejected": "rejected"}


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
    seen: int | None = None,
    keep_measurement: bool = False,
) -> Iterator[tuple[Session, Lesson]]:
    actor.require("reviewer")
    with db.write(actor.workspace_id) as session:
        lesson = repository.get(session, actor, id, even_deleted=even_deleted)
        versions.require_unchanged(session, lesson, seen)
        with history.change(
            session, actor, lesson, action, note, keep_measurement=keep_measurement
        ):
            yield session, lesson
            gate.follow_expiry(lesson, now())
        admission.ask_for_hints(session, [lesson])
    writer.wait_for(actor.workspace_id, [id])


def apply_changes(session: Session, actor: Actor, lesson: Lesson, changes: dict[str, Any]) -> None:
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
                say("Experience {id} says exactly that already.", id=twin.id),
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
    action = "edited" if request.changes() else _ACTS.get(request.status or "", "edited")
    with editing(
        db,
        writer,
        actor,
        id,
        action,
        request.note,
        seen=request.version,
        keep_measurement=request.keep_measurement,
    ) as (session, lesson):
        apply_changes(session, actor, lesson, request.changes())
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
    action = "approved" if approved else "rejected"
    with editing(
        db,
        writer,
        actor,
        id,
        action,
        request.note,
        seen=request.version,
        keep_measurement=request.keep_measurement,
    ) as (session, lesson):
        apply_changes(session, actor, lesson, request.changes())
        set_status(session, actor, lesson, "active" if approved else "rejected")
    return lesson


def delete(
    db: Database,
    writer: IndexWriter,
    actor: Actor,
    id: str,
    note: str | None = None,
    seen: int | None = None,
) -> Lesson:
    with editing(db, writer, actor, id, "deleted", note, seen=seen) as (_, lesson):
        gate.settle(lesson, "deleted")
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
