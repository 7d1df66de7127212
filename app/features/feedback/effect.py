"""Reports the measured effect of one lesson, and of all together."""

from typing import Any

from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from app.core.knowledge import gate, repository
from app.core.workspaces.actor import Actor
from app.features.feedback import experiments, statistics
from app.kit.database.engine import Database
from app.kit.messages import say

SMALLEST_LIFT_OF_NOTE = 0.05


class Effect(BaseModel):
    verdict: statistics.Finding
    lift: float | None = Field(description="The success rate with the lesson, less that without.")
    interval: tuple[float, float] = Field(description="95%, valid however often it is read.")
    shown: int = Field(description="Conversations, or lone runs, that got the lesson and count.")
    withheld: int
    shown_succeeded: int
    withheld_succeeded: int
    shown_without_outcome: int
    withheld_without_outcome: int
    uneven: bool
    warning: str | None


class Overall(BaseModel):
    """Conversations that got lessons, against those that matched one and by chance got none."""

    verdict: statistics.Finding = "undecided"
    lift: float | None = Field(
        None, description="The share that went well with lessons, less that without."
    )
    interval: tuple[float, float] = Field(
        (-1, 1), description="95%, valid however often it is read."
    )
    shown: int = 0
    withheld: int = 0
    shown_succeeded: int = 0
    withheld_succeeded: int = 0
    counts_silence: bool = Field(
        False, description="Those without a report count as having gone well."
    )
    has_outcomes: bool = False
    uneven: bool = False
    more_needed: int | None = Field(
        None, description="Roughly, until a lift of `detectable` shows."
    )
    detectable: float | None = None


def _measure(tallies: statistics.Tallies, entered: statistics.Entered) -> dict[str, Any]:
    counted = statistics.comparable(tallies, entered)
    found = statistics.estimate(tallies, entered)
    names = ("shown", "shown_succeeded", "withheld", "withheld_succeeded")
    return dict(zip(names, statistics.totals(counted, 4), strict=True)) | {
        "verdict": found.verdict,
        "lift": found.lift and round(found.lift, 4),
        "interval": (round(found.interval[0], 4), round(found.interval[1], 4)),
        "uneven": found.uneven,
        "counts_silence": statistics.counts_silence(tallies, entered),
    }


def effect_of(db: Database, actor: Actor, id: str) -> Effect:
    with db.read() as session:
        lesson = repository.get(session, actor, id)
        counts = experiments.of_lessons(session, [lesson])[id]
    measured = _measure(counts.tallies, counts.entered)
    shown, _, withheld, _ = statistics.totals(counts.tallies, 4)
    all_shown, all_withheld = statistics.totals(counts.entered, 2)
    silent = max(all_shown - shown, 0), max(all_withheld - withheld, 0)
    warning = None
    if measured["uneven"]:
        warning = gate.REASONS["uneven_outcomes"]
    elif not actor.rules.holdout_rate:
        warning = say("Nothing is being measured. Set `holdout_rate` above 0.")
    elif measured["counts_silence"]:
        warning = say(
            "Few outcomes are reported, so a conversation without one counts as having gone well."
        )
    elif sum(silent) > shown + withheld:
        warning = say("Most runs have no outcome. The result holds only for those that have.")
    own = {"shown_without_outcome": silent[0], "withheld_without_outcome": silent[1]}
    return Effect.model_validate(measured | own | {"verdict": lesson.verdict, "warning": warning})


def overall_effect(session: Session, actor: Actor) -> Overall:
    counts = experiments.overall(session, actor.workspace_id)
    found = Overall.model_validate(_measure(counts.tallies, counts.entered))
    found.has_outcomes = any(statistics.totals(counts.tallies, 4))
    if found.verdict == "undecided" and actor.rules.holdout_rate:
        # A lift that few conversations show is mostly luck.
        seen = abs(found.lift or 0) if found.interval != (-1, 1) else statistics.EXPECTED_LIFT
        found.detectable = round(max(seen, SMALLEST_LIFT_OF_NOTE), 2)
        success = (found.shown_succeeded + found.withheld_succeeded + 7) / (
            found.shown + found.withheld + 10
        )
        found.more_needed = statistics.more_needed(
            found.shown, found.withheld, actor.rules.holdout_rate, found.detectable, success
        )
    return found
