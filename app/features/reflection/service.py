"""Takes in runs, and reports on their reflections."""

from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.adapters.llm.client import NOT_CONFIGURED, Llms
from app.core.lessons import repository
from app.core.lessons.models import Lesson
from app.core.runs import usage
from app.core.traces import formats
from app.core.traces.conversation import offered_tools
from app.core.traces.trace import Trace
from app.core.workspaces import receipts
from app.core.workspaces.actor import Actor
from app.features.feedback.turns import Turn, end_user
from app.features.reflection import intake
from app.features.reflection.calls import TRIED_AGAIN
from app.features.reflection.models import Reflection
from app.features.reflection.schemas import (
    Diagnosis,
    Quotation,
    ReflectionFilter,
    ReflectionOut,
    ReflectRequest,
    Wait,
)
from app.kit.database.engine import Database
from app.kit.errors import Conflict, Invalid, NotFound
from app.kit.messages import say, sentences
from app.kit.paging import Page, newest_first
from app.kit.text import as_text, digest

_WAITING: dict[Wait, str] = {
    "llm": sentences(NOT_CONFIGURED, "The trace is kept until then."),
    "budget": usage.BUDGET_SPENT,
}


def reflect(
    db: Database,
    llms: Llms,
    actor: Actor,
    request: ReflectRequest,
    idempotency_key: str | None = None,
) -> ReflectionOut:
    request.domain = actor.domain_to_write(request.domain)
    parts = {"input", "steps", "output", "evaluation", "user_feedback"}
    whole = formats.read_run(
        conversation=request.messages.steps,
        offered=offered_tools(request.tools or _saved_tools(request)),
        **{name: getattr(request, name) for name in parts},
    )
    if not whole.steps:
        raise Invalid("It holds no run.", "Send what was asked, done and answered.", field="body")
    content = [request.run_id, request.message_id, whole.to_json(), request.outcome, request.domain]
    if not (request.run_id or request.message_id) and (request.conversation_id or request.user):
        # Two users may get the same answer to the same question, and each must be erasable.
        content += [request.conversation_id, request.user]
    key = digest(actor.app_id, idempotency_key) if idempotency_key else digest(*content)
    trace = intake.redacted_and_fitted(actor, whole)
    turn = None
    if (
        run_id := request.run_id
        or request.message_id
        or ((request.conversation_id or request.user) and key)
    ):
        # `messages` holds the whole conversation so far, and this turn is its last request.
        question = as_text(request.input) or whole.question
        turn = Turn(
            run_id,
            question,
            conversation_id=request.conversation_id,
            message_id=request.message_id,
            answer=trace.answer,
            end_user=end_user(request.user),
        )
    submission = intake.Submission(trace, key, request.outcome, turn, request.domain, request.force)
    keyed = receipts.keyed(actor, "reflect", idempotency_key, request)
    with db.write(actor.workspace_id) as session:
        receipts.find(session, keyed)
        reflection = intake.submit(session, actor, submission)
        receipts.keep(session, keyed, reflection.id)
    return get(db, llms, actor, reflection.id)


def _saved_tools(request: ReflectRequest) -> Any:
    """A whole saved run has its tools beside its messages."""
    saved = (given for given in (request.messages.root, request.steps) if isinstance(given, dict))
    return next((given["tools"] for given in saved if "tools" in given), None)


def retry(db: Database, llms: Llms, actor: Actor, id: str) -> ReflectionOut:
    with db.write(actor.workspace_id) as session:
        reflection = find(session, actor, id)
        if reflection.status != "running":
            if reflection.trace is None:
                raise Conflict("Its trace has expired.", "Post the run again.", field="id")
            intake.enqueue(session, reflection, say("A reviewer asked for it."))
    return get(db, llms, actor, id)


def _may_see(actor: Actor, reflection: Reflection) -> bool:
    return not actor.domains or reflection.domain in actor.domains


def find(session: Session, actor: Actor, id: str) -> Reflection:
    reflection = session.get(Reflection, id)
    if (
        reflection is None
        or reflection.workspace_id != actor.workspace_id
        or not _may_see(actor, reflection)
    ):
        raise NotFound(
            "This workspace has no such reflection.",
            "Use the `id` that /reflect returned.",
            field="id",
        )
    return reflection


def get(db: Database, llms: Llms, actor: Actor, id: str) -> ReflectionOut:
    with db.read() as session:
        return _describe(llms, session, actor, find(session, actor, id))


def page_of(
    db: Database, llms: Llms, actor: Actor, wanted: ReflectionFilter
) -> Page[ReflectionOut]:
    equal = wanted.model_dump(include={"status", "run_id"}, exclude_none=True)
    query = sa.select(Reflection).filter_by(workspace_id=actor.workspace_id, **equal)
    if actor.domains:
        query = query.where(Reflection.domain.in_(actor.domains))
    with db.read() as session:
        reflections, cursor = newest_first(session, query, Reflection.id, wanted)
        return Page(
            items=[_describe(llms, session, actor, r) for r in reflections], next_cursor=cursor
        )


def _describe(llms: Llms, session: Session, actor: Actor, reflection: Reflection) -> ReflectionOut:
    kept = [finding["id"] for finding in reflection.findings if finding["result"] != "dropped"]
    lessons: Sequence[Lesson] = []
    if kept:
        lessons = session.scalars(repository.in_workspace(actor).where(Lesson.id.in_(kept))).all()
    waiting_for = _waiting_for(llms, session, actor, reflection)
    derived = {
        "experiences": sorted(lessons, key=lambda lesson: kept.index(lesson.id)),
        "usage": usage.usage_of(session, reflection.id),
        "waiting_for": waiting_for,
    }
    stored = {
        name: getattr(reflection, name)
        for name in ReflectionOut.model_fields.keys() - derived.keys()
    }
    if not (actor.can("reviewer") or actor.app_id == reflection.app_id):
        stored["diagnosis"] = None
    if waiting_for:
        stored["reason"] = _WAITING[waiting_for]
    return ReflectionOut.model_validate(stored | derived)


def _waiting_for(llms: Llms, session: Session, actor: Actor, reflection: Reflection) -> Wait | None:
    if reflection.status != "queued":
        return None
    if "reflector" not in llms:
        return "llm"
    return "budget" if usage.is_budget_spent(session, actor) else None


def why_stopped(session: Session, actor: Actor, llms: Llms) -> str | None:
    """Why runs wait to be reflected on, unless they only wait their turn."""
    queued = sa.select(Reflection).filter_by(workspace_id=actor.workspace_id, status="queued")
    if (oldest := session.scalar(queued.order_by(Reflection.id).limit(1))) is None:
        return None
    if waiting_for := _waiting_for(llms, session, actor, oldest):
        return _WAITING[waiting_for]
    return oldest.reason if oldest.reason.endswith(TRIED_AGAIN) else None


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


def quotations_for(session: Session, lessons: Sequence[Lesson]) -> dict[str, Quotation]:
    """By a lesson's id, the words of its run that prove it. They expire with the trace."""
    taught_by = Reflection.id.in_([lesson.reflection_id for lesson in lessons])
    found = session.execute(sa.select(Reflection.id, Reflection.diagnosis).where(taught_by))
    quoted = {id: Diagnosis.model_validate(given).quotations for id, given in found if given}
    return {
        lesson.id: quotation
        for lesson in lessons
        if (quotation := quoted.get(lesson.reflection_id or "", {}).get(lesson.id))
    }
