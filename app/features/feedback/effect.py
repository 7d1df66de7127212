"""Reports a lesson's measured effect."""

from pydantic import BaseModel, Field

from app.core.lessons import gate, repository
from app.core.lessons.models import Exposure
from app.core.workspaces.actor import Actor
from app.features.feedback import statistics
from app.kit.database.engine import Database


class Effect(BaseModel):
    verdict: statistics.Finding
    lift: float | None = Field(description="The success rate with the lesson, less that without.")
    interval: tuple[float, float] = Field(description="95%, valid however often it is read.")
    shown: int = Field(description="Runs that got the lesson and have an outcome.")
    withheld: int
    shown_succeeded: int
    withheld_succeeded: int
    shown_without_outcome: int
    withheld_without_outcome: int
    uneven: bool
    warning: str | None


def effect_of(db: Database, actor: Actor, id: str) -> Effect:
    with db.read() as session:
        lesson = repository.get(session, actor, id)
        exposed = session.get(Exposure, (id, lesson.experiment)) or Exposure(shown=0, withheld=0)
    found = statistics.estimate(lesson.tallies)
    shown, shown_won, withheld, withheld_won = (
        sum(tally[i] for tally in lesson.tallies.values()) for i in range(4)
    )
    silent = max(exposed.shown - shown, 0), max(exposed.withheld - withheld, 0)
    warning = None
    if found.uneven:
        warning = gate.REASONS["uneven_outcomes"]
    elif not actor.rules.holdout_rate:
        warning = "Nothing is being measured. Set `holdout_rate` above 0."
    elif sum(silent) > shown + withheld:
        warning = "Most runs have no outcome. The result holds only for those that have."
    return Effect(
        verdict=lesson.verdict,
        lift=found.lift and round(found.lift, 4),
        interval=(round(found.interval[0], 4), round(found.interval[1], 4)),
        shown=shown,
        withheld=withheld,
        shown_succeeded=shown_won,
        withheld_succeeded=withheld_won,
        shown_without_outcome=silent[0],
        withheld_without_outcome=silent[1],
        uneven=found.uneven,
        warning=warning,
    )
