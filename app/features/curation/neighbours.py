"""Finds the stored lessons that a given one may repeat or contradict."""

from collections.abc import Sequence

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.adapters.embeddings.embedder import EmbeddingsUnavailable
from app.core.lessons import comparison
from app.core.lessons.comparison import Nearness
from app.core.lessons.models import Lesson
from app.core.workspaces.actor import Actor
from app.kit.text import is_chinese
from app.search.scope import Scope
from app.search.searcher import Searcher

ALL_STATUSES = ("active", "pending", "archived", "rejected")
MAX_RECENT = 50


def survey(
    searcher: Searcher, actor: Actor, lesson: Lesson, scope: Scope, *, compare_advice: bool = False
) -> dict[str, Nearness]:
    """How near each neighbour is, by id. It embeds, so call it before taking the workspace's lock."""
    search = searcher.search(actor, lesson.problem)
    found = [x for x in search.neighbours(scope, lesson.problem) if x.lesson.id != lesson.id]
    others = [x.lesson for x in found]
    nearness = {other.id: Nearness() for other in others}
    if not search.vectors:
        return nearness
    calibration = search.calibration
    vectors = dict(search.vectors)
    for item in found:
        vectors |= item.vectors

    def cosine(first: str, second: str) -> float:
        if first not in vectors or second not in vectors:
            return 0.0
        return calibration.cosine(
            vectors[first], vectors[second], [is_chinese(first), is_chinese(second)]
        )

    close = [x for x in others if cosine(lesson.problem, x.problem) >= comparison.RELATED_MEANING]
    if close and compare_advice:
        advice = [x.right_action for x in (lesson, *close)]
        try:
            vectors |= zip(advice, search.model.embed(advice), strict=True)
        except EmbeddingsUnavailable:
            return nearness
    return nearness | {
        x.id: Nearness(
            cosine(lesson.problem, x.problem), cosine(lesson.right_action, x.right_action)
        )
        for x in close
    }


def current(
    session: Session, actor: Actor, kind: str, surveyed: dict[str, Nearness]
) -> Sequence[tuple[Lesson, Nearness]]:
    """Under the lock: the surveyed lessons as they are now, and any written since."""
    recent = (
        sa.select(Lesson.id)
        .where(Lesson.workspace_id == actor.workspace_id, Lesson.revision > actor.revision)
        .order_by(Lesson.revision.desc())
        .limit(MAX_RECENT)
    )
    ids = {*surveyed, *session.scalars(recent)}
    lessons = session.scalars(sa.select(Lesson).where(Lesson.id.in_(ids)).order_by(Lesson.id))
    return [
        (lesson, surveyed.get(lesson.id, Nearness()))
        for lesson in lessons
        if lesson.kind == kind and lesson.status != "deleted"
    ]
