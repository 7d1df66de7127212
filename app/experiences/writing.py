"""How a new lesson enters the store."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy.orm import Session

from app.access import receipts
from app.access.actor import Actor
from app.db import now
from app.experiences import comparison, confidence, gate, history, neighbours, repository
from app.experiences.models import Experience
from app.experiences.neighbours import Nearness
from app.experiences.schemas import ExperienceCreate
from app.retrieval.search import Scope
from app.runtime import Runtime


def draft(actor: Actor, fields: ExperienceCreate, **extra: Any) -> Experience:
    """A lesson that is not stored yet."""
    values: dict[str, Any] = fields.model_dump(include={*history.CONTENT, "run_id"}) | {
        "scene": actor.scene(fields.scene),
        "workspace_id": actor.workspace_id,
        "app": actor.name,
        "app_id": actor.app_id,
        "kind": "lesson",
        "status": "active",
        "triggers": [],
        "links": [],
        "verdict": "undecided",
        "hit_count": 0,
        "evidence": 1,
        "reviewed": actor.can("reviewer"),
        "in_review": False,
        "review_reasons": [],
    }
    lesson = Experience(**values | extra)
    initial = actor.rules.default_confidence if fields.confidence is None else fields.confidence
    confidence.anchor(lesson, initial, now())
    return lesson


def admit(
    session: Session,
    actor: Actor,
    lesson: Experience,
    near: Sequence[tuple[Experience, Nearness]],
    *,
    suspicions: Sequence[str] = (),
    why: str | None = None,
) -> None:
    """Store a new lesson, held for review if the gate says so."""
    if lesson.confidence < actor.rules.archive_below:
        lesson.status = "archived"
    elif not lesson.reviewed:
        reasons = gate.reasons_to_hold(lesson, actor.rules)
        reasons += [r for r in map(gate.reason, suspicions) if r not in reasons]
        reasons += [
            gate.reason("conflict", other.id)
            for other, nearness in near
            if other.status == "active"
            and comparison.contradicts(lesson, other, situation=nearness.situation)
        ]
        if reasons:
            gate.hold(lesson, reasons)
    history.add(session, actor, lesson, why)


def create(
    rt: Runtime,
    actor: Actor,
    lesson: Experience,
    idempotency_key: str | None = None,
    *,
    suspicions: Sequence[str] = (),
) -> tuple[Experience, bool]:
    """Return the lesson that stands, and whether it is new."""
    scope = Scope(lesson.kind, domains=[lesson.domain])
    surveyed = {} if lesson.reviewed else neighbours.survey(rt, actor, lesson, scope)
    with rt.db.write(actor.workspace_id) as session:
        earlier = receipts.find(session, actor, "experiences", idempotency_key)
        standing = (
            repository.get(session, actor, earlier)
            if earlier
            else repository.twin_of(session, actor, lesson)
        )
        if standing is None:
            admit(
                session,
                actor,
                lesson,
                neighbours.current(session, actor, lesson.kind, surveyed),
                suspicions=suspicions,
            )
        stored = standing or lesson
        receipts.keep(session, actor, "experiences", idempotency_key, stored.id)
    rt.indexer.refresh(actor.workspace_id, [stored.id])
    return stored, standing is None
