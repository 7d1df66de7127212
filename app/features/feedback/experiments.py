"""The holdout: who goes without which lesson, what their outcomes count up to, and what follows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.knowledge import changes, gate
from app.core.knowledge.models import Exposure, Item
from app.core.record import retrievals
from app.core.record.models import Run
from app.core.record.retrievals import Assignment, Enrolment, Retrieval
from app.core.workspaces.actor import Actor
from app.core.workspaces.models import Workspace
from app.core.workspaces.rules import Rules
from app.features.feedback import statistics
from app.features.feedback.statistics import Entered, Tallies
from app.kit.text import draw

# A lesson that is known to help is withheld this much less often.
PROVEN_SHARE = 0.25
# Its subject's id, and its number.
Experiment = tuple[str, int]
SUBJECTS_A_QUERY = 500

_CELL = (
    Enrolment.subject,
    Enrolment.experiment,
    Enrolment.rate,
    Enrolment.withheld,
    Enrolment.outcome,
)
_COUNTED = sa.select(*_CELL, sa.func.count()).group_by(*_CELL)


def overall_id(workspace_id: int) -> str:
    return f"workspace {workspace_id}"


@dataclass(frozen=True)
class Sides:
    """A conversation's side in the overall experiment and, by id, in that of each lesson it met."""

    overall: Assignment | None = None
    lessons: Mapping[str, Assignment | None] = field(default_factory=dict)

    def withholds(self, item_id: str) -> bool:
        return any(side["withheld"] for side in (self.overall, self.lessons.get(item_id)) if side)


def _assign(lesson: Item, conversation: str, rules: Rules) -> Assignment:
    rate = rules.holdout_rate * (PROVEN_SHARE if lesson.verdict == "helps" else 1)
    withheld = draw("holdout", conversation, lesson.id, lesson.experiment) < rate
    return {"experiment": lesson.experiment, "rate": rate, "withheld": withheld}


def draw_sides(
    earlier: Sides,
    lessons: Sequence[Item],
    conversation: str,
    rules: Rules,
    *,
    has_guards: bool = False,
) -> Sides:
    """The sides once the conversation has met these lessons too. It keeps those that it has.

    One that opens with guards has its overall side from the start, whichever lesson it meets first.
    """
    if not (rules.holdout_rate and lessons):
        return Sides(lessons=dict.fromkeys(lesson.id for lesson in lessons))
    overall, rate = earlier.overall, rules.holdout_rate
    if not earlier.lessons and len(lessons) == 1 and not has_guards:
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


@dataclass
class Counts:
    tallies: Tallies
    entered: dict[str, list[int]] = field(default_factory=dict)


def counts_of(session: Session, expired: Mapping[Experiment, Tallies]) -> dict[Experiment, Counts]:
    """`expired` has the tallies that each experiment's subject keeps."""
    found = {experiment: Counts(tallies) for experiment, tallies in expired.items()}
    subjects = iter({subject for subject, _ in expired})
    while some := list(islice(subjects, SUBJECTS_A_QUERY)):
        for row in session.scalars(sa.select(Exposure).where(Exposure.item_id.in_(some))):
            if counts := found.get((row.item_id, row.experiment)):
                counts.entered[row.rate] = [row.shown, row.withheld]
        kept = session.execute(_COUNTED.where(Enrolment.subject.in_(some)))
        for subject, number, rate, withheld, outcome, count in kept:
            if counts := found.get((subject, number)):
                counts.entered.setdefault(rate, [0, 0])[withheld] += count
                counts.tallies = tallied(counts.tallies, rate, withheld, outcome, count)
    return found


def of_lessons(session: Session, lessons: Sequence[Item]) -> dict[str, Counts]:
    found = counts_of(session, {(x.id, x.experiment): x.tallies for x in lessons})
    return {id: counts for (id, _), counts in found.items()}


def overall(session: Session, workspace_id: int) -> Counts:
    experiment = overall_id(workspace_id), 0
    expired = session.get_one(Workspace, workspace_id).tallies or {}
    return counts_of(session, {experiment: expired})[experiment]


def keep_totals(session: Session, workspace_id: int, run_ids: Sequence[str]) -> None:
    """Add these runs, which are about to expire, to the totals. Hold the workspace's lock."""
    theirs = _COUNTED.join(Retrieval).where(Retrieval.run_id.in_(run_ids))
    for subject, number, rate, withheld, outcome, count in session.execute(theirs).all():
        if (total := session.get(Exposure, (subject, number, rate))) is None:
            total = Exposure(item_id=subject, experiment=number, rate=rate, shown=0, withheld=0)
            session.add(total)
        total.shown += 0 if withheld else count
        total.withheld += count if withheld else 0
        if subject == overall_id(workspace_id):
            workspace = session.get_one(Workspace, workspace_id)
            tallies = workspace.tallies or {}
            workspace.tallies = tallied(tallies, rate, withheld, outcome, count)
        elif (lesson := session.get(Item, subject)) and lesson.experiment == number:
            lesson.tallies = tallied(lesson.tallies, rate, withheld, outcome, count)


def _end_of_count(subject: str, entry: Retrieval, logged: Sequence[Retrieval]) -> Retrieval | None:
    """Where a conversation's first lesson stops counting, if it shares the overall draw.

    Only the side that got that lesson can get a second one, so later turns don't compare.
    """
    if entry.overall is None or [choice["id"] for choice in entry.chosen] != [subject]:
        return None
    with_lessons = [row for row in logged if row.overall]
    others = (row for row in with_lessons if any(x["id"] != subject for x in row.chosen))
    return next(others, None) if with_lessons[:1] == [entry] else None


def _outcome_between(judged: Sequence[Run], entry: Retrieval, end: Retrieval | None) -> str:
    """Whether anything went wrong from that turn on. What came before was not the lesson's doing."""

    def counts(run: Run) -> bool:
        is_before_end = not end or (run.created_at < end.created_at and run.id != end.run_id)
        return run.id == entry.run_id or (run.created_at >= entry.created_at and is_before_end)

    outcomes = {run.outcome for run in judged if counts(run)}
    return next((word for word in ("failure", "success") if word in outcomes), "unknown")


def recount(session: Session, actor: Actor, run: Run, why: str) -> None:
    """Derive the outcome of the run's conversation in each experiment. Hold the workspace's lock."""
    theirs = Run.conversation_id == run.conversation_id
    query = sa.select(Enrolment, Retrieval).join(Retrieval).join(Run).where(theirs)
    if not (enrolled := session.execute(query).all()):
        return
    logged = retrievals.of_conversation(session, run.conversation_id)
    judged = session.scalars(sa.select(Run).where(theirs, Run.outcome != "unknown")).all()
    for enrolment, entry in enrolled:
        outcome = _outcome_between(judged, entry, _end_of_count(enrolment.subject, entry, logged))
        if outcome == enrolment.outcome:
            continue
        enrolment.outcome = outcome
        lesson = session.get(Item, enrolment.subject)
        if lesson and lesson.experiment == enrolment.experiment:
            counts = of_lessons(session, [lesson])[lesson.id]
            with changes.routine(session, actor, lesson, "feedback", why, run_id=run.id):
                lesson.has_tallies = True
                judge(lesson, counts.tallies, counts.entered)
