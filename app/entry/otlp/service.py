"""Keeps the spans that arrive, and makes runs of each trace once it is whole."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
import structlog
from cachetools.func import ttl_cache
from sqlalchemy.orm import Session

from app.core.record import addresses, record
from app.core.record.addresses import Address
from app.core.record.models import Run, StoredSpan
from app.core.record.tombstones import WasErased
from app.core.record.verdicts import Verdict
from app.core.traces.trace import Step, Trace, numbered
from app.core.workspaces.actor import Actor, on_behalf_of
from app.entry.otlp import spans
from app.entry.otlp.decoding import Span
from app.entry.otlp.spans import Piece
from app.features.feedback import joining
from app.features.feedback import service as feedback
from app.features.learning import intake
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.jobs import queue
from app.kit.jobs.models import Job
from app.kit.settings import Settings
from app.kit.text import digest

log = structlog.get_logger()

MAX_SPANS_A_RUN = 2000
RECHECK_SECONDS = 10
NO_CONTENT = (
    "The spans of the model's calls hold no messages, so nothing can be learned from them. "
    "In the agent, set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY with "
    "OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental. With OpenLLMetry, set "
    "TRACELOOP_TRACE_CONTENT=true, and with OpenInference leave OPENINFERENCE_HIDE_INPUTS unset."
)


def _outermost(pieces: Sequence[Piece], *parts: str) -> Piece | None:
    """The earliest piece of the first of these parts that has one."""
    found = (piece for piece in pieces if piece.part in parts)
    return min(found, key=lambda p: (parts.index(p.part), p.start_nanos), default=None)


def frame_of(pieces: Sequence[Piece]) -> Piece | None:
    """The span that holds the run's request, its answer and whether it crashed."""
    return _outermost(pieces, "run", "root", "agent", "host")


def is_complete(pieces: Sequence[Piece]) -> bool:
    """Whether the span that ends the run has come. Older Dify sends its root first."""
    if any(piece.is_last or piece.part == "run" for piece in pieces):
        return True
    parts = {piece.part for piece in pieces}
    return "root" in parts and "node" not in parts and len(pieces) > 1


def _as_prompt(text: str, request: str) -> Step:
    """What an app sent a model in the user's name. The user's own words must not pass for rules."""
    if request and request in text:
        return Step("system", text.replace(request, "[the user's message]"))
    return Step("assistant", f"[to a model] {text}")


def _inner_steps(pieces: Sequence[Piece], request: str) -> list[Step]:
    """A model call repeats the tool calls before it, which count only if they have no spans."""
    has_tool_spans = any(s.tool for piece in pieces if not piece.is_model_call for s in piece.steps)
    steps = []
    for piece in pieces:
        for step in piece.steps:
            if step.role == "user" and step.text != request:
                steps.append(_as_prompt(step.text, request))
            elif step.tool and piece.is_model_call:
                steps += [] if has_tool_spans or step in steps else [step]
            else:
                steps.append(step)
    return steps


def _errors_of(piece: Piece, framing: Sequence[Step]) -> Piece:
    """Apart from its error, a frame inside another only repeats what the spans inside it say."""
    errors = [s for s in piece.steps if s.error and not s.tool and s not in framing]
    return piece.model_copy(update={"steps": errors})


def trace_of(pieces: Sequence[Piece]) -> Trace:
    outer = frame_of(pieces)
    in_order = sorted(pieces, key=lambda piece: (piece is not outer, piece.start_nanos))
    framing = outer.steps if outer else []
    inner = [
        p if p.part in ("node", "step") else _errors_of(p, framing)
        for p in in_order
        if p is not outer
    ]
    asked = (step.text for piece in in_order for step in piece.steps if step.role == "user")
    request = next(asked, "")
    middle = _inner_steps(inner, request)
    has_tools = any(step.tool for step in middle)
    ending = [step for step in framing if not (step.tool and has_tools)]
    steps = [Step("user", request), *middle, *ending]
    steps.sort(key=lambda step: step.role != "system")
    # Each model call repeats the prompt, and the frame repeats the answer.
    unique = {i if step.tool else replace(step, number=0): step for i, step in enumerate(steps)}
    length = sum(step.role in ("tool", "assistant") for step in unique.values())
    trace = numbered(list(unique.values()), length)
    offered = next(filter(None, (piece.offered for piece in in_order)), [])
    earlier = next(filter(None, (piece.earlier for piece in in_order)), [])
    return replace(trace, offered=offered).after(earlier)


def receive(db: Database, settings: Settings, actor: Actor, received: Sequence[Span]) -> str | None:
    """Returns a warning for the operator, if there is one."""
    pieces = [(span, piece) for span in received if (piece := spans.read(span))]
    with_ai = {span.trace_id for span, piece in pieces if piece.part != "host"}
    if hosts := {span.trace_id for span, _ in pieces} - with_ai:
        waiting = sa.select(StoredSpan.trace_id).filter_by(workspace_id=actor.workspace_id)
        with db.read() as session:
            with_ai.update(session.scalars(waiting.where(StoredSpan.trace_id.in_(hosts))))
    if not with_ai:
        return None
    rows = [_row(actor, span, piece) for span, piece in pieces if span.trace_id in with_ai]
    with db.write(actor.workspace_id) as session:
        session.execute(db.insert(StoredSpan).on_conflict_do_nothing(), rows)
        for trace_id in with_ai:
            delay = settings.span_settle_seconds
            queue.enqueue(session, actor.workspace_id, "assemble", trace_id, delay=delay)
    calls = [piece for _, piece in pieces if piece.is_model_call]
    if calls and not any(step.role != "log" for piece in calls for step in piece.steps):
        _warn_of_missing_content(actor.name)
        return NO_CONTENT
    return None


@ttl_cache(ttl=3600)
def _warn_of_missing_content(app: str) -> None:
    """Once an hour. Many exporters don't show what we answer them."""
    log.warning("spans_without_content", app=app, advice=NO_CONTENT)


def _row(actor: Actor, span: Span, piece: spans.Piece) -> dict[str, Any]:
    kept = intake.redacted_and_fitted(actor, Trace(piece.steps, offered=piece.offered))
    piece.domain = actor.domain_to_write(None)
    piece.steps, piece.offered = kept.steps, kept.offered
    piece.earlier = intake.redacted_and_fitted(actor, Trace(piece.earlier)).steps
    return {
        "workspace_id": actor.workspace_id,
        "trace_id": span.trace_id,
        "span_id": span.span_id,
        "app": actor.name,
        "app_id": actor.app_id,
        "piece": piece.model_dump(),
    }


def assemble(db: Database, settings: Settings, job: Job) -> None:
    """Make a run of a trace's spans. It runs again for each late span, and changes nothing twice."""
    with db.write(job.workspace_id) as session:
        query = sa.select(StoredSpan).filter_by(workspace_id=job.workspace_id, trace_id=job.subject)
        stored = session.scalars(
            query.order_by(StoredSpan.created_at.desc()).limit(MAX_SPANS_A_RUN)
        ).all()
        if not stored:
            return
        pieces = [spans.Piece.model_validate(row.piece) for row in stored]
        is_whole = is_complete(pieces)
        patience = settings.span_settle_seconds if is_whole else settings.span_patience_seconds
        if (left := patience - (now() - stored[0].created_at).total_seconds()) > 0:
            raise queue.Postpone(min(left, RECHECK_SECONDS))
        queue.finish(session, job)
        trace = trace_of(pieces).redacted()
        if not trace.steps:
            return

        actor = on_behalf_of(session, job.workspace_id, stored[0].app, stored[0].app_id)
        earlier = next((session.get(Run, row.run_id) for row in stored if row.run_id), None)
        # They must not go with that run, should it give way to another.
        for row in stored:
            row.run_id = None
        try:
            run_id = _take_in(session, actor, job.subject, pieces, trace, earlier).id
        except WasErased:
            run_id = None
        for row in stored:
            # They stay a day, in case one more comes.
            row.run_id = run_id
            if run_id is None or actor.rules.keep_text != "all":
                session.delete(row)


def _take_in(
    session: Session,
    actor: Actor,
    trace_id: str,
    pieces: Sequence[spans.Piece],
    trace: Trace,
    earlier: Run | None,
) -> Run:
    frame = frame_of(pieces)
    last = frame or max(pieces, key=lambda piece: piece.start_nanos)
    outcome = "failure" if last.outcome == "failure" and last.part != "node" else "unknown"
    address = _address(trace_id, [frame, *pieces] if frame else pieces)
    if not (run := _join_gateway_run(session, actor, address, pieces, trace)):
        run, kept = record.open_run(session, actor, address), intake.fitted(actor, trace)
        key = digest(trace_id, kept.to_json(), outcome)
        submission = intake.Submission(
            kept, "tracing", key, outcome, address.domain, asked_at=address.asked_at
        )
        # The span that names the run came late, and those before it went by the trace's id.
        if earlier and earlier is not run and earlier.name == trace_id:
            intake.submit_in_place_of(session, actor, run, submission, earlier)
        else:
            intake.submit(session, actor, run, submission)
    if outcome == "failure":
        feedback.judge(session, actor, run, "trace", Verdict(outcome="failure"))
    return run


def _join_gateway_run(
    session: Session, actor: Actor, address: Address, pieces: Sequence[spans.Piece], trace: Trace
) -> Run | None:
    """The gateway may have seen this turn already. One turn is one run, however it arrives."""
    # Dify has other names than the gateway got for the user and the conversation.
    known = addresses.find_run(session, actor, Address(address.run, may_refuse=False))
    if known and (known.by_gateway or known.has_trace):
        return known if known.by_gateway else None
    users = {user for piece in pieces for user in (piece.end_user, piece.dify_user)}
    if run := joining.gateway_run(
        session, actor, trace.question, trace.answer, address.asked_at, users
    ):
        record.complete_names(session, actor, run, address)
        record.add_alias(session, run, "run", address.run)
    return run


def _address(trace_id: str, pieces: Sequence[spans.Piece]) -> Address:
    def known(name: str) -> str | None:
        return next(filter(None, (getattr(piece, name) for piece in pieces)), None)

    started = min(filter(None, (piece.start_nanos for piece in pieces)), default=0)
    return Address(
        known("run_id") or known("message_id") or trace_id,
        known("conversation_id"),
        known("end_user"),
        known("domain"),
        known("message_id"),
        datetime.fromtimestamp(started / 1e9, UTC) if started else now(),
        may_refuse=False,
    )
