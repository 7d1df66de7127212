"""Stores a run once, however it came, and queues it if it is worth a reflection."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.runs import conversations, verdicts
from app.core.runs.models import Run
from app.core.traces import budget
from app.core.traces.trace import Trace
from app.core.workspaces.actor import Actor, background_actor
from app.features.feedback import complaints, turns
from app.features.feedback import service as feedback
from app.features.reflection import worth
from app.features.reflection.models import Reflection
from app.kit.clock import new_id
from app.kit.database.engine import Database
from app.kit.jobs import queue
from app.kit.jobs.models import Job
from app.kit.messages import say
from app.kit.text import digest

# A stored trace keeps more than the model will read, for the reviewer's sake.
STORED_BUDGETS = 4
UNDER_WAY = say("The run is still under way.")
REFLECTED_ALREADY = say("The run has been reflected on already.")
COMPLAINT_HEARD = say("Its complaint is about an earlier turn, which is reflected on apart.")


@dataclass(frozen=True)
class Submission:
    trace: Trace
    # Submissions with the same key are the same.
    key: str
    outcome: str
    turn: turns.Turn | None = None
    domain: str | None = None
    force: bool = False
    # The ids of other runs whose words are in the trace.
    borrowed_from: Sequence[str] = ()


def fitted(actor: Actor, trace: Trace) -> Trace:
    return budget.fit(trace, STORED_BUDGETS * actor.rules.trace_token_budget)


def redacted_and_fitted(actor: Actor, trace: Trace) -> Trace:
    """The trace as it is stored. It is redacted first, since half a secret would not be recognised."""
    return fitted(actor, trace.redacted())


def _of_run(session: Session, actor: Actor, run_id: str) -> list[Reflection]:
    """The run's reflections, but for those on a corrected draft, which say nothing of its outcome."""
    query = sa.select(Reflection).filter_by(workspace_id=actor.workspace_id, run_id=run_id)
    return list(
        session.scalars(query.where(Reflection.outcome != "corrected").order_by(Reflection.id))
    )


def submit(
    session: Session, actor: Actor, given: Submission, *, once_a_run: bool = False
) -> Reflection:
    """Store the run's reflection, under the workspace's lock. `once_a_run` skips a run that has one."""
    run_id = given.turn.run_id if given.turn else None
    wanted, reason = worth.decide(
        given.trace, given.outcome, actor.rules, sample_key=run_id or given.key, force=given.force
    )
    run = _note_run(session, actor, given.turn) if given.turn else None
    complaint = _complaint_in(given) if reason == worth.COMPLAINED else None
    if complaint and _is_heard_elsewhere(session, actor, run, complaint):
        wanted, reason = False, COMPLAINT_HEARD
    elif once_a_run and any(r.status != "skipped" for r in _of_run(session, actor, run_id or "")):
        wanted, reason = False, REFLECTED_ALREADY

    if (reflection := _stored(session, actor, given)) is None:
        reflection = _add(session, actor, given)
    elif not once_a_run and not given.force:
        return reflection
    reflection.run_id = run_id
    if reflection.status == "skipped":
        reflection.outcome, reflection.reason, trace = given.outcome, reason, given.trace
        if wanted:
            if run:
                trace, earlier = _with_earlier_turns(session, actor, run, trace)
                reflection.borrowed_from = [*earlier, *given.borrowed_from] or None
            reflection.complaint = complaint
            enqueue(session, reflection, reason)
        reflection.trace = trace.to_json()
    return reflection


def _stored(session: Session, actor: Actor, given: Submission) -> Reflection | None:
    same = sa.select(Reflection).filter_by(workspace_id=actor.workspace_id, request_key=given.key)
    return session.scalar(same)


def _add(session: Session, actor: Actor, given: Submission) -> Reflection:
    reflection = Reflection(
        id=new_id(),
        workspace_id=actor.workspace_id,
        app=actor.name,
        app_id=actor.app_id,
        request_key=given.key,
        run_id=given.turn and given.turn.run_id,
        domain=given.domain,
        has_history=len(given.trace.texts("user")) > 1,
        outcome=given.outcome,
        status="skipped",
        reason=UNDER_WAY,
    )
    session.add(reflection)
    return reflection


def keep_open(session: Session, actor: Actor, given: Submission, seconds: float) -> None:
    """Store a run that has no answer yet. If none comes in that time, it is taken as it stands."""
    if given.turn:
        _note_run(session, actor, given.turn)
    reflection = _stored(session, actor, given) or _add(session, actor, given)
    if reflection.status == "skipped":
        reflection.trace, reflection.reason = given.trace.to_json(), UNDER_WAY
        queue.put_off(session, actor.workspace_id, "close_run", reflection.id, seconds)


def close_abandoned(db: Database, job: Job) -> None:
    with db.write(job.workspace_id) as session:
        queue.finish(session, job)
        left = session.get(Reflection, job.subject)
        if left and left.reason == UNDER_WAY and left.trace and left.run_id:
            actor = replace(
                background_actor(session, job.workspace_id, left.app), app_id=left.app_id
            )
            trace = Trace.from_json(left.trace)
            turn = turns.Turn(left.run_id, trace.question)
            submission = Submission(trace, left.request_key, left.outcome, turn, left.domain)
            submit(session, actor, submission, once_a_run=True)


def _note_run(session: Session, actor: Actor, turn: turns.Turn) -> Run:
    run = turns.note(session, actor, turn)
    if run.displeased:
        queue.enqueue(session, actor.workspace_id, "reconsider", run.run_id)
    if not run.has_trace:
        feedback.note_use(session, actor, run)
    run.has_trace = True
    return run


def _complaint_in(given: Submission) -> str:
    """The same for each later post of a conversation that holds this complaint."""
    last = complaints.last_in(given.trace)
    said = [
        s.text[:200]
        for s in given.trace.steps
        if s.role == "user" and last and s.number <= last.number
    ]
    return digest(said, given.turn and (given.turn.conversation_id or given.turn.end_user))


def _is_heard_elsewhere(session: Session, actor: Actor, run: Run | None, complaint: str) -> bool:
    before = run and turns.beside(session, run, later=False)
    same = sa.select(Reflection.id).filter_by(
        workspace_id=actor.workspace_id, app=actor.name, complaint=complaint
    )
    return bool(before and before.has_trace) or session.scalar(same.limit(1)) is not None


def _with_earlier_turns(
    session: Session, actor: Actor, run: Run, trace: Trace
) -> tuple[Trace, list[str]]:
    """A run that came without its conversation gets the remembered turns. Also gives their ids."""
    if len(trace.texts("user")) > 1:
        return trace, []
    earlier = conversations.turns_before(session, run)
    return trace.after(conversations.as_steps(earlier)), [turn.run_id for turn in earlier]


def enqueue(session: Session, reflection: Reflection, reason: str) -> None:
    reflection.status, reflection.reason, reflection.finished_at = "queued", reason, None
    reflection.unreadable_replies = reflection.timeouts = 0
    reflection.first_answer = None
    queue.enqueue(session, reflection.workspace_id, "reflect", reflection.id)


def reconsider(db: Database, job: Job) -> None:
    """A run that looked fine has displeased its user since: reflect on its stored trace as a failure."""
    with db.write(job.workspace_id) as session:
        queue.finish(session, job)
        actor = background_actor(session, job.workspace_id, "feedback")
        run = session.get(Run, (job.workspace_id, job.subject))
        earlier = _of_run(session, actor, job.subject)
        if run is None or not run.displeased or any(r.outcome == "failure" for r in earlier):
            return
        if (latest := next((r for r in reversed(earlier) if r.trace), None)) is None:
            return
        comment = verdicts.counting(run.verdicts).comment or "The user disliked the answer."
        borrowed_from = latest.borrowed_from or []
        if "complaint" in run.verdicts and (later := turns.beside(session, run, later=True)):
            comment, borrowed_from = later.question or comment, [*borrowed_from, later.run_id]
        trace = Trace.from_json(latest.trace or {}).followed_by("feedback", comment)
        submission = Submission(
            trace,
            digest("disliked", run.run_id),
            "failure",
            turns.Turn(run.run_id, trace.question),
            latest.domain,
            borrowed_from=borrowed_from,
        )
        submit(session, replace(actor, name=latest.app, app_id=latest.app_id), submission)
