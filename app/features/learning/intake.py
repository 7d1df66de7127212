"""Adds a call to the record, however it came, and queues a reflection if it is worth one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.knowledge.models import Item
from app.core.record import messages, record, sources, transcripts, verdicts
from app.core.record.cases import Case
from app.core.record.models import Call, Run, WayIn
from app.core.traces import budget
from app.core.traces.trace import Trace
from app.core.workspaces.actor import Actor, background_actor
from app.features.feedback import reader, turns
from app.features.feedback import service as feedback
from app.features.learning import tool_errors, worth
from app.features.learning.models import Reflection
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.jobs import queue
from app.kit.jobs.models import Job
from app.kit.messages import say, sentences
from app.kit.text import digest

# A stored trace keeps more than the model will read, for the reviewer's sake.
STORED_BUDGETS = 4
UNDER_WAY = say("The run is still under way.")
NO_TEXT = say("The run got no answer, and its text was not kept.")
REFLECTED_ALREADY = say("The run has been reflected on already.")
COMPLAINT_HEARD = say("Its complaint is about an earlier turn, which is reflected on apart.")
ERROR_RECURS = say("A tool error has come in several conversations.")
# These bring a run in several calls, which get one reflection between them.
_PIECEMEAL: tuple[WayIn, ...] = ("gateway", "tracing")


@dataclass(frozen=True)
class Submission:
    # Redacted.
    trace: Trace
    way_in: WayIn
    # Within a run, submissions with the same key are the same.
    key: str | None = None
    outcome: str = "unknown"
    domain: str | None = None
    force: bool = False
    # The user's message, if that is not the last one in the trace.
    question: str | None = None
    asked_at: datetime = field(default_factory=now)
    # For a call that is no answer yet: how long to wait for one, before it is taken as it stands.
    open_seconds: float | None = None
    # See `record.add_text`.
    history: Sequence[int] = ()
    # For a gateway call, which has its id before it is recorded.
    id: str | None = None
    protocol: str | None = None
    # It brings tools' results, and no new message of the user's.
    is_round: bool = False


def fitted(actor: Actor, trace: Trace) -> Trace:
    return budget.fit(trace, STORED_BUDGETS * actor.rules.trace_token_budget)


def redacted_and_fitted(actor: Actor, trace: Trace) -> Trace:
    """The trace as it is stored. It is redacted first, since half a secret would not be recognised."""
    return fitted(actor, trace.redacted())


def call_with_key(session: Session, actor: Actor, key: str, run: Run | None = None) -> Call | None:
    same = sa.select(Call).filter_by(workspace_id=actor.workspace_id, key=key)
    return session.scalar((same.filter_by(run_id=run.id) if run else same).limit(1))


def submit(session: Session, actor: Actor, run: Run, given: Submission) -> Call:
    """Append the call, unless it is a repeat. The workspace's lock must be held."""
    trace, question = given.trace, given.question or given.trace.question
    if given.key and (call := call_with_key(session, actor, given.key, run)):
        if given.force and call.skipped:
            _consider(session, actor, call, trace, force=True)
        return call
    is_first, had_text = not run.has_trace, run.has_text
    # A tool round's question has been heard with the run's first call.
    if not (is_heard := given.is_round and not is_first):
        turns.note(session, actor, run, question, given.asked_at)
    if is_first:
        feedback.note_use(session, actor, run)
    call = record.add_call(
        session,
        actor,
        run,
        trace,
        given.id,
        way_in=given.way_in,
        protocol=given.protocol,
        key=given.key,
        outcome=given.outcome,
        domain=given.domain,
        is_open=given.open_seconds is not None,
        # Replicas may store a run's calls out of their order.
        created_at=given.asked_at if given.way_in == "gateway" else now(),
    )
    if actor.rules.keep_text == "all":
        answer = "" if call.is_open else trace.answer
        turn = (
            [] if given.way_in == "refine" else record.turn_of("" if is_heard else question, answer)
        )
        record.add_text(session, call, trace, given.history, () if had_text else turn)
        if had_text and turn:
            messages.mark_turn(session, run, turn)
    if given.open_seconds is None:
        _have_read(session, actor, call, trace)
        _consider(session, actor, call, trace, force=given.force, is_first=is_first)
    elif _list_as_skipped(session, call, UNDER_WAY, [] if is_first else _siblings(session, call)):
        wait = given.open_seconds
        queue.enqueue(session, actor.workspace_id, "close_run", run.id, delay=wait, waits_anew=True)
    return call


def submit_in_place_of(
    session: Session, actor: Actor, run: Run, given: Submission, fragment: Run
) -> None:
    """A part of the run was taken for a run of its own. What came of it passes to the whole."""
    reflections = reflections_on(session, fragment)
    for reflection in reflections:
        reflection.run = run
    call = submit(session, actor, run, given)
    for reflection in reflections:
        reflection.call_id, call.skipped = call.id, None
    for model in (Item, Case):
        cites = sa.update(model).filter_by(workspace_id=run.workspace_id, run_id=fragment.id)
        session.execute(cites.values(run_id=run.id, run_label=run.label))
    sources.pass_on(session, fragment, run)
    session.flush()
    record.delete_runs(session, [fragment])


def close_abandoned(db: Database, job: Job) -> None:
    """No answer has come, so the run's last call is taken as it stands."""
    with db.write(job.workspace_id) as session:
        queue.finish(session, job)
        left = sa.select(Call).filter_by(run_id=job.subject, is_open=True)
        if call := session.scalar(left.where(Call.skipped.is_not(None))):
            call.is_open, call.skipped = False, NO_TEXT
            if trace := transcripts.trace_of(session, call):
                actor = background_actor(session, job.workspace_id, call.app)
                _have_read(session, actor, call, trace)
                _consider(session, actor, call, trace)


def _have_read(session: Session, actor: Actor, call: Call, trace: Trace) -> None:
    """Once the run has its answer, which may leave the user without help."""
    if call.way_in != "refine" and trace.question:
        is_reply = _has_history(call, trace) or bool(turns.beside(session, call.run, later=False))
        turns.have_read(session, actor, call.run, trace.question, is_reply=is_reply)


def reflections_on(session: Session, run: Run) -> list[Reflection]:
    """Those on a corrected draft, or on what the user told, say nothing of the run's outcome, and are left out."""
    query = sa.select(Reflection).filter_by(run_id=run.id)
    return list(session.scalars(query.where(Reflection.outcome.not_in(("corrected", "told")))))


def _consider(
    session: Session,
    actor: Actor,
    call: Call,
    trace: Trace,
    *,
    force: bool = False,
    is_first: bool = False,
) -> None:
    run, siblings = call.run, [] if is_first else _siblings(session, call)
    sign = None if force else worth.went_wrong(trace, call.outcome)
    wanted, reason = worth.decide(
        trace, sign, actor.rules, sample_key=run.name or call.key or run.id, force=force
    )
    if not wanted and call.way_in == "reflect":
        reason = sentences(reason, "Send `force` to reflect on it anyway.")
    complaint = _complaint_in(run, trace) if sign is worth.Sign.COMPLAINT else None
    may_be_done = call.way_in in _PIECEMEAL and (wanted or not is_first or worth.has_error(trace))
    is_done = may_be_done and bool(reflections_on(session, run))
    # A run that went wrong is reflected on for its own sake.
    is_sound = not force and sign in (None, worth.Sign.COMMENT)
    recurs = is_sound and tool_errors.note(session, run, trace, may_reflect=not is_done)
    if complaint and _is_heard_elsewhere(session, call, complaint):
        wanted, reason = False, COMPLAINT_HEARD
    elif is_done:
        wanted, reason = False, REFLECTED_ALREADY
    elif recurs:
        wanted, reason = True, ERROR_RECURS
    if wanted:
        if call.layout is None:
            record.add_text(session, call, trace)
        for other in (call, *siblings):
            other.skipped = None
        reflection = begin(session, call, trace, reason, id=call.id)
        reflection.complaint = complaint
        reflection.is_routine = not (force or sign)
        reflection.is_for_comment = sign is worth.Sign.COMMENT and not recurs
    else:
        _list_as_skipped(session, call, reason, siblings)
    if verdicts.has_displeased(session, run):
        queue.enqueue(session, run.workspace_id, "reconsider", run.id)


def _siblings(session: Session, call: Call) -> list[Call]:
    calls = record.calls_of(session, call.run) if call.way_in in _PIECEMEAL else ()
    return [other for other in calls if other is not call and other.way_in == call.way_in]


def _list_as_skipped(session: Session, call: Call, reason: str, siblings: Sequence[Call]) -> bool:
    """A run that comes in several calls is listed once, by its latest."""
    reflected = {x.id for x in reflections_on(session, call.run)} if siblings else set()
    if any(x.id in reflected or (x.skipped and x.created_at > call.created_at) for x in siblings):
        return False
    for other in siblings:
        other.skipped = None
    call.skipped = reason
    return True


def _complaint_in(run: Run, trace: Trace) -> str:
    """The same for each later post of a conversation that holds this complaint."""
    last, conversation = reader.last_in(trace), run.conversation
    said = [
        s.text[:200] for s in trace.steps if s.role == "user" and last and s.number <= last.number
    ]
    whose = conversation.name or (conversation.id if run.by_gateway else conversation.end_user)
    return digest(said, whose)


def _has_history(call: Call, trace: Trace) -> bool:
    """A gateway call's trace may have only the end of it."""
    return len(trace.texts("user")) > 1 or (call.way_in == "gateway" and call.start > 0)


def _has_turn_before(session: Session, run: Run) -> bool:
    before = turns.beside(session, run, later=False)
    return before is not None and before.has_trace and before.has_text


def _is_heard_elsewhere(session: Session, call: Call, complaint: str) -> bool:
    same = sa.select(Reflection.id).filter_by(
        workspace_id=call.workspace_id, app=call.app, domain=call.domain, complaint=complaint
    )
    return _has_turn_before(session, call.run) or session.scalar(same.limit(1)) is not None


def begin(session: Session, call: Call, trace: Trace, reason: str, *, id: str) -> Reflection:
    """Queue a reflection on the call. One that came without its history gets the remembered turns."""
    run, has_history = call.run, _has_history(call, trace)
    remembered = (
        [] if has_history else transcripts.remembered(session, run.conversation, run.created_at)
    )
    reflection = Reflection(
        id=id,
        workspace_id=call.workspace_id,
        run=run,
        call=call,
        app=call.app,
        app_id=call.app_id,
        domain=call.domain,
        outcome=call.outcome,
        speaker="staff" if run.trusted else "user",
        has_history=has_history,
        context=[message.position for message in remembered],
        borrowed_from=list(dict.fromkeys(message.run_id for message in remembered)),
    )
    enqueue(session, reflection, reason)
    return reflection


def enqueue(session: Session, reflection: Reflection, reason: str) -> None:
    reflection.status, reflection.reason, reflection.finished_at = "queued", reason, None
    reflection.timeouts, reflection.is_for_comment = 0, False
    reflection.first_answer = None
    session.add(reflection)
    queue.enqueue(session, reflection.workspace_id, "reflect", reflection.id)
