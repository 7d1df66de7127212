"""What a reviewer does to a stored lesson."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy.orm import Session

from app.core.lessons import (
    admission,
    confidence,
    gate,
    history,
    links,
    replacing,
    repository,
    triggers,
)
from app.core.lessons.models import Lesson
from app.core.lessons.schemas import FIELDS_OF, ExperienceUpdate, ReviewDecision, TriggerCreate
from app.core.runs import cases
from app.core.workspaces.actor import Actor
from app.features.curation import conflicts, versions
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.errors import Conflict, Invalid, NotFound
from app.kit.messages import say
from app.kit.text import one_line
from app.search.writer import IndexWriter

_ACTS = {"active": "approved", "pending": "held", "archived": "archived", "rejected": "rejected"}


@contextmanager
def editing(
    db: Database,
    writer: IndexWriter | None,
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
            replaced = replacing.unreviewed(session, lesson)
            with conflicts.following(session, actor, lesson):
                yield session, lesson
            gate.follow_expiry(lesson, now())
            if lesson.status in ("rejected", "deleted"):
                replacing.put_back(session, actor, lesson, replaced)
            replacing.retire_older_answers(session, actor, lesson, is_newest=False)
        admission.ask_model_about(session, [lesson])
    if writer:
        writer.wait_for(actor.workspace_id, [id])


def _in_columns(lesson: Lesson, changes: dict[str, Any]) -> dict[str, Any]:
    """The changes, with a fact's or an example's fields in the columns that hold them."""
    own, changes = FIELDS_OF.get(lesson.kind, {}), dict(changes)
    foreign = {name for fields in FIELDS_OF.values() for name in fields} - own.keys()
    foreign |= {"pinned"} if lesson.kind != "lesson" and changes.get("pinned") else set()
    if wrong := changes.keys() & foreign:
        raise Invalid("This kind has no such field.", "Check it against /docs.", field=min(wrong))
    for name, columns in own.items():
        edited = (changes[x] for x in columns if changes.get(x) not in (None, getattr(lesson, x)))
        if value := changes.pop(name, None) or next(edited, None):
            changes |= dict.fromkeys(columns, one_line(value) if lesson.kind == "fact" else value)
    return changes


def apply_changes(session: Session, actor: Actor, lesson: Lesson, changes: dict[str, Any]) -> None:
    changes = _in_columns(lesson, changes)
    if "scene" in changes:
        changes["scene"] = actor.scene(changes["scene"])
    changes = {name: value for name, value in changes.items() if getattr(lesson, name) != value}
    if "scene" in changes:
        lesson.proposed_scene = None
    if "problem" in changes:
        triggers.outdate_hints(lesson)
    if changes.keys() & {"problem", "only_for", "domain"}:
        lesson.needs_comparing = lesson.kind == "fact"
    # The half-life goes with the layer, so a move must not apply the new one to the past.
    if changes.keys() & {"confidence", "domain", "pinned"}:
        confidence.anchor(lesson, changes.get("confidence", lesson.confidence), now())
    cases.follow_answer(session, lesson, changes.get("right_action", lesson.right_action))
    for name, value in changes.items():
        setattr(lesson, name, value)
    if changes and lesson.status == "active":
        lesson.reviewed = True
        gate.settle(lesson, "active")
    if changes.keys() & {*history.CONTENT, "only_for"}:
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
        # Others may have come into service while it waited.
        lesson.needs_comparing |= lesson.kind == "fact" and lesson.status != "active"
        if lesson.verdict == "harms":
            lesson.start_experiment()
        # Below the threshold, the next decay would archive it again.
        fit = lesson.confidence >= actor.rules.archive_below
        confidence.anchor(
            lesson, lesson.confidence if fit else actor.rules.default_confidence, now()
        )
    is_back = lesson.status != "active"
    gate.settle(lesson, status)
    replacing.retire_older_answers(session, actor, lesson, is_newest=is_back)


def update(
    db: Database, writer: IndexWriter, actor: Actor, id: str, request: ExperienceUpdate
) -> Lesson:
    with updating(db, actor, id, request) as lesson:
        pass
    writer.wait_for(actor.workspace_id, [id])
    return lesson


@contextmanager
def updating(db: Database, actor: Actor, id: str, request: ExperienceUpdate) -> Iterator[Lesson]:
    """The block may change more, in the same version. It does not wait for the index."""
    action = "edited" if request.changes() else _ACTS.get(request.status or "", "edited")
    with editing(
        db,
        None,
        actor,
        id,
        action,
        request.note,
        seen=request.version,
        keep_measurement=request.keep_measurement,
    ) as (session, lesson):
        if request.kind and lesson.kind != request.kind:
            _make_example(session, actor, lesson)
        apply_changes(session, actor, lesson, request.changes())
        if request.status:
            set_status(session, actor, lesson, request.status)
        elif (
            lesson.status == "active"
            and lesson.confidence < actor.rules.archive_below
            and request.confidence is not None
            and not lesson.is_steady
        ):
            gate.settle(lesson, "archived")
        yield lesson


def _make_example(session: Session, actor: Actor, lesson: Lesson) -> None:
    if lesson.kind != "correction":
        raise Invalid("Only a correction can become an example.", "Write a new one.", field="kind")
    lesson.kind, lesson.only_for = "example", lesson.app
    lesson.draft = lesson.wrong_action = None
    set_status(session, actor, lesson, "active")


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
        for other in (
            repository.opponents(session, lesson) if approved and request.keep_both else ()
        ):
            links.join(lesson, other, "distinct")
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
