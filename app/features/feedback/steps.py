"""What a run's verdict does to one lesson that was served in it. No database here."""

from datetime import datetime
from typing import Any

from app.core.lessons import confidence, gate, triggers
from app.core.lessons.models import Item
from app.core.runs.verdicts import Verdict
from app.core.workspaces.rules import Rules

# Where only failures are heard of, steps would sink every lesson. So such a failure counts only
# once this share of the runs that got the lesson have failed: a lower one if it misled the agent.
TELLING_SHARE = 0.5
TELLING_SHARE_IF_MISLED = 0.1


def _is_telling(lesson: Item, verdict: Verdict, *, is_counted: bool) -> bool:
    misled = verdict.bearing.get(lesson.id) == "misled"
    share = TELLING_SHARE_IF_MISLED if misled else TELLING_SHARE
    return lesson.failed + (not is_counted) >= share * lesson.retrieved


def step(
    lesson: Item, verdict: Verdict, earlier: dict[str, Any], rules: Rules, at: datetime
) -> dict[str, Any]:
    """Take back what an earlier verdict did, apply this one, and return what it did."""
    adopted = verdict.adopts(lesson.id)
    outcome = verdict.outcome if adopted else None
    intended = confidence.step_for(outcome or "", rules) * (0.5 if verdict.weak else 1)
    is_counted = earlier.get("outcome") == "failure"
    if verdict.inferred and not _is_telling(lesson, verdict, is_counted=is_counted):
        intended = 0.0
    if (earlier.get("outcome"), earlier.get("intended", 0)) == (outcome, intended):
        return earlier
    for sign, counted in ((-1, earlier.get("outcome")), (1, outcome)):
        lesson.hit_count += sign * (counted is not None)
        lesson.succeeded += sign * (counted == "success")
        lesson.failed += sign * (counted == "failure")
    done = {"outcome": outcome, "intended": intended, "step": 0.0}
    if lesson.status != "active" and not (lesson.status == "archived" and earlier.get("archived")):
        return earlier | done | {"step": earlier.get("step", 0.0)}

    current = confidence.decayed(lesson, rules, at)
    base = confidence.stepped(current, -earlier.get("step", 0), rules, reviewed=lesson.reviewed)
    moved = confidence.stepped(base, intended, rules, reviewed=lesson.reviewed)
    spared = confidence.is_spared(lesson, rules)
    if verdict.inferred and intended and moved < rules.archive_below and not spared:
        # Nobody reported this failure, so a person decides.
        gate.hold(lesson, [gate.reason("complained_of")])
    spared |= verdict.inferred
    confidence.anchor(lesson, max(moved, rules.archive_below) if spared else moved, at)
    done["step"] = round(lesson.confidence - base, 4)
    if lesson.confidence < rules.archive_below:
        gate.settle(lesson, "archived")
        return done | {"archived": True}
    lesson.status = "active"
    if intended > 0 and not lesson.reviewed and lesson.confidence >= rules.review_above:
        gate.hold(lesson, [gate.reason("reached_cap")])
    return done


def teach(lesson: Item, verdict: Verdict, query: str, run_id: str, rules: Rules) -> None:
    """Keep the query as a trigger or a counter-example, if the verdict names this lesson."""
    if lesson.id in verdict.irrelevant:
        triggers.learn(lesson, query, "counter", cap=rules.max_triggers, run_id=run_id)
    elif lesson.id in (verdict.adopted or ()) and verdict.outcome == "success":
        triggers.learn(lesson, query, "learned", cap=rules.max_triggers, run_id=run_id)
    elif verdict.outcome == "failure":
        triggers.forget_run(lesson, run_id, "learned")
