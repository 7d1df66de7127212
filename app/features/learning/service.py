"""Takes in runs, and reports on their reflections."""

from collections.abc import Sequence
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.adapters.llm.errors import NOT_CONFIGURED
from app.core.knowledge import repository
from app.core.knowledge.models import Item
from app.core.providers import budget
from app.core.providers.budget import Purpose
from app.core.providers.llms import Llms
from app.core.record import addresses, record, transcripts, usage
from app.core.record.addresses import Address
from app.core.record.models import Call, Run
from app.core.traces import formats
from app.core.traces.conversation import offered_tools
from app.core.traces.trace import Trace
from app.core.workspaces import receipts
from app.core.workspaces.actor import Actor
from app.features.learning import intake
from app.features.learning.asking import paying, purpose_of
from app.features.learning.models import Reflection
from app.features.learning.schemas import (
    Diagnosis,
    Quotation,
    ReflectionFilter,
    ReflectionOut,
    ReflectRequest,
    Wait,
)
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.errors import Conflict, Invalid, NotFound
from app.kit.jobs.models import Job
from app.kit.messages import say, sentences
from app.kit.paging import Page, count, newest_first
from app.kit.text import as_text, digest

Listed = TypeVar("Listed", Reflection, Call)
# So many failures in a row are no longer the fault of single runs.
FAILURES_IN_A_ROW = 3
_HAS_TRACE = Reflection.call.has(Call.layout.is_not(None))
_WAITING: dict[Wait, str] = {
    "llm": sentences(NOT_CONFIGURED, "The trace is kept until then."),
    "budget": budget.SPENT,
}


def reflect(
    db: Database,
    llms: Llms,
    actor: Actor,
    request: ReflectRequest,
    idempotency_key: str | None = None,
) -> ReflectionOut:
    asked_at, request.domain = now(), actor.domain_to_write(request.domain)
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
    address = Address(
        request.run_id or request.message_id or ((request.conversation_id or request.user) and key),
        request.conversation_id,
        addresses.end_user(request.user),
        request.domain,
        request.message_id,
        asked_at,
    )
    submission = intake.Submission(
        trace,
        "reflect",
        key,
        request.outcome,
        request.domain,
        request.force,
        _question_in(whole, trace, as_text(request.input)),
        asked_at,
    )
    keyed = receipts.keyed(actor, "reflect", idempotency_key, request)
    with db.write(actor.workspace_id) as session:
        receipts.find(session, keyed)
        repeated = None if address.run else intake.call_with_key(session, actor, key)
        run = repeated.run if repeated else record.open_run(session, actor, address)
        call = intake.submit(session, actor, run, submission)
        receipts.keep(session, keyed, call.id)
    return get(db, llms, actor, call.id)


def _question_in(whole: Trace, stored: Trace, asked: str) -> str | None:
    """The request's `input`, as it is stored."""
    numbers = {step.number for step in whole.steps if step.role == "user" and step.text == asked}
    return next((step.text for step in stored.steps if step.number in numbers), None)


def _saved_tools(request: ReflectRequest) -> Any:
    """A whole saved run has its tools beside its messages."""
    saved = (given for given in (request.messages.root, request.steps) if isinstance(given, dict))
    return next((given["tools"] for given in saved if "tools" in given), None)


def retry(db: Database, llms: Llms, actor: Actor, id: str) -> ReflectionOut:
    with db.write(actor.workspace_id) as session:
        found, reason = find(session, actor, id), say("A reviewer asked for it.")
        call = found if isinstance(found, Call) else found.call
        if found is call and call.way_in == "gateway":
            call = transcripts.answering_call(session, record.calls_of(session, call.run)) or call
        if (trace := transcripts.trace_of(session, call)) is None:
            raise Conflict("Its trace has expired.", "Post the run again.", field="id")
        if isinstance(found, Call):
            found.skipped = None
            intake.begin(session, call, trace, reason, id=id)
        elif found.status != "running":
            found.is_routine = False
            intake.enqueue(session, found, reason)
    return get(db, llms, actor, id)


def retry_failed(db: Database, llms: Llms, actor: Actor) -> int:
    """Queue all of `retriable`. Returns how many they were."""
    actor.require("reviewer")
    if "reflector" not in llms:
        raise Conflict(NOT_CONFIGURED, "Nothing was queued.")
    with db.write(actor.workspace_id) as session:
        failed = session.scalars(retriable(actor)).all()
        for reflection in failed:
            intake.enqueue(session, reflection, say("A reviewer asked for it."))
    return len(failed)


def retriable(actor: Actor) -> sa.Select[Reflection]:
    """The failed reflections whose trace has not expired."""
    return (
        _in_reach(actor, Reflection, ReflectionFilter())
        .filter_by(status="failed")
        .where(_HAS_TRACE)
    )


def _in_reach(actor: Actor, model: type[Listed], wanted: ReflectionFilter) -> sa.Select[Listed]:
    query = sa.select(model).where(model.workspace_id == actor.workspace_id)
    if actor.domains:
        query = query.where(model.domain.in_(actor.domains))
    if wanted.run_id:
        named = sa.select(Run.id).filter_by(workspace_id=actor.workspace_id, name=wanted.run_id)
        query = query.where(model.run_id.in_(named.union(sa.select(sa.literal(wanted.run_id)))))
    return query


def _listed(
    actor: Actor, wanted: ReflectionFilter
) -> tuple[sa.Select[Reflection], sa.Select[Call]]:
    """The reflections, and the calls that were not worth one."""
    reflections = _in_reach(actor, Reflection, wanted)
    skipped = _in_reach(actor, Call, wanted).where(Call.skipped.is_not(None))
    if wanted.status:
        reflections = reflections.filter_by(status=wanted.status)
    return reflections, skipped if wanted.status in (None, "skipped") else skipped.where(sa.false())


def find(session: Session, actor: Actor, id: str) -> Reflection | Call:
    reflections = _in_reach(actor, Reflection, ReflectionFilter())
    # A gateway run's next call takes over its place in the list, and the id still answers.
    any_call = _in_reach(actor, Call, ReflectionFilter()).filter_by(id=id)
    found = session.scalar(reflections.filter_by(id=id)) or session.scalar(any_call)
    if found is None:
        raise NotFound(
            "This workspace has no such reflection.",
            "Use the `id` that /reflect returned.",
            field="id",
        )
    return found


def get(db: Database, llms: Llms, actor: Actor, id: str) -> ReflectionOut:
    with db.read() as session:
        return _describe(llms, session, actor, find(session, actor, id))


def page_of(
    db: Database, llms: Llms, actor: Actor, wanted: ReflectionFilter
) -> Page[ReflectionOut]:
    reflections, skipped = _listed(actor, wanted)
    with db.read() as session:
        made, more_made = newest_first(session, reflections, Reflection.id, wanted)
        spared, more_spared = newest_first(session, skipped, Call.id, wanted)
        both: list[Reflection | Call] = [*made, *spared]
        shown = sorted(both, key=lambda x: x.id, reverse=True)[: wanted.limit]
        has_more = more_made or more_spared or len(both) > len(shown)
        return Page(
            items=[_describe(llms, session, actor, x) for x in shown],
            next_cursor=shown[-1].id if has_more else None,
        )


def total(session: Session, actor: Actor, wanted: ReflectionFilter) -> int:
    return sum(count(session, query) for query in _listed(actor, wanted))


def _describe_skipped(call: Call) -> ReflectionOut:
    return ReflectionOut(
        id=call.id,
        status="skipped",
        reason=call.skipped or say("Another call of its run stands for it."),
        run_id=call.run.name,
        app=call.app,
        outcome=call.outcome,
        experiences=[],
        findings=[],
        usage=usage.total([]),
        created_at=call.created_at,
        finished_at=None,
    )


def _describe(
    llms: Llms, session: Session, actor: Actor, reflection: Reflection | Call
) -> ReflectionOut:
    if isinstance(reflection, Call):
        return _describe_skipped(reflection)
    kept = [finding["id"] for finding in reflection.findings if finding["result"] != "dropped"]
    lessons: Sequence[Item] = []
    if kept:
        lessons = session.scalars(repository.in_workspace(actor).where(Item.id.in_(kept))).all()
    waiting_for = _waiting_for(llms, session, actor, reflection)
    derived = {
        "experiences": sorted(lessons, key=lambda lesson: kept.index(lesson.id)),
        "usage": usage.usage_of(session, reflection.id),
        "waiting_for": waiting_for,
        "run_id": reflection.run.name,
    }
    stored = {
        name: getattr(reflection, name)
        for name in ReflectionOut.model_fields.keys() - derived.keys()
    }
    if not actor.can("reviewer"):
        stored["findings"] = _without_private(session, reflection.findings)
        # It quotes what the findings leave out.
        if not all(finding["lesson"] for finding in stored["findings"]):
            stored["diagnosis"] = None
    if not (actor.can("reviewer") or actor.app_id == reflection.app_id):
        stored["diagnosis"] = None
        # These may hold what is only for its own app.
        if reflection.speaker != "user" or any(
            "problem" not in x["lesson"] for x in stored["findings"]
        ):
            stored["findings"], stored["reason"] = [], say("It is another app's.")
    if waiting_for:
        own = _shortage(session, actor, reflection) if waiting_for == "budget" else None
        stored["reason"] = own or _WAITING[waiting_for]
    return ReflectionOut.model_validate(stored | derived)


def _without_private(session: Session, findings: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A finding has its item's words, as the model wrote them."""
    named = sa.select(Item.id).where(Item.id.in_([x["id"] for x in findings if x["id"]]))
    private = set(session.scalars(named.where(~repository.IS_SHARED))) if findings else set()
    return [x | {"lesson": {}} if x["id"] in private else x for x in findings]


def _shortage(session: Session, actor: Actor, reflection: Reflection) -> str | None:
    return budget.shortage(session, actor, purpose_of(reflection), paying(reflection))


def _waiting_for(llms: Llms, session: Session, actor: Actor, reflection: Reflection) -> Wait | None:
    if reflection.status != "queued":
        return None
    if "reflector" not in llms:
        return "llm"
    return "budget" if _shortage(session, actor, reflection) else None


def why_stopped(session: Session, actor: Actor, llms: Llms) -> str | None:
    """Why nothing is being learned, if that is so."""
    return _why_waiting(session, actor, llms) or _why_failing(session, actor)


def _why_failing(session: Session, actor: Actor) -> str | None:
    finished = sa.select(Reflection).filter_by(workspace_id=actor.workspace_id)
    # One without its trace can't be tried again, so its warning could never be cleared.
    finished = finished.where(
        Reflection.finished_at.is_not(None), (Reflection.status != "failed") | _HAS_TRACE
    )
    latest = session.scalars(
        finished.order_by(Reflection.finished_at.desc()).limit(FAILURES_IN_A_ROW)
    ).all()
    if not latest or any(x.status != "failed" for x in latest):
        return None
    return sentences(say("Every recent attempt to learn has failed."), latest[0].reason)


def _why_waiting(session: Session, actor: Actor, llms: Llms) -> str | None:
    """Why runs wait to be reflected on, unless they only wait their turn."""
    queued = sa.select(Reflection).filter_by(workspace_id=actor.workspace_id, status="queued")
    if (oldest := session.scalar(queued.order_by(Reflection.id).limit(1))) is None:
        return None
    waiting_for = _waiting_for(llms, session, actor, oldest)
    # One person's share stops nobody else's runs.
    if waiting_for == "llm" or budget.shortage(session, actor, Purpose.REFLECTION):
        return _WAITING[waiting_for or "budget"]
    was_put_off = sa.select(Job.postponed > 0).filter_by(
        workspace_id=actor.workspace_id, kind="reflect", subject=oldest.id
    )
    return oldest.reason if not waiting_for and session.scalar(was_put_off) else None


def quotations_for(session: Session, lessons: Sequence[Item]) -> dict[str, Quotation]:
    """By a lesson's id, the words of its run that prove it. They expire with the trace."""
    taught_by = Reflection.id.in_([lesson.reflection_id for lesson in lessons])
    found = session.execute(sa.select(Reflection.id, Reflection.diagnosis).where(taught_by))
    quoted = {id: Diagnosis.model_validate(given).quotations for id, given in found if given}
    return {
        lesson.id: quotation
        for lesson in lessons
        if (quotation := quoted.get(lesson.reflection_id or "", {}).get(lesson.id))
    }
