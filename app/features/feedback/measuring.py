"""An experiment's counts: those of the conversations that are kept, plus a total of the expired."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.lessons import changes
from app.core.lessons.models import Exposure, Item
from app.core.runs import retrievals
from app.core.runs.models import Run
from app.core.runs.retrievals import Enrolment, Retrieval
from app.core.workspaces.actor import Actor
from app.core.workspaces.models import Workspace
from app.features.feedback import holdout
from app.features.feedback.statistics import Tallies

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


@dataclass
class Counts:
    tallies: Tallies
    entered: dict[str, list[int]] = field(default_factory=dict)


def counts_of(session: Session, expired: Mapping[Experiment, Tallies]) -> dict[Experiment, Counts]:
    """`expired` has the tallies that each experiment's subject keeps."""
    found = {experiment: Counts(tallies) for experiment, tallies in expired.items()}
    subjects = iter({subject for subject, _ in expired})
    while some := list(islice(subjects, SUBJECTS_A_QUERY)):
        for row in session.scalars(sa.select(Exposure).where(Exposure.lesson_id.in_(some))):
            if counts := found.get((row.lesson_id, row.experiment)):
                counts.entered[row.rate] = [row.shown, row.withheld]
        kept = session.execute(_COUNTED.where(Enrolment.subject.in_(some)))
        for subject, number, rate, withheld, outcome, count in kept:
            if counts := found.get((subject, number)):
                counts.entered.setdefault(rate, [0, 0])[withheld] += count
                counts.tallies = holdout.tallied(counts.tallies, rate, withheld, outcome, count)
    return found


def of_lessons(session: Session, lessons: Sequence[Item]) -> dict[str, Counts]:
    found = counts_of(session, {(x.id, x.experiment): x.tallies for x in lessons})
    return {id: counts for (id, _), counts in found.items()}


def overall(session: Session, workspace_id: int) -> Counts:
    experiment = holdout.overall_id(workspace_id), 0
    expired = session.get_one(Workspace, workspace_id).tallies or {}
    return counts_of(session, {experiment: expired})[experiment]


def keep_totals(session: Session, workspace_id: int, run_ids: Sequence[str]) -> None:
    """Add these runs, which are about to expire, to the totals. Hold the workspace's lock."""
    theirs = _COUNTED.join(Retrieval).where(Retrieval.run_id.in_(run_ids))
    for subject, number, rate, withheld, outcome, count in session.execute(theirs).all():
        if (total := session.get(Exposure, (subject, number, rate))) is None:
            total = Exposure(lesson_id=subject, experiment=number, rate=rate, shown=0, withheld=0)
            session.add(total)
        total.shown += 0 if withheld else count
        total.withheld += count if withheld else 0
        if subject == holdout.overall_id(workspace_id):
            workspace = session.get_one(Workspace, workspace_id)
            tallies = workspace.tallies or {}
            workspace.tallies = holdout.tallied(tallies, rate, withheld, outcome, count)
        elif (lesson := session.get(Item, subject)) and lesson.experiment == number:
            lesson.tallies = holdout.tallied(lesson.tallies, rate, withheld, outcome, count)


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
                holdout.judge(lesson, counts.tallies, counts.entered)
