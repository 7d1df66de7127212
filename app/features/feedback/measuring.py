"""Counts a conversation's outcome in each experiment that it is part of."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.lessons import history
from app.core.lessons.models import Exposure, Lesson
from app.core.runs import records, retrievals
from app.core.runs.models import Assignment, Retrieval, Run
from app.core.workspaces.actor import Actor
from app.core.workspaces.models import Workspace
from app.features.feedback import holdout
from app.features.feedback.statistics import Entered

Experiment = tuple[str, int]


def entered(
    session: Session, ids: Collection[str] | sa.Select[str]
) -> defaultdict[Experiment, Entered]:
    found: defaultdict[Experiment, Entered] = defaultdict(dict)
    for row in session.scalars(sa.select(Exposure).where(Exposure.lesson_id.in_(ids))):
        experiment = row.lesson_id, row.experiment
        found[experiment] = {**found[experiment], row.rate: (row.shown, row.withheld)}
    return found


def _entries(logged: Sequence[Retrieval]) -> Iterator[tuple[str, Assignment, Retrieval]]:
    """Each experiment's id, the conversation's side in it, and the retrieval at which it entered."""
    seen = set()
    for row in logged:
        sides = {choice["id"]: choice["trial"] for choice in row.chosen}
        for id, side in (sides | {holdout.overall_id(row.workspace_id): row.overall}).items():
            if side and id not in seen:
                seen.add(id)
                yield id, side, row


def _shared_until(id: str, entry: Retrieval, logged: Sequence[Retrieval]) -> Retrieval | None:
    """A lesson that shares the overall draw counts until a second comes, which only its shown side gets."""
    if entry.overall is None or [choice["id"] for choice in entry.chosen] != [id]:
        return None
    with_lessons = [row for row in logged if row.overall]
    others = (row for row in with_lessons if any(choice["id"] != id for choice in row.chosen))
    return next(others, None) if with_lessons[0] is entry else None


def _outcome_between(session: Session, entry: Retrieval, end: Retrieval | None) -> str:
    """Whether anything went wrong from that turn on. What came before was not the lesson's doing."""
    ours = sa.select(Run.outcome).filter_by(workspace_id=entry.workspace_id)
    outcomes = set(session.scalars(ours.filter_by(run_id=entry.run_id)))
    if entry.conversation_id:
        later = ours.filter_by(app=entry.app, conversation_id=entry.conversation_id)
        if end:
            later = later.where(Run.created_at < end.created_at, Run.run_id != end.run_id)
        outcomes.update(session.scalars(later.where(Run.created_at >= entry.created_at).distinct()))
    return next((word for word in ("failure", "success") if word in outcomes), "unknown")


def recount(session: Session, actor: Actor, run: Run, own: Sequence[Retrieval], why: str) -> None:
    """`own` are the run's retrievals. The workspace's lock must be held."""
    app, conversation_id = next(
        ((row.app, row.conversation_id) for row in own if row.conversation_id),
        (run.app, run.conversation_id),
    )
    logged = retrievals.of_conversation(session, run.workspace_id, app, conversation_id, run.run_id)
    for id, side, entry in _entries(logged):
        outcome = _outcome_between(session, entry, _shared_until(id, entry, logged))
        holder = records.run_of(session, run.workspace_id, entry.app, entry.run_id)
        tallied = holder.applied.get("tallied", {})
        # Earlier formats kept it under the lesson.
        earlier = tallied.get(id) or holder.applied.get(id, {}).get("tallied") or "unknown"
        holder.applied = holder.applied | {"tallied": tallied | {id: outcome}}
        if earlier == outcome:
            continue
        if id == holdout.overall_id(run.workspace_id):
            workspace = session.get_one(Workspace, run.workspace_id)
            workspace.tallies = holdout.recounted(workspace.tallies or {}, side, earlier, outcome)
        elif (lesson := session.get(Lesson, id)) and lesson.experiment == side["experiment"]:
            with history.change(session, actor, lesson, "feedback", why, run_id=run.run_id):
                lesson.tallies = holdout.recounted(lesson.tallies, side, earlier, outcome)
                lesson.has_tallies = True
                holdout.judge(lesson, entered(session, [id])[id, lesson.experiment])
