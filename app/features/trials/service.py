"""Starts trials, and reports on them."""

from collections.abc import Sequence

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.lessons import repository
from app.core.lessons.models import Item
from app.core.providers.llms import Llms
from app.core.runs import usage
from app.core.workspaces.actor import Actor, background_actor
from app.features.trials import attempts, verdicts
from app.features.trials.models import Trial
from app.features.trials.schemas import Counts, ModelChoice, TrialOut
from app.kit.clock import new_id, now
from app.kit.database.engine import Database
from app.kit.errors import NotFound
from app.kit.jobs import queue
from app.kit.jobs.models import Job
from app.kit.messages import say
from app.kit.paging import Page, PageRequest, newest_first


def _begin(session: Session, actor: Actor, lesson: Item, choice: ModelChoice) -> Trial:
    """A new trial, or the one of this wording and model that is still under way."""
    wording = {"lesson_id": lesson.id, "fingerprint": lesson.fingerprint} | choice.model_dump()
    if (trial := session.scalar(sa.select(Trial).filter_by(**wording, finished_at=None))) is None:
        trial = Trial(
            id=new_id(),
            workspace_id=actor.workspace_id,
            started_by=actor.name,
            status="queued",
            **wording,
        )
        session.add(trial)
    queue.enqueue(session, actor.workspace_id, "trial", trial.id)
    return trial


def start(db: Database, llms: Llms, actor: Actor, id: str, choice: ModelChoice) -> TrialOut:
    attempts.require_known(llms, choice)
    with db.write(actor.workspace_id) as session:
        lesson = repository.get(session, actor, id)
        return _describe(session, _begin(session, actor, lesson, choice), lesson)


def cancel(db: Database, actor: Actor, id: str, trial_id: str) -> TrialOut:
    with db.write(actor.workspace_id) as session:
        lesson, trial = repository.get(session, actor, id), session.get(Trial, trial_id)
        if trial is None or trial.lesson_id != id:
            raise NotFound("It has no such trial.", "Check the id.", field="trial_id")
        if not trial.finished_at:
            trial.status, trial.reason, trial.finished_at = "cancelled", attempts.CANCELLED, now()
        return _describe(session, trial, lesson)


def start_first(db: Database, job: Job) -> None:
    """For a lesson that the rule `trial_first` holds."""
    with db.write(job.workspace_id) as session:
        queue.finish(session, job)
        lesson = session.get_one(Item, job.subject)
        if lesson.status == "pending":
            _begin(
                session,
                background_actor(session, job.workspace_id, lesson.app),
                lesson,
                ModelChoice(),
            )


def page_of(db: Database, actor: Actor, id: str, wanted: PageRequest) -> Page[TrialOut]:
    with db.read() as session:
        lesson = repository.get(session, actor, id)
        trials, cursor = newest_first(
            session, sa.select(Trial).filter_by(lesson_id=id), Trial.id, wanted
        )
        return Page(items=[_describe(session, x, lesson) for x in trials], next_cursor=cursor)


def latest(session: Session, lessons: Sequence[Item]) -> dict[str, TrialOut]:
    """By a lesson's id, its last trial."""
    by_id = {lesson.id: lesson for lesson in lessons}
    last = (
        sa.select(sa.func.max(Trial.id)).where(Trial.lesson_id.in_(by_id)).group_by(Trial.lesson_id)
    )
    trials = session.scalars(sa.select(Trial).where(Trial.id.in_(last))).all()
    return {x.lesson_id: _describe(session, x, by_id[x.lesson_id]) for x in trials}


def _describe(session: Session, trial: Trial, lesson: Item) -> TrialOut:
    moments, counts, is_done = trial.moments or [], Counts(**trial.counts), trial.status == "done"
    plain = ("id", "status", "started_by", "created_at", "finished_at")
    return TrialOut.model_validate(
        {name: getattr(trial, name) for name in plain}
        | {
            "experience_id": lesson.id,
            "model": ", ".join(sorted({x["model"] for x in moments} - {None})) or trial.model,
            "done": sum(moment["trace"] is None for moment in moments),
            "total": len(moments),
            "verdict": verdicts.verdict(counts) if is_done else None,
            "summary": verdicts.summary(counts)
            if is_done
            else trial.reason or say("It is under way."),
            "outdated": trial.fingerprint != lesson.fingerprint,
            "counts": counts,
            "moments": moments,
            "questions": trial.questions or [],
            "usage": usage.usage_of(session, trial.id),
        }
    )
