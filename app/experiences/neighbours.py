"""Finds the stored lessons that a given one may repeat or contradict."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.access.actor import Actor
from app.experiences import comparison
from app.experiences.models import Experience
from app.providers.embeddings import EmbeddingsUnavailable
from app.retrieval.search import Scope, Search
from app.runtime import Runtime
from app.text import is_chinese

ALL_STATUSES = ("active", "pending", "archived", "rejected")
MAX_RECENT = 50


@dataclass(frozen=True)
class Nearness:
    """Cosines on the calibrated scale; 0 where there is no embedding."""

    situation: float = 0.0
    advice: float = 0.0


def survey(
    rt: Runtime, actor: Actor, lesson: Any, scope: Scope, *, compare_advice: bool = False
) -> dict[str, Nearness]:
    """The slow part, done before the workspace's lock is taken."""
    search = Search(rt, actor, lesson.problem)
    others = [row for row in search.neighbours(scope, lesson.problem) if row.id != lesson.id]
    nearness = {other.id: Nearness() for other in others}
    if not search.vectors:
        return nearness
    calibration = search.calibration
    vectors = dict(search.vectors)
    for other in others:
        vectors |= other.vectors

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
            vectors |= zip(advice, search.space.embedder.embed(advice), strict=True)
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
) -> Sequence[tuple[Experience, Nearness]]:
    """Under the lock: the surveyed lessons as they are now, and any written since."""
    recent = (
        sa.select(Experience.id)
        .where(Experience.workspace_id == actor.workspace_id, Experience.revision > actor.revision)
        .order_by(Experience.revision.desc())
        .limit(MAX_RECENT)
    )
    ids = {*surveyed, *session.scalars(recent)}
    lessons = session.scalars(
        sa.select(Experience).where(Experience.id.in_(ids)).order_by(Experience.id)
    )
    return [
        (lesson, surveyed.get(lesson.id, Nearness()))
        for lesson in lessons
        if lesson.kind == kind and lesson.status != "deleted"
    ]
