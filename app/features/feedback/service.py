"""Applies a run's outcome to the lessons that were served in it."""

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.lessons import confidence, history, links, repository
from app.core.lessons.models import Lesson
from app.core.runs import records, retrievals, verdicts
from app.core.runs.models import Retrieval, Run
from app.core.runs.verdicts import Source, Verdict
from app.core.workspaces import receipts
from app.core.workspaces.actor import Actor
from app.features.feedback import measuring, steps
from app.features.feedback.schemas import FeedbackReply, FeedbackRequest, LessonChange
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.errors import Invalid, NotFound
from app.kit.jobs import leaps, queue
from app.kit.messages import say


def run_of(session: Session, actor: Actor, run_id: str) -> Run:
    return records.run_of(session, actor.workspace_id, actor.name, run_id)


def _as_reason(verdict: Verdict) -> str:
    if not verdict.comment:
        return verdict.outcome
    comment = say(verdict.comment) if verdict.inferred else verdict.comment
    return say("{outcome}: {comment}", outcome=say(verdict.outcome), comment=comment)


def judge(
    session: Session, actor: Actor, run: Run, source: Source, verdict: Verdict | None
) -> list[LessonChange]:
    """Set one source's verdict on a run, or withdraw it. The workspace's lock must be held."""
    others = {name: given for name, given in run.verdicts.items() if name != source}
    if verdict:
        merged = verdict.after(Verdict.model_validate(run.verdicts.get(source, {})))
        others[source] = merged.model_dump(exclude_defaults=True)
    is_repeat = others == run.verdicts
    run.verdicts = others
    counting = verdicts.counting(run.verdicts)
    run.outcome = counting.outcome
    run.asked_again = "follow_up" in others
    run.disliked = any(
        others.get(name, {}).get("outcome") == "failure" for name in verdicts.REPORTING
    )
    if run.displeased and run.has_trace and not is_repeat:
        queue.enqueue(session, actor.workspace_id, "reconsider", run.run_id)

    logged = retrievals.of_run(session, actor.workspace_id, run.run_id)
    served, why = (
        retrievals.served_in(logged),
        _as_reason(counting),
    )
    chosen = Lesson.id.in_({choice["id"] for row in logged for choice in row.chosen})
    lessons = session.scalars(repository.in_workspace(actor).where(chosen)).all()
    before = [(lesson.confidence, lesson.version) for lesson in lessons]
    measuring.recount(session, actor, run, logged, why)
    if counting.outcome == "success" and counting.adopted and not run.counted_jointly:
        run.counted_jointly = True
        links.note_joint_adoption([x for x in lessons if x.id in served and counting.adopts(x.id)])
    at = leaps.believed_time(session)
    for lesson in lessons:
        if lesson.id in served and not (is_repeat and lesson.id in run.applied):
            with history.change(session, actor, lesson, "feedback", why, run_id=run.run_id):
                done = steps.step(lesson, counting, run.applied.get(lesson.id, {}), actor.rules, at)
                steps.teach(lesson, counting, served[lesson.id], run.run_id, actor.rules)
            run.applied = run.applied | {lesson.id: done}
    return [
        LessonChange(
            id=lesson.id,
            confidence_before=confidence_before,
            confidence=lesson.confidence,
            hit_count=lesson.hit_count,
            status=lesson.status,
        )
        for lesson, (confidence_before, version) in zip(lessons, before, strict=True)
        if lesson.version != version
    ]


def note_use(session: Session, actor: Actor, run: Run) -> None:
    """A run that is handed in keeps its lessons from decaying, since most runs are never rated."""
    served = retrievals.served_in(retrievals.of_run(session, actor.workspace_id, run.run_id))
    in_use = repository.in_workspace(actor).filter_by(status="active").where(Lesson.id.in_(served))
    for lesson in session.scalars(in_use) if served and run.outcome == "unknown" else ():
        confidence.renew(lesson, now())


def give(
    db: Database, actor: Actor, request: FeedbackRequest, idempotency_key: str | None = None
) -> FeedbackReply:
    keyed = receipts.keyed(actor, "feedback", idempotency_key, request)
    with db.write(actor.workspace_id) as session:
        run_id = _run_id(session, actor, request)
        _check_named_lessons(session, actor, run_id, request)
        run = run_of(session, actor, run_id)
        changes = []
        if not receipts.find(session, keyed):
            verdict = Verdict.model_validate(request.model_dump())
            changes = judge(session, actor, run, "caller", verdict)
            receipts.keep(session, keyed, run_id)
    return FeedbackReply.model_validate(
        {"run_id": run_id, "outcome": run.outcome, "changes": changes}
    )


def _run_id(session: Session, actor: Actor, request: FeedbackRequest) -> str:
    if not request.retrieval_id:
        return records.resolve(session, actor.workspace_id, str(request.run_id))
    query = sa.select(Retrieval.run_id).filter_by(
        id=request.retrieval_id, workspace_id=actor.workspace_id
    )
    if (run_id := session.scalar(query)) is None:
        raise NotFound(
            "This workspace has no such retrieval, or it has expired.",
            "Send the `retrieval_id` that /retrieve returned.",
            field="retrieval_id",
        )
    return run_id


def _check_named_lessons(
    session: Session, actor: Actor, run_id: str, request: FeedbackRequest
) -> None:
    named = {"adopted": set(request.adopted or ()), "irrelevant": set(request.irrelevant)}
    if named["adopted"] & named["irrelevant"]:
        raise Invalid(
            "A lesson is both adopted and irrelevant.", "Name it once.", field="irrelevant"
        )
    for field, ids in named.items():
        if (
            ids
            and ids
            - retrievals.served_in(retrievals.of_run(session, actor.workspace_id, run_id)).keys()
        ):
            raise Invalid(
                "It names a lesson that was not served in this run.",
                "Use ids from the `experiences` that /retrieve returned.",
                field=field,
            )
