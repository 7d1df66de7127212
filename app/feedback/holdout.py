"""The experiment on each lesson: who goes without it, and what the outcomes do. No database here."""

from typing import Any

from app.access.rules import Rules
from app.experiences import gate
from app.feedback import statistics
from app.text import draw

# A lesson that is known to help is withheld this much less often.
PROVEN_SHARE = 0.25


def assign(lesson: Any, run_id: str, rules: Rules) -> dict[str, Any] | None:
    """This run's place in the lesson's experiment, or None if nothing is being measured."""
    if not rules.holdout_rate:
        return None
    rate = rules.holdout_rate * (PROVEN_SHARE if lesson.verdict == "helps" else 1)
    withheld = draw("holdout", run_id, lesson.id, lesson.experiment) < rate
    return {"experiment": lesson.experiment, "rate": rate, "withheld": withheld}


def count(lesson: Any, trial: dict[str, Any], earlier: str | None, outcome: str) -> None:
    """Replace the run's earlier outcome with this one.

    Every run counts where it was assigned, adopted or not: only the shown side could be filtered.
    """
    if trial["experiment"] != lesson.experiment or earlier == outcome:
        return
    rate, side = str(trial["rate"]), 2 * trial["withheld"]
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
        gate.hold(lesson, [reason | {"detail": reason["detail"] + evidence}])
    elif found.uneven and not lesson.uneven_reported:
        lesson.uneven_reported = True
        gate.hold(lesson, [gate.reason("uneven_outcomes")], still_served=True)
