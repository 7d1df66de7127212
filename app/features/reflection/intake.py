"""Stores a run once, however it came, and queues it if it is worth a reflection."""

from dataclasses import dataclass, replace

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.runs import verdicts
from app.core.runs.models import Run
from app.core.traces import budget
from app.core.traces.trace import Trace
from app.core.workspaces.actor import Actor, background_actor
from app.features.feedback import turns
from app.features.reflection import worth
from app.features.reflection.models import Reflection
from app.kit.clock import new_id
from app.kit.database.engine import Database
from app.kit.jobs import queue
from app.kit.jobs.models import Job
from app.kit.text import digest

# A stored trace keeps more than the model will read, for the reviewer's sake.
STORED_BUDGETS = 4


@dataclass(frozen=True)
class Submission:
    trace: Trace
    # Submissions with the same key are the same.
    key: str
    outcome: str
    turn: turns.Turn | None = None
    domain: str | None = None
    force: bool = False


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
    if given.turn:
        run = turns.note(session, actor, given.turn)
        if run.displeased:
            queue.enqueue(session, actor.workspace_id, "reconsider", run.run_id)
        run.has_trace = True
        if once_a_run and any(
            other.status != "skipped" for other in _of_run(session, actor, run.run_id)
        ):
            wanted, reason = False, "The run has been reflected on already."

    same = sa.select(Reflection).filter_by(workspace_id=actor.workspace_id, request_key=given.key)
    if (reflection := session.scalar(same)) is None:
        reflection = Reflection(
            id=new_id(),
            workspace_id=actor.workspace_id,
            app=actor.name,
            app_id=actor.app_id,
            request_key=given.key,
            domain=given.domain,
            status="skipped",
        )
        session.add(reflection)
    elif not once_a_run and not given.force:
        return reflection
    reflection.run_id = run_id
    if reflection.status == "skipped":
        reflection.trace, reflection.outcome, reflection.reason = (
            given.trace.to_json(),
            given.outcome,
            reason,
        )
        if wanted:
            enqueue(session, reflection, reason)
    return reflection


def enqueue(session: Session, reflection: Reflection, reason: str) -> None:
    reflection.status, reflection.reason, reflection.finished_at = "queued", reason, None
    reflection.unreadable_replies = reflection.timeouts = 0
    queue.enqueue(session, reflection.workspace_id, "reflect", reflection.id)


def reconsider(db: Database, job: Job) -> None:
    """A run that looked fine has been disliked since: reflect on its stored trace as a failure."""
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
        trace = Trace.from_json(latest.trace or {}).with_feedback(comment)
        turn = turns.Turn(run.run_id, trace.task)
        submission = Submission(
            trace, digest("disliked", run.run_id), "failure", turn, latest.domain
        )
        submit(session, replace(actor, name=latest.app, app_id=latest.app_id), submission)
