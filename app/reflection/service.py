"""Takes in runs, and reports on their reflections."""

from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.access.actor import Actor
from app.db import Database, new_id
from app.errors import Conflict, NotFound
from app.experiences import repository
from app.experiences.models import Experience
from app.jobs import queue
from app.paging import Page, newest_first
from app.providers import usage
from app.providers.llm import HOW_TO_CONFIGURE, NOT_CONFIGURED
from app.reflection import worth
from app.reflection.models import Reflection
from app.reflection.schemas import ReflectionFilter, ReflectionOut, ReflectRequest
from app.runtime import Runtime
from app.text import digest
from app.traces import budget, formats
from app.traces.trace import Trace

# A stored trace keeps more than the model will read, for the reviewer's sake.
STORED_BUDGETS = 4


@dataclass(frozen=True)
class Submission:
    trace: Trace
    key: str
    outcome: str
    run_id: str | None = None
    domain: str | None = None
    force: bool = False


def prepared(actor: Actor, trace: Trace, *user_ids: str) -> Trace:
    """Redacted before it is cut, since half a secret would not be recognised."""
    return budget.fit(trace.redacted(*user_ids), STORED_BUDGETS * actor.rules.trace_token_budget)


def reflect(
    rt: Runtime, actor: Actor, request: ReflectRequest, idempotency_key: str | None = None
) -> ReflectionOut:
    parts = {"input", "messages", "steps", "output", "evaluation", "user_feedback"}
    trace = formats.read_run(**{name: getattr(request, name) for name in parts})
    content = (request.run_id, trace.to_json(), request.outcome, request.domain)
    key = digest(actor.app_id, idempotency_key) if idempotency_key else digest(*content)
    submission = Submission(
        prepared(actor, trace), key, request.outcome, request.run_id, request.domain, request.force
    )
    with rt.db.write(actor.workspace_id) as session:
        reflection = submit(rt, session, actor, submission)
    rt.work_arrived.set()
    return get(rt.db, actor, reflection.id)


def submit(rt: Runtime, session: Session, actor: Actor, run: Submission) -> Reflection:
    """Store the run once, and queue it if it is worth it. The workspace's lock must be held."""
    wanted, reason = worth.decide(
        run.trace, run.outcome, actor.rules, sample_key=run.run_id or run.key, force=run.force
    )
    same = sa.select(Reflection).filter_by(workspace_id=actor.workspace_id, request_key=run.key)
    reflection = session.scalar(same)
    if reflection and not (run.force and reflection.status == "skipped"):
        return reflection
    if reflection is None:
        reflection = Reflection(
            id=new_id(),
            workspace_id=actor.workspace_id,
            app=actor.name,
            app_id=actor.app_id,
            request_key=run.key,
            run_id=run.run_id,
            domain=run.domain,
            outcome=run.outcome,
            status="skipped",
            reason=reason,
        )
        session.add(reflection)
    reflection.trace = run.trace.to_json()
    if wanted:
        _enqueue(rt, session, reflection, reason)
    return reflection


def _enqueue(rt: Runtime, session: Session, reflection: Reflection, reason: str) -> None:
    if rt.llm("reflector") is None:
        reason = f"{NOT_CONFIGURED} {HOW_TO_CONFIGURE} The trace is kept until then."
    reflection.status, reflection.reason, reflection.finished_at = "queued", reason, None
    reflection.unreadable_replies = reflection.timeouts = 0
    queue.enqueue(session, reflection.workspace_id, "reflect", reflection.id)


def retry(rt: Runtime, actor: Actor, id: str) -> ReflectionOut:
    with rt.db.write(actor.workspace_id) as session:
        reflection = find(session, actor, id)
        if reflection.status in ("skipped", "failed", "queued"):
            if reflection.trace is None:
                raise Conflict("Its trace has expired.", "Post the run again.", field="id")
            _enqueue(rt, session, reflection, "A reviewer asked for it.")
    rt.work_arrived.set()
    return get(rt.db, actor, id)


def find(session: Session, actor: Actor, id: str) -> Reflection:
    reflection = session.get(Reflection, id)
    if reflection is None or reflection.workspace_id != actor.workspace_id:
        raise NotFound(
            "This workspace has no such reflection.",
            "Use the `id` that /reflect returned.",
            field="id",
        )
    return reflection


def get(db: Database, actor: Actor, id: str) -> ReflectionOut:
    with db.read() as session:
        return _describe(session, actor, find(session, actor, id))


def page_of(db: Database, actor: Actor, wanted: ReflectionFilter) -> Page[ReflectionOut]:
    equal = wanted.model_dump(include={"status", "run_id"}, exclude_none=True)
    query = sa.select(Reflection).filter_by(workspace_id=actor.workspace_id, **equal)
    with db.read() as session:
        reflections, cursor = newest_first(session, query, Reflection.id, wanted)
        return Page(items=[_describe(session, actor, r) for r in reflections], next_cursor=cursor)


def _describe(session: Session, actor: Actor, reflection: Reflection) -> ReflectionOut:
    kept = [finding["id"] for finding in reflection.findings if finding["result"] != "dropped"]
    lessons: Sequence[Experience] = []
    if kept:
        lessons = session.scalars(
            repository.in_workspace(actor).where(Experience.id.in_(kept))
        ).all()
    derived = {
        "experiences": sorted(lessons, key=lambda lesson: kept.index(lesson.id)),
        "usage": usage.usage_of(session, reflection.id),
    }
    stored = {
        name: getattr(reflection, name)
        for name in ReflectionOut.model_fields.keys() - derived.keys()
    }
    return ReflectionOut.model_validate(stored | derived)
