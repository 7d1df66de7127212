"""A conflict stays open until each of its sides is retired, put right, or declared no conflict."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.orm import Session

from app.core.lessons import admission, comparison, gate, history, links, repository
from app.core.lessons.models import Lesson
from app.core.workspaces.actor import Actor
from app.kit.messages import say


def _linked(session: Session, lesson: Lesson, ids: list[str]) -> list[Lesson]:
    found = (session.get(Lesson, id) for id in dict.fromkeys(ids))
    return [x for x in found if x and x.workspace_id == lesson.workspace_id]


def _differ_by_rule(first: Lesson, second: Lesson) -> bool:
    return comparison.contradicts(first, second, situation=1)


@contextmanager
def following(session: Session, actor: Actor, lesson: Lesson) -> Iterator[None]:
    """Keep the conflicts that the block does not settle. Call it within a recorded change."""
    queued_against = repository.opponents(session, lesson, "conflict")
    others = {*queued_against, *_linked(session, lesson, links.of_kind(lesson, "conflicts"))}
    differed = {other for other in others if _differ_by_rule(lesson, other)}
    was_active = lesson.status == "active"
    yield
    is_active = lesson.status == "active"
    for other in others:
        is_mended = other in differed and not _differ_by_rule(lesson, other)
        if is_mended and links.between(lesson, other) == "conflicts":
            links.part(lesson, other)
        is_open = not is_mended and links.between(lesson, other) in (None, "conflicts")
        if is_open and is_active and other.status == "active":
            if other in queued_against or not was_active:
                admission.note_conflict(lesson, other)
            continue
        _close(lesson, other)
        with history.change(session, actor, other, "linked", say("A conflict was decided")):
            _close(other, lesson)
    if is_active and not was_active:
        # It is back beside the one that had replaced it.
        for newer in _linked(session, lesson, links.of_kind(lesson, "superseded_by")):
            if newer.status == "active" and (
                lesson.kind == "fact" or _differ_by_rule(lesson, newer)
            ):
                admission.note_conflict(lesson, newer)


def _close(lesson: Lesson, other: Lesson) -> None:
    """One that is not served still waits for its approval."""
    if (
        lesson.status == "active"
        and (reason := gate.reason("conflict", other.id)) in lesson.review_reasons
    ):
        lesson.review_reasons = [x for x in lesson.review_reasons if x != reason]
        lesson.in_review = bool(lesson.review_reasons)
