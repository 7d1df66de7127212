"""Takes in runs, and reports on their reflections."""

from collections.abc import Collection, Sequence

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.access.actor import Actor
from app.errors import Conflict, NotFound
from app.experiences import repository
from app.experiences.models import Experience
from app.feedback.turns import Turn
from app.paging import Page, newest_first
from app.providers import usage
from app.providers.llm import HOW_TO_CONFIGURE, NOT_CONFIGURED
from app.reflection import intake
from app.reflection.models import Reflection
from app.reflection.schemas import ReflectionFilter, ReflectionOut, ReflectRequest
from app.runtime import Runtime
from app.text import as_text, digest
from app.traces import formats
from app.traces.trace import Trace


def reflect(
    rt: Runtime, actor: Actor, request: ReflectRequest, idempotency_key: str | None = None
) -> ReflectionOut:
    parts = {"input", "messages", "steps", "output", "evaluation", "user_feedback"}
    whole = formats.read_run(**{name: getattr(request, name) for name in parts})
    content = (request.run_id, request.message_id, whole.to_json(), request.outcome, request.domain)
    key = digest(actor.app_id, idempotency_key) if idempotency_key else digest(*content)
    trace = intake.prepared(actor, whole)
    turn = None
    if run_id := request.run_id or request.message_id or (request.conversation_id and key):
        # `messages` holds the whole conversation so far, and this turn is its last request.
        question = as_text(request.input) or "".join(whole.texts("user")[-1:])
        turn = Turn(
            run_id,
            question,
            conversation_id=request.conversation_id,
            message_id=request.message_id,
        )
    submission = intake.Submission(trace, key, request.outcome, turn, request.domain, request.force)
    with rt.db.write(actor.workspace_id) as session:
        reflection = intake.submit(session, actor, submission)
    rt.work_arrived.set()
    return get(rt, actor, reflection.id)


def retry(rt: Runtime, actor: Actor, id: str) -> ReflectionOut:
    with rt.db.write(actor.workspace_id) as session:
        reflection = find(session, actor, id)
        if reflection.status in ("skipped", "failed", "queued"):
            if reflection.trace is None:
                raise Conflict("Its trace has expired.", "Post the run again.", field="id")
            intake.enqueue(session, reflection, "A reviewer asked for it.")
    rt.work_arrived.set()
    return get(rt, actor, id)


def find(session: Session, actor: Actor, id: str) -> Reflection:
    reflection = session.get(Reflection, id)
    if reflection is None or reflection.workspace_id != actor.workspace_id:
        raise NotFound(
            "This workspace has no such reflection.",
            "Use the `id` that /reflect returned.",
            field="id",
        )
    return reflection


def get(rt: Runtime, actor: Actor, id: str) -> ReflectionOut:
    with rt.db.read() as session:
        return _describe(rt, session, actor, find(session, actor, id))


def page_of(rt: Runtime, actor: Actor, wanted: ReflectionFilter) -> Page[ReflectionOut]:
    equal = wanted.model_dump(include={"status", "run_id"}, exclude_none=True)
    query = sa.select(Reflection).filter_by(workspace_id=actor.workspace_id, **equal)
    with rt.db.read() as session:
        reflections, cursor = newest_first(session, query, Reflection.id, wanted)
        return Page(
            items=[_describe(rt, session, actor, r) for r in reflections], next_cursor=cursor
        )


def _describe(rt: Runtime, session: Session, actor: Actor, reflection: Reflection) -> ReflectionOut:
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
    if reflection.status == "queued" and rt.llm("reflector") is None:
        stored["reason"] = f"{NOT_CONFIGURED} {HOW_TO_CONFIGURE} The trace is kept until then."
    return ReflectionOut.model_validate(stored | derived)


def traces_of(session: Session, actor: Actor, ids: Collection[str | None]) -> dict[str, Trace]:
    """The traces that have not expired, by the id of their reflection and of their run."""
    wanted = [id for id in ids if id]
    ours = sa.select(Reflection.id, Reflection.run_id, Reflection.trace).filter_by(
        workspace_id=actor.workspace_id
    )
    rows = session.execute(
        ours.where(Reflection.id.in_(wanted)).union_all(ours.where(Reflection.run_id.in_(wanted)))
    )
    return {
        key: Trace.from_json(trace)
        for id, run_id, trace in rows
        if trace
        for key in (id, run_id)
        if key
    }
