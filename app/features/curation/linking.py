"""What a reviewer does with two lessons: link them, or let one take the other's place."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.lessons import gate, history, links, replacing, repository, triggers
from app.core.lessons.models import Event, Lesson
from app.core.lessons.replies import ConflictOut, ExperienceOut
from app.core.lessons.schemas import LinkCreate
from app.core.workspaces.actor import Actor
from app.features.curation import editing
from app.kit.database.engine import Database
from app.kit.errors import Invalid
from app.kit.messages import say
from app.kit.text import fold
from app.search.writer import IndexWriter

MAX_CONFLICTS = 200
COUNTS = ("hit_count", "succeeded", "failed", "evidence")


def link(db: Database, writer: IndexWriter, actor: Actor, id: str, request: LinkCreate) -> Lesson:
    why = _reason(request.kind, request.other_id)
    with editing.editing(db, writer, actor, id, "linked", why) as (session, lesson):
        other = repository.get(session, actor, request.other_id, field="other_id")
        if other is lesson or (
            other.kind != lesson.kind and request.kind in ("merge", "goes_with")
        ):
            raise Invalid("It can't be linked to that.", "Name another lesson.", field="other_id")
        if request.kind == "merge":
            merge(session, actor, lesson, other)
        elif request.kind == "supersedes":
            supersede(session, actor, lesson, other)
        else:
            with history.change(session, actor, other, "linked", _reason(request.kind, id)):
                earlier = links.between(lesson, other)
                if earlier in ("supersedes", "superseded_by"):
                    newer, older = (lesson, other) if earlier == "supersedes" else (other, lesson)
                    bring_back(session, actor, newer, older)
                links.join(lesson, other, request.kind)
    writer.wait_for(actor.workspace_id, [request.other_id])
    return lesson


def _reason(kind: str, other_id: str) -> str:
    return say("{link} {lesson}", link=say(kind), lesson=other_id)


def take_out(keeper: Lesson, copy: Lesson) -> None:
    """The keeper gives up the counts and triggers that a merge gave it."""
    for count in COUNTS:
        left = getattr(keeper, count) - getattr(copy, count)
        setattr(keeper, count, max(left, int(count == "evidence")))
    moved = {fold(triggers.as_trigger(text)) for text in triggers.all_texts(copy)}
    keeper.triggers = [item for item in keeper.triggers if fold(item["text"]) not in moved]


def bring_back(session: Session, actor: Actor, keeper: Lesson, retired: Lesson) -> None:
    """Put back a lesson that the keeper replaced or took in. Call it within recorded changes to both."""
    if retired.merged_into == keeper.id:
        take_out(keeper, retired)
    events = sa.select(Event.before).filter_by(lesson_id=retired.id).order_by(Event.version.desc())
    then: dict[str, Any] = next(
        (old for old in session.scalars(events) if old and "status" in old), {}
    )
    if then.get("status") == "pending":
        gate.hold(retired, then.get("review_reasons") or [gate.reason("held")])
    elif retired.status != "active":
        editing.set_status(session, actor, retired, "active")


def supersede(session: Session, actor: Actor, lesson: Lesson, other: Lesson) -> None:
    """Approve the lesson in the other's place. Call it within a recorded change to the lesson."""
    if other is lesson:
        raise Invalid("It can't supersede itself.", "Name other lessons.", field="other_ids")
    replacing.retire(session, actor, other, lesson)
    editing.set_status(session, actor, lesson, "active")


def worth_keeping(lesson: Lesson) -> tuple[bool, bool, int, str]:
    """Sorts first the one that is to take the others in."""
    return lesson.verdict != "helps", not lesson.reviewed, -lesson.hit_count, lesson.id


def merge(session: Session, actor: Actor, keeper: Lesson, copy: Lesson) -> None:
    """Move the copy's counts and triggers to the keeper. Call it within a recorded change to the keeper."""
    if copy.merged_into:
        return
    for count in COUNTS:
        setattr(keeper, count, getattr(keeper, count) + getattr(copy, count))
    cap = actor.rules.max_triggers
    for text in filter(None, (copy.problem, copy.source_query)):
        triggers.add(keeper, text, "written", cap=cap, run_id=copy.run_id)
    for item in copy.triggers:
        triggers.add(
            keeper,
            item["text"],
            item["kind"],
            cap=cap,
            run_id=item["run_id"],
            generated=item.get("generated", False),
        )
    with history.change(session, actor, copy, "merged", say("Into {lesson}", lesson=keeper.id)):
        links.join(keeper, copy, "supersedes")
        copy.merged_into = keeper.id
        gate.settle(copy, "archived")


def conflicts(db: Database, actor: Actor) -> list[ConflictOut]:
    """Each lesson in the queue for a conflict, beside the active one that it contradicts."""
    queued = repository.in_workspace(actor).filter_by(in_review=True).order_by(Lesson.id.desc())
    found = []
    with db.read() as session:
        for lesson in session.scalars(
            queued.where(repository.mentions(Lesson.review_reasons, '"conflict"')).limit(
                MAX_CONFLICTS
            )
        ).all():
            for other in repository.opponents(session, lesson):
                found.append(
                    ConflictOut(
                        lesson=ExperienceOut.model_validate(lesson),
                        other=ExperienceOut.model_validate(other),
                    )
                )
    return found
