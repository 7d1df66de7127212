"""The experiment on each lesson: who goes without it, and what the outcomes do. No database here."""

from app.core.lessons import gate
from app.core.lessons.models import Lesson
from app.core.runs.models import Assignment
from app.core.workspaces.rules import Rules
from app.features.feedback import statistics
from app.kit.text import draw

# A lesson that is known to help is withheld this much less often.
PROVEN_SHARE = 0.25


def assign(lesson: Lesson, run_id: str, rules: Rules) -> Assignment | None:
    """This run's side in the lesson's experiment, or None if nothing is being measured."""
    if not rules.holdout_rate:
        return None
    rate = rules.holdout_rate * (PROVEN_SHARE if lesson.verdict == "helps" else 1)
    withheld = draw("holdout", run_id, lesson.id, lesson.experiment) < rate
    return {"experiment": lesson.experiment, "rate": rate, "withheld": withheld}


def count(lesson: Lesson, assigned: Assignment, earlier: str | None, outcome: str) -> None:
    """Replace the run's earlier outcome with this one.

    Every run counts where it was assigned, adopted or not: only the shown side could be filtered.
    """
    if assigned["experiment"] != lesson.experiment or earlier == outcome:
        return
    rate, side = str(assigned["rate"]), 2 * assigned["withheld"]
    tally = list(lesson.tallies.get(rate, (0, 0, 0, 0)))
    for sign, counted in ((-1, earlier), (1, outcome)):
        tally[side] += sign * (counted in ("success", "failure"))
        tally[side + 1] += sign * (counted == "success")
    lesson.tallies = lesson.tallies | {rate: tally}
    lesson.has_tallies = True
    if lesson.status != "active":
        return
    found = statistics.estimate(lesson.tallies)
    lesson.verdict = found.verdict
    if found.verdict == "harms":
        low, high = found.interval
        evidence = (
            f" Success changed by {found.lift:+.0%} with it (interval {low:+.0%} to {high:+.0%})."
        )
        reason = gate.reason("harms")
        reason["detail"] += evidence
        gate.hold(lesson, [reason])
    elif found.uneven and not lesson.uneven_reported:
        lesson.uneven_reported = True
        gate.hold(lesson, [gate.reason("uneven_outcomes")], still_served=True)
