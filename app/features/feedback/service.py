"""Applies a run's outcome to the lessons that were served in it."""

from datetime import timedelta

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.lessons import changes, confidence, links, repository
from app.core.lessons.models import Item
from app.core.runs import addresses, record, retrievals, verdicts
from app.core.runs.addresses import Address
from app.core.runs.models import Conversation, Run
from app.core.runs.retrievals import Retrieval, Serving
from app.core.runs.verdicts import Source, Standing, StoredVerdict, Verdict
from app.core.workspaces import receipts
from app.core.workspaces.actor import Actor
from app.features.feedback import measuring, steps
from app.features.feedback.schemas import FeedbackReply, FeedbackRequest, LessonChange
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.errors import Invalid, NotFound
from app.kit.jobs import leaps, queue
from app.kit.messages import say

# Decay takes months, so a lesson in constant use need not be rewritten for each run.
RENEWED_EVERY = timedelta(hours=1)
_DUE_FOR_RENEWAL = (
    sa.select(Item)
    .join(Serving, Serving.lesson_id == Item.id)
    .where(Serving.run_id == sa.bindparam("id"), Item.status == "active")
    .where(Item.anchored_at < sa.bindparam("since"))
)


def _as_reason(verdict: Verdict) -> str:
    if not verdict.comment:
        return verdict.outcome
    comment = say(verdict.comment) if verdict.inferred else verdict.comment
    return say("{outcome}: {comment}", outcome=say(verdict.outcome), comment=comment)


def judge(
    session: Session, actor: Actor, run: Run, source: Source, verdict: Verdict | None
) -> list[LessonChange]:
    """Set one source's verdict on a run, or withdraw it. The workspace's lock must be held."""
    earlier = verdicts.standing_on(session, run)
    standing = verdicts.with_verdict(earlier, source, verdict)
    if standing != earlier:
        given = verdict and verdict.model_dump(exclude_defaults=True)
        session.add(StoredVerdict(run_id=run.id, source=source, app=actor.name, given=given))
    changes = _apply(session, actor, run, standing, is_repeat=standing == earlier)
    if standing != earlier and run.has_text and verdicts.has_displeased(session, run):
        queue.enqueue(session, actor.workspace_id, "reconsider", run.id)
    return changes


def take_back(session: Session, actor: Actor, run: Run) -> None:
    """Undo what the run's verdicts did, before it is erased."""
    if verdicts.standing_on(session, run):
        _apply(session, actor, run, {}, is_repeat=False)


def _apply(
    session: Session, actor: Actor, run: Run, standing: Standing, *, is_repeat: bool
) -> list[LessonChange]:
    counting = verdicts.counting(standing)
    run.outcome, run.asked_again = counting.outcome, "follow_up" in standing
    run.disliked = any(
        standing[name].outcome == "failure" for name in verdicts.REPORTING if name in standing
    )
    record.refresh_outcome(session, run.conversation)

    logged = retrievals.of_run(session, run.id)
    served, why = retrievals.served_in(logged), _as_reason(counting)
    chosen = Item.id.in_({choice["id"] for row in logged for choice in row.chosen})
    lessons = session.scalars(
        repository.in_workspace(actor, even_personal=True).where(chosen)
    ).all()
    before = [(lesson.confidence, lesson.version) for lesson in lessons]
    measuring.recount(session, actor, run, why)
    if counting.outcome == "success" and counting.adopted and not run.counted_jointly:
        run.counted_jointly = True
        links.note_joint_adoption([x for x in lessons if x.id in served and counting.adopts(x.id)])
    at = leaps.believed_time(session)
    for lesson in lessons:
        serving = session.get(Serving, (run.id, lesson.id))
        if serving and not lesson.is_steady and not (is_repeat and serving.step is not None):
            has_spoken = counting.outcome == "failure" and _has_counted(session, run, lesson)
            verdict = Verdict() if has_spoken else counting
            with changes.routine(session, actor, lesson, "feedback", why, run_id=run.id):
                serving.step = steps.step(lesson, verdict, serving.step or {}, actor.rules, at)
                steps.teach(lesson, counting, served[lesson.id], run.id, actor.rules)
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


def _has_counted(session: Session, run: Run, lesson: Item) -> bool:
    """Whether a failure of the same person's already counts against the lesson."""
    theirs = sa.select(Run.id).filter_by(conversation_id=run.conversation_id)
    if end_user := run.conversation.end_user:
        users = sa.select(Conversation.id).filter_by(
            workspace_id=run.workspace_id, end_user=end_user
        )
        theirs = sa.select(Run.id).where(Run.conversation_id.in_(users))
    failed = theirs.where(Run.outcome == "failure", Run.id != run.id)
    done = sa.select(Serving.step).filter_by(lesson_id=lesson.id).where(Serving.run_id.in_(failed))
    return any(step and step.get("outcome") == "failure" for step in session.scalars(done))


def note_use(session: Session, actor: Actor, run: Run) -> None:
    """A run that is handed in keeps its lessons from decaying, since most runs are never rated."""
    wanted = {"id": run.id, "since": now() - RENEWED_EVERY}
    for lesson in session.scalars(_DUE_FOR_RENEWAL, wanted) if run.outcome == "unknown" else ():
        confidence.renew(lesson, now())


def give(
    db: Database, actor: Actor, request: FeedbackRequest, idempotency_key: str | None = None
) -> FeedbackReply:
    keyed = receipts.keyed(actor, "feedback", idempotency_key, request)
    with db.write(actor.workspace_id) as session:
        run = _run_meant(session, actor, request)
        _check_named_lessons(session, run, request)
        changes = []
        if not receipts.find(session, keyed):
            verdict = Verdict.model_validate(request.model_dump() | {"trusted": actor.trusted})
            changes = judge(session, actor, run, "caller", verdict)
            receipts.keep(session, keyed, run.id)
    return FeedbackReply.model_validate(
        {"run_id": run.name or run.id, "outcome": run.outcome, "changes": changes}
    )


def _run_meant(session: Session, actor: Actor, request: FeedbackRequest) -> Run:
    if request.retrieval_id:
        query = addresses.in_reach(actor, Run).join(Retrieval)
        if run := session.scalar(query.where(Retrieval.id == request.retrieval_id)):
            return run
        raise NotFound(
            "This workspace has no such retrieval, or it has expired.",
            "Send the `retrieval_id` that /retrieve returned.",
            field="retrieval_id",
        )
    if addresses.runs_named(session, actor.workspace_id, str(request.run_id)):
        return addresses.get_run(session, actor, str(request.run_id))
    # Feedback may come before its run.
    return record.open_run(session, actor, Address(request.run_id))


def _check_named_lessons(session: Session, run: Run, request: FeedbackRequest) -> None:
    named = {"adopted": set(request.adopted or ()), "irrelevant": set(request.irrelevant)}
    if named["adopted"] & named["irrelevant"]:
        raise Invalid(
            "A lesson is both adopted and irrelevant.", "Name it once.", field="irrelevant"
        )
    for field, ids in named.items():
        if ids and ids - retrievals.served_in(retrievals.of_run(session, run.id)).keys():
            raise Invalid(
                "It names a lesson that was not served in this run.",
                "Use ids from the `experiences` that /retrieve returned.",
                field=field,
            )
