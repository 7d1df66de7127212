"""Who goes without which lesson, and what the outcomes do. No database here.

Draws are made for a conversation, since a lesson that was shown once stays in its history.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from app.core.lessons import gate
from app.core.lessons.models import Item
from app.core.runs.retrievals import Assignment
from app.core.workspaces.rules import Rules
from app.features.feedback import statistics
from app.features.feedback.statistics import Entered, Tallies
from app.kit.text import draw

# A lesson that is known to help is withheld this much less often.
PROVEN_SHARE = 0.25


def overall_id(workspace_id: int) -> str:
    return f"workspace {workspace_id}"


@dataclass(frozen=True)
class Sides:
    """A conversation's side in the overall experiment and, by id, in that of each lesson it met."""

    overall: Assignment | None = None
    lessons: Mapping[str, Assignment | None] = field(default_factory=dict)

    def withholds(self, lesson_id: str) -> bool:
        return any(side["withheld"] for side in (self.overall, self.lessons[lesson_id]) if side)


def _assign(lesson: Item, conversation: str, rules: Rules) -> Assignment:
    rate = rules.holdout_rate * (PROVEN_SHARE if lesson.verdict == "helps" else 1)
    withheld = draw("holdout", conversation, lesson.id, lesson.experiment) < rate
    return {"experiment": lesson.experiment, "rate": rate, "withheld": withheld}


def draw_sides(earlier: Sides, lessons: Sequence[Item], conversation: str, rules: Rules) -> Sides:
    """The sides once the conversation has met these lessons too. It keeps those that it has."""
    if not (rules.holdout_rate and lessons):
        return Sides(lessons=dict.fromkeys(lesson.id for lesson in lessons))
    overall, rate = earlier.overall, rules.holdout_rate
    if not earlier.lessons and len(lessons) == 1:
        # Without its only lesson it has none, so one draw serves both experiments.
        side = _assign(lessons[0], conversation, rules)
        return Sides({**side, "experiment": 0}, {lessons[0].id: side})
    if not earlier.lessons:
        overall = {"experiment": 0, "rate": rate, "withheld": draw("overall", conversation) < rate}
    # A conversation that gets no lesson at all says nothing about any one of them.
    gets_none = overall and overall["withheld"]
    new = {x.id: None if gets_none else _assign(x, conversation, rules) for x in lessons}
    return Sides(overall, {**new, **earlier.lessons})


def tallied(
    tallies: Tallies, rate: str, withheld: bool, outcome: str, count: int = 1
) -> dict[str, list[int]]:
    """The tallies with so many more conversations of this outcome.

    One counts where it was assigned, adopted or not: only the shown side could be filtered.
    """
    counted = {key: list(tally) for key, tally in tallies.items()}
    if outcome in ("success", "failure"):
        tally = counted.setdefault(rate, [0, 0, 0, 0])
        tally[2 * withheld] += count
        tally[2 * withheld + 1] += count * (outcome == "success")
    return counted


def judge(lesson: Item, tallies: Tallies, entered: Entered) -> None:
    """Give the lesson the verdict that its tallies bear out, and withdraw it if it harms."""
    if lesson.status != "active":
        return
    found = statistics.estimate(tallies, entered)
    lesson.verdict = found.verdict
    if found.verdict == "harms":
        gate.hold(lesson, [gate.reason("harms")])
    elif found.uneven and not lesson.uneven_reported:
        lesson.uneven_reported = True
        gate.hold(lesson, [gate.reason("uneven_outcomes")])
