"""A trial is a replay with and without one lesson. This starts them, and says what their attempts come to."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.knowledge import changes, gate, repository
from app.core.knowledge.models import Item
from app.core.providers.llms import Llms
from app.core.record import usage
from app.core.workspaces.actor import Actor, background_actor
from app.features.evaluation import attempts, replays
from app.features.evaluation.models import CaseResult, Replay
from app.features.evaluation.schemas import Counts, ModelChoice, MomentOut, TrialOut, TrialVerdict
from app.kit.clock import new_id
from app.kit.database.engine import Database
from app.kit.errors import Conflict, NotFound
from app.kit.jobs import queue
from app.kit.jobs.models import Job
from app.kit.messages import say, sentences
from app.kit.paging import Page, PageRequest, newest_first

# The moments that a lesson was not written for, and must not break.
NEIGHBOURS = ("good_run", "other_case", "example")
LEAST_ACCEPTABLE = 0.75
# A model varies, so a difference of less than this share of the tries may be chance.
LEAST_GAP = 0.5
CONFIDENTIAL = say("It may be confidential, so no model is shown it.")


def _is_broken(moment: MomentOut) -> bool:
    """A step that the model gets wrong about as often without the lesson is not the lesson's fault."""
    bad_with, bad_without = (
        sum(attempt.acceptable is False for attempt in attempts)
        for attempts in (moment.with_lesson, moment.without_lesson)
    )
    return bool(moment.without_lesson) and bad_with - bad_without >= LEAST_GAP * len(
        moment.with_lesson
    )


def count(moments: Sequence[MomentOut], questions: int) -> Counts:
    cases, good = ([m for m in moments if m.kind in kinds] for kinds in (["case"], NEIGHBOURS))
    given = [attempt for case in cases for attempt in case.with_lesson]
    judged = (a for m in (*cases, *good) for a in (*m.with_lesson, *m.without_lesson))
    return Counts(
        cases=len(cases),
        tries=len(given),
        mistakes_without=sum(bool(a.repeats_mistake) for c in cases for a in c.without_lesson),
        mistakes_with=sum(bool(attempt.repeats_mistake) for attempt in given),
        acceptable_with=sum(bool(attempt.acceptable) for attempt in given),
        good_runs=len(good),
        broken=sum(map(_is_broken, good)),
        unjudged=sum(attempt.acceptable is None for attempt in judged),
        questions=questions,
    )


def _came_back(counts: Counts) -> bool:
    return counts.mistakes_without >= max(LEAST_GAP * counts.tries, 1)


def verdict(counts: Counts) -> TrialVerdict:
    if counts.broken:
        return "breaks"
    if not _came_back(counts) or counts.unjudged:
        return "inconclusive"
    is_mended = counts.acceptable_with >= LEAST_ACCEPTABLE * counts.tries
    gap = counts.mistakes_without - counts.mistakes_with
    return "helps" if is_mended and gap >= LEAST_GAP * counts.tries else "no_effect"


def _on_cases(counts: Counts) -> list[str]:
    tries, without, given = counts.tries, counts.mistakes_without, counts.mistakes_with
    if not counts.cases:
        return [
            say("It has no case, so the trial can't show that it helps."),
            say("Logged questions that it would match: {count}.", count=counts.questions),
        ]
    said: list[str] = [
        say(
            "Without it the mistake came back {without} of {tries} times; with it, {given} of {tries}.",
            without=without,
            given=given,
            tries=tries,
        )
    ]
    if not _came_back(counts):
        return [*said, say("So the trial shows nothing.")]
    if others := tries - given - counts.acceptable_with:
        said.append(
            say(
                "With it, {count} of {tries} steps were not acceptable for another reason.",
                count=others,
                tries=tries,
            )
        )
    return said


def summary(counts: Counts) -> str:
    said, good = _on_cases(counts), counts.good_runs
    if counts.broken:
        said.append(say("It broke {count} of {good} good runs.", count=counts.broken, good=good))
    elif good:
        said.append(say("Good runs replayed: {good}. It broke none.", good=good))
    else:
        said.append(say("No good run that it would be served in was replayed."))
    if counts.unjudged:
        said.append(
            say("Steps that the evaluator could not judge: {count}.", count=counts.unjudged)
        )
    if counts.mistakes_without:
        said.append(
            say("A lesson's own case flatters it, since it was written for that very moment.")
        )
    return sentences(*said)


def _begin(session: Session, actor: Actor, lesson: Item, choice: ModelChoice) -> Replay:
    """A new trial, or the one of this wording and model that is still under way."""
    wording = {"item_id": lesson.id, "fingerprint": lesson.fingerprint} | choice.model_dump()
    if (trial := session.scalar(sa.select(Replay).filter_by(**wording, finished_at=None))) is None:
        trial = Replay(
            id=new_id(),
            workspace_id=actor.workspace_id,
            started_by=actor.name,
            status="queued",
            with_knowledge=True,
            what_if=True,
            estimated_tokens=0,
            **wording,
        )
        session.add(trial)
    queue.enqueue(session, actor.workspace_id, "replay", trial.id)
    return trial


def start(db: Database, llms: Llms, actor: Actor, id: str, choice: ModelChoice) -> TrialOut:
    attempts.require_known(llms, choice)
    with db.write(actor.workspace_id) as session:
        lesson = repository.get(session, actor, id)
        if lesson.confidential:
            raise Conflict(CONFIDENTIAL, "Approve it first.")
        return _describe(session, _begin(session, actor, lesson, choice), lesson)


def cancel(db: Database, actor: Actor, id: str, trial_id: str) -> TrialOut:
    with db.write(actor.workspace_id) as session:
        lesson, trial = repository.get(session, actor, id), session.get(Replay, trial_id)
        if trial is None or trial.item_id != id:
            raise NotFound("It has no such trial.", "Check the id.", field="trial_id")
        replays.end(trial, "cancelled", attempts.CANCELLED)
        return _describe(session, trial, lesson)


def start_first(db: Database, job: Job) -> None:
    """For a lesson that the rule `trial_first` holds."""
    with db.write(job.workspace_id) as session:
        queue.finish(session, job)
        lesson = session.get_one(Item, job.subject)
        if lesson.status == "pending" and not lesson.confidential:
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
            session, sa.select(Replay).filter_by(item_id=id), Replay.id, wanted
        )
        return Page(items=[_describe(session, x, lesson) for x in trials], next_cursor=cursor)


def latest(session: Session, lessons: Sequence[Item]) -> dict[str, TrialOut]:
    """By a lesson's id, its last trial."""
    by_id = {lesson.id: lesson for lesson in lessons}
    last = sa.select(sa.func.max(Replay.id)).where(Replay.item_id.in_(by_id))
    trials = session.scalars(sa.select(Replay).where(Replay.id.in_(last.group_by(Replay.item_id))))
    described = (_describe(session, x, by_id[str(x.item_id)]) for x in trials.all())
    return {trial.experience_id: trial for trial in described}


def _moments(session: Session, trial: Replay) -> list[dict[str, Any]]:
    own = sa.select(CaseResult.moment).filter_by(replay_id=trial.id).order_by(CaseResult.number)
    return list(filter(None, session.scalars(own)))


def conclude(session: Session, actor: Actor, trial: Replay) -> None:
    moments = list(map(MomentOut.model_validate, _moments(session, trial)))
    counts = count(moments, len(trial.questions or ()))
    trial.counts, lesson = counts.model_dump(), session.get_one(Item, trial.item_id)
    if verdict(counts) == "helps" and lesson.fingerprint == trial.fingerprint:
        with changes.routine(session, actor, lesson, "tried", summary(counts)):
            gate.lift(lesson, "untried")


def _describe(session: Session, trial: Replay, lesson: Item) -> TrialOut:
    moments, counts = _moments(session, trial), Counts(**trial.counts or {})
    is_done = trial.status == "done"
    plain = ("id", "status", "started_by", "created_at", "finished_at")
    return TrialOut.model_validate(
        {name: getattr(trial, name) for name in plain}
        | {
            "experience_id": lesson.id,
            "model": ", ".join(sorted({x["model"] for x in moments} - {None})) or trial.model,
            "done": sum(moment["trace"] is None for moment in moments),
            "total": len(moments),
            "verdict": verdict(counts) if is_done else None,
            "summary": summary(counts) if is_done else trial.reason or say("It is under way."),
            "outdated": trial.fingerprint != lesson.fingerprint,
            "counts": counts,
            "moments": moments,
            "questions": trial.questions or [],
            "usage": usage.usage_of(session, trial.id),
        }
    )
