"""How confidence moves. Pure functions, with the clock passed in."""

from datetime import datetime

from app.core.knowledge.models import Item
from app.core.workspaces.rules import Rules

SECONDS_A_DAY = 86_400


def decayed(lesson: Item, rules: Rules, at: datetime) -> float:
    """The lesson's confidence at that time, however often decay has run before."""
    if lesson.verdict == "helps" or lesson.is_steady:
        return float(lesson.confidence)
    half_life = rules.domain_half_life_days if lesson.domain else rules.general_half_life_days
    days = max((at - lesson.anchored_at).total_seconds(), 0) / SECONDS_A_DAY
    return round(float(lesson.anchor_confidence * 0.5 ** (days / half_life)), 4)


def is_spared(lesson: Item, rules: Rules) -> bool:
    """Whether low confidence may not archive it: it is being measured, or has been shown to help."""
    return bool(rules.holdout_rate) or lesson.verdict == "helps"


def step_for(outcome: str, rules: Rules) -> float:
    return {"success": rules.success_step, "failure": -rules.failure_step}.get(outcome, 0.0)


def stepped(confidence: float, step: float, rules: Rules, *, reviewed: bool) -> float:
    ceiling = 1.0 if reviewed else max(rules.review_above, confidence)
    return round(min(max(confidence + step, 0.0), ceiling), 4)


def anchor(lesson: Item, confidence: float, at: datetime) -> None:
    lesson.confidence = lesson.anchor_confidence = confidence
    lesson.anchored_at = at


def renew(lesson: Item, at: datetime) -> None:
    """Undo the decay since the lesson's last use. That is no step: it never gains by it."""
    anchor(lesson, lesson.anchor_confidence, at)
