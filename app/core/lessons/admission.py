"""How a new lesson enters the store."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy.orm import Session

from app.core.lessons import comparison, confidence, gate, history
from app.core.lessons.comparison import Nearness
from app.core.lessons.models import Lesson, ReviewReason
from app.core.lessons.schemas import ExperienceCreate
from app.core.workspaces.actor import Actor
from app.kit.clock import now


def draft(actor: Actor, fields: ExperienceCreate, **extra: Any) -> Lesson:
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
    lesson = Lesson(**values | extra)
    initial = actor.rules.default_confidence if fields.confidence is None else fields.confidence
    confidence.anchor(lesson, initial, now())
    return lesson


def admit(
    session: Session,
    actor: Actor,
    lesson: Lesson,
    near: Sequence[tuple[Lesson, Nearness]],
    *,
    doubts: Sequence[ReviewReason] = (),
    why: str | None = None,
) -> None:
    """Store a new lesson, held for review if the gate or the caller has a reason."""
    if lesson.confidence < actor.rules.archive_below:
        lesson.status = "archived"
    elif not lesson.reviewed:
        reasons = [*gate.reasons_to_hold(lesson, actor.rules), *doubts]
        reasons += [
            gate.reason("conflict", other.id)
            for other, nearness in near
            if other.status == "active"
            and comparison.contradicts(lesson, other, situation=nearness.situation)
        ]
        if reasons:
            gate.hold(lesson, reasons)
    history.add(session, actor, lesson, why)
