"""Applies a run's outcome to the lessons that were served in it."""

from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.knowledge import changes, confidence, gate, links, repository, triggers
from app.core.knowledge.models import Item
from app.core.record import addresses, record, retrievals, verdicts
from app.core.record.addresses import Address
from app.core.record.models import Conversation, Run
from app.core.record.retrievals import Retrieval, Serving
from app.core.record.verdicts import Source, Standing, StoredVerdict, Verdict
from app.core.workspaces import receipts
from app.core.workspaces.actor import Actor
from app.core.workspaces.rules import Rules
from app.features.feedback import experiments
from app.features.feedback.schemas import FeedbackReply, FeedbackRequest, LessonChange
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.errors import Invalid, NotFound
from app.kit.jobs import leaps, queue
from app.kit.messages import say

# Where only failures are heard of, steps would sink every lesson. So such a failure counts only
# once this share of the runs that got the lesson have failed: a lower one if it misled the agent.
TELLING_SHARE = 0.5
TELLING_SHARE_IF_MISLED = 0.1
# Decay takes months, so a lesson in constant use need not be rewritten for each run.
RENEWED_EVERY = timedelta(hours=1)
_DUE_FOR_RENEWAL = (
    sa.select(Item)
    .join(Serving, Serving.item_id == Item.id)
    .where(Serving.run_id == sa.bindparam("id"), Item.status == "active")
    .where(Item.anchored_at < sa.bindparam("since"))
)


def _is_telling(lesson: Item, verdict: Verdict, *, is_counted: bool) -> bool:
    misled = verdict.bearing.get(lesson.id) == "misled"
    share = TELLING_SHARE_IF_MISLED if misled else TELLING_SHARE
    return lesson.failed + (not is_counted) >= share * lesson.retrieved


def step(
    lesson: Item, verdict: Verdict, earlier: dict[str, Any], rules: Rules, at: datetime
) -> dict[str, Any]:
    """Take back what an earlier verdict did, apply this one, and return what it did."""
    adopted = verdict.adopts(lesson.id)
    outcome = verdict.outcome if adopted else None
    intended = confidence.step_for(outcome or "", rules) * (0.5 if verdict.weak else 1)
    is_counted = earlier.get("outcome") == "failure"
    if verdict.inferred and not _is_telling(lesson, verdict, is_counted=is_counted):
        intended = 0.0
    if (earlier.get("outcome"), earlier.get("intended", 0)) == (outcome, intended):
        return earlier
    for sign, counted in ((-1, earlier.get("outcome")), (1, outcome)):
        lesson.hit_count += sign * (counted is not None)
        lesson.succeeded += sign * (counted == "success")
        lesson.failed += sign * (counted == "failure")
    done = {"outcome": outcome, "intended": intended, "step": 0.0}
    if lesson.status != "active" and not (lesson.status == "archived" and earlier.get("archived")):
        return earlier | done | {"step": earlier.get("step", 0.0)}

    current = confidence.decayed(lesson, rules, at)
    base = confidence.stepped(current, -earlier.get("step", 0), rules, reviewed=lesson.reviewed)
    moved = confidence.stepped(base, intended, rules, reviewed=lesson.reviewed)
    spared = confidence.is_spared(lesson, rules)
    if verdict.inferred and intended and moved < rules.archive_below and not spared:
        # Nobody reported this failure, so a person decides.
        gate.hold(lesson, [gate.reason("complained_of")])
    spared |= verdict.inferred
    confidence.anchor(lesson, max(moved, rules.archive_below) if spared else moved, at)
    done["step"] = round(lesson.confidence - base, 4)
    if lesson.confidence < rules.archive_below:
        gate.settle(lesson, "archived")
        return done | {"archived": True}
    lesson.status = "active"
    if intended > 0 and not lesson.reviewed and lesson.confidence >= rules.review_above:
        gate.hold(lesson, [gate.reason("reached_cap")])
    return done


def teach(lesson: Item, verdict: Verdict, query: str, run_id: str, rules: Rules) -> None:
    """Keep the query as a trigger or a counter-example, if the verdict names this lesson."""
    if lesson.id in verdict.irrelevant:
        triggers.learn(lesson, query, "counter", cap=rules.max_triggers, run_id=run_id)
    elif lesson.id in (verdict.adopted or ()) and verdict.outcome == "success":
        triggers.learn(lesson, query, "learned", cap=rules.max_triggers, run_id=run_id)
    elif verdict.outcome == "failure":
        triggers.forget_run(lesson, run_id, "learned")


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
    experiments.recount(session, actor, run, why)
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
                serving.step = step(lesson, verdict, serving.step or {}, actor.rules, at)
                teach(lesson, counting, served[lesson.id], run.id, actor.rules)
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
    done = sa.select(Serving.step).filter_by(item_id=lesson.id).where(Serving.run_id.in_(failed))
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
