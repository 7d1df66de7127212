"""Writes the record. Every way in comes through here, and nothing that is written is replaced."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from itertools import takewhile
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.knowledge.triggers import as_trigger
from app.core.record import addresses, full_text, messages, sources, tombstones
from app.core.record.addresses import Address
from app.core.record.models import (
    Call,
    CallLink,
    Conversation,
    Message,
    NameKind,
    Prompt,
    Run,
    RunAlias,
)
from app.core.record.retrievals import Retrieval, Serving
from app.core.traces.trace import Step, Trace, in_turns
from app.core.workspaces import keys
from app.core.workspaces.actor import Actor
from app.kit.clock import new_id, now
from app.kit.database.engine import insert_if_new, lock
from app.kit.jobs import queue
from app.kit.text import digest
from app.kit.wrappers import own_words

# Watching takes a moment, so its job goes ahead of those that have waited this long for a model.
AHEAD_SECONDS = 3600
# Building a statement takes longer than running it.
_CALLS = sa.select(Call).filter_by(run_id=sa.bindparam("id")).order_by(Call.created_at, Call.id)
_PROMPT = sa.select(Prompt.id).filter_by(id=sa.bindparam("id"))


def open_run(session: Session, actor: Actor, address: Address, question: str = "") -> Run:
    """The run at this address, which is added if it is new. Raises `WasErased` for a latecomer.

    `question` is for a caller that has the user's redacted message, and no call to bring it.
    """
    # Two replicas must not each add the run, or the conversation.
    conversation_name = address.conversation or address.conversation_id
    for kind, name in (("conversation", conversation_name), ("run", address.run)):
        if name:
            lock(session, digest(actor.workspace_id, kind, name))
    address = replace(address, domain=actor.domain_to_write(address.domain))
    tombstones.refuse_if_erased(session, actor.workspace_id, address)
    named = addresses.runs_named(session, actor.workspace_id, address.run) if address.run else []
    if run := addresses.run_among(named, actor, address):
        complete_names(session, actor, run, address)
        run.trusted &= actor.trusted
    else:
        run = _add_run(session, actor, address, is_namesake=bool(named))
    if question:
        add_turn(session, actor, run, question)
    session.flush()
    return run


def _add_run(session: Session, actor: Actor, address: Address, *, is_namesake: bool) -> Run:
    if conversation := addresses.find_conversation(session, actor, address):
        _hold(session, conversation)
    else:
        conversation = Conversation(
            id=(not address.conversation and address.conversation_id) or new_id(),
            workspace_id=actor.workspace_id,
            name=address.conversation,
            app=actor.name,
            message_count=0,
            created_at=address.asked_at,
            updated_at=address.asked_at,
        )
    run = Run(
        id=sources.id_for_new_run(session, actor.workspace_id, address.run),
        workspace_id=actor.workspace_id,
        conversation=conversation,
        name=address.run,
        is_namesake=is_namesake,
        trusted=actor.trusted,
        app=actor.name,
        created_at=address.asked_at,
    )
    _note(actor, run, address)
    session.add(run)
    return run


def complete_names(session: Session, actor: Actor, run: Run, address: Address) -> Run:
    """Give a known run the conversation and the user that a later call names."""
    own = run.conversation
    _hold(session, own)
    if own.name is None and not run.by_gateway:
        whose = replace(address, end_user=address.end_user or own.end_user)
        if (named := addresses.find_conversation(session, actor, whose)) and named is not own:
            _move(session, run, named)
        elif address.conversation and not named:
            own.name, own.app = address.conversation, actor.name
    # A classifier's call may have begun it, where only this one shows the conversation's history.
    is_astray = address.follows and address.conversation_id != own.id and _is_alone(session, run)
    if is_astray and (continued := addresses.find_conversation(session, actor, address)):
        _move(session, run, continued)
    _note(actor, run, address)
    # Dify has names of its own for what the gateway saw, and erasure must find the run by those.
    if address.conversation not in (None, run.conversation.name, run.conversation.id):
        add_alias(session, run, "conversation", address.conversation)
    if address.end_user not in (None, run.conversation.end_user):
        add_alias(session, run, "user", address.end_user)
    return run


def _is_alone(session: Session, run: Run) -> bool:
    others = (
        sa.select(Run.id).filter_by(conversation_id=run.conversation_id).where(Run.id != run.id)
    )
    return run.conversation.name is None and session.scalar(others.limit(1)) is None


def _hold(session: Session, conversation: Conversation) -> None:
    """Its writers take turns, and each sees what the last one left."""
    if session.get_bind().dialect.name != "sqlite":
        session.flush()
        session.refresh(conversation, with_for_update={"key_share": True})


def _note(actor: Actor, run: Run, address: Address) -> None:
    conversation = run.conversation
    run.domain = run.domain or address.domain
    run.message_id = run.message_id or address.message_id
    if address.follows != run.id:
        run.follows_id = run.follows_id or address.follows
    run.updated_at = now()
    if address.by_gateway and not run.by_gateway:
        # Feedback from another key may have come first.
        run.by_gateway = True
        run.app = conversation.app = actor.name
    conversation.domain = conversation.domain or address.domain
    conversation.end_user = conversation.end_user or address.end_user
    conversation.updated_at = max(conversation.updated_at, run.created_at)
    backdate(run, run.created_at)


def backdate(run: Run, asked_at: datetime) -> None:
    run.created_at = min(run.created_at, asked_at)
    run.conversation.created_at = min(run.conversation.created_at, asked_at)


def _move(session: Session, run: Run, target: Conversation) -> None:
    """Take a run that was a conversation by itself into another, behind that one's messages."""
    own = run.conversation
    _hold(session, target)
    offset = target.message_count
    target.message_count += own.message_count
    target.end_user = target.end_user or own.end_user
    moved = sa.update(Message).filter_by(conversation_id=own.id)
    session.execute(moved.values(conversation_id=target.id, position=Message.position + offset))
    for call in calls_of(session, run, with_subagents=True):
        call.layout = call.layout and [[at + offset, *rest] for at, *rest in call.layout]
    run.conversation = target
    session.flush()
    session.delete(own)
    full_text.reindex(session, target)
    refresh_outcome(session, target)


def add_alias(session: Session, run: Run, kind: NameKind, name: str | None) -> None:
    if name:
        alias = addresses.alias_for(kind, name)
        row = {"run_id": run.id, "name": alias, "workspace_id": run.workspace_id}
        session.flush()
        session.connection().execute(insert_if_new(session.get_bind().dialect.name, RunAlias), row)


def calls_of(session: Session, run: Run, *, with_subagents: bool = False) -> Sequence[Call]:
    calls = session.scalars(_CALLS, {"id": run.id})
    return [call for call in calls if with_subagents or call.way_in != "subagent"]


def add_call(
    session: Session, actor: Actor, run: Run, trace: Trace, id: str | None = None, **fields: Any
) -> Call:
    """Append a call without its text, which `add_text` gives it. Hold the workspace's lock."""
    call = Call(
        # A run that came without an id is known by that of its one report.
        id=id or (new_id() if run.name or run.has_trace else run.id),
        workspace_id=run.workspace_id,
        run=run,
        app=actor.name,
        app_id=actor.app_id,
        model=trace.model,
        length=trace.length,
        start=trace.start,
        **fields,
    )
    session.add(call)
    run.has_trace = True
    if call.way_in not in ("import", "refine"):
        call.unwatched = True
        queue.enqueue(session, run.workspace_id, "watch", delay=-AHEAD_SECONDS)
    if call.way_in not in ("gateway", "subagent", "import"):
        keys.note_use(session, actor.app_id)
    if call.outcome in ("success", "failure"):
        refresh_outcome(session, run.conversation)
    return call


def add_text(
    session: Session,
    call: Call,
    trace: Trace,
    history: Sequence[int] = (),
    turn: Sequence[Step] = (),
) -> None:
    """Store what is new in a redacted trace. Hold the workspace's lock.

    `history` has the positions of stored messages, which then stand for the trace's earlier turns.
    `turn` is the question and the answer of a run that has no messages yet.
    """
    run, prompt = call.run, list(takewhile(lambda step: step.role == "system", trace.steps))
    messages.hide_user_ids(session, run.conversation, trace.user_ids)
    before = [(position, number) for number, position in enumerate(history, len(prompt) + 1)]
    steps = trace.steps[len(prompt) :]
    if history:
        call.start = before[-1][1] + 1
        steps = [replace(x, number=n) for n, x in enumerate(trace.own_steps, call.start)]
    # One flush writes it all, where each query would have one of its own.
    with session.no_autoflush:
        call.prompt_id = shared(session, call.workspace_id, [step.to_json() for step in prompt])
        call.tools_id = shared(session, call.workspace_id, list(map(vars, trace.offered)))
        call.request_id = shared(session, call.workspace_id, [trace.request] * bool(trace.request))
        call.options = trace.options or None
        call.layout = messages.as_stretches([*before, *messages.store(session, run, steps)])
        run.question = run.question or as_trigger(own_words(trace.question)) or None
        run.has_text = True
        is_marked = messages.mark_new(session, run, turn)
    session.flush()
    if not is_marked:
        messages.mark_turn(session, run, turn)


def shared(session: Session, workspace_id: int, content: list[Any]) -> str | None:
    """The id of this content of a `Prompt`, which is stored if it is new."""
    if not content:
        return None
    row = {"id": (id := digest(workspace_id, content)), "workspace_id": workspace_id}
    if session.connection().scalar(_PROMPT, {"id": id}) is None:
        session.connection().execute(sa.insert(Prompt), row | {"content": content})
    return id


def turn_of(question: str, answer: str = "") -> list[Step]:
    return [x for x in (Step("user", question), Step("assistant", answer)) if x.text.strip()]


def add_turn(session: Session, actor: Actor, run: Run, question: str, answer: str = "") -> None:
    """Remember the run's redacted question, and its answer if that is known."""
    if actor.rules.keep_text != "all":
        return
    run.question = run.question or as_trigger(own_words(question)) or None
    messages.mark_turn(session, run, turn_of(question, answer))
    run.has_text = True


def take_retrieval(session: Session, run: Run, retrieval: Retrieval) -> None:
    """Give the run a retrieval that came without ids, and so was a run by itself."""
    lone, retrieval.run = retrieval.run, run
    session.execute(sa.update(Serving).filter_by(run_id=lone.id).values(run_id=run.id))
    sources.pass_on(session, lone, run)
    session.flush()
    delete_runs(session, [lone])


def outcome_of(run_outcome: str, reported: Sequence[str]) -> str:
    """What verdicts say of a run or, without one, the last word of its reports."""
    known = (word for word in (run_outcome, *reversed(reported)) if word in ("success", "failure"))
    return next(known, "unknown")


def refresh_outcome(session: Session, conversation: Conversation) -> None:
    runs = sa.select(Run.id, Run.outcome, Call.outcome).filter_by(conversation_id=conversation.id)
    told = (Call.run_id == Run.id) & Call.outcome.in_(("success", "failure"))
    rows = session.execute(runs.outerjoin(Call, told).order_by(Call.created_at))
    outcomes = {id: outcome_of(judged, [reported]) for id, judged, reported in rows}.values()
    conversation.outcome = next((x for x in ("failure", "success") if x in outcomes), "unknown")


def forget_unstored(session: Session, actor: Actor, address: Address, trace: Trace) -> None:
    """For a call that was erased on its way: its words must not come back as history either."""
    turn = [(step.role, messages.digest_of(step)) for step in in_turns(trace.steps)[-1]]
    conversation = address.conversation or address.conversation_id
    tombstones.for_turns(session, actor.workspace_id, [turn], address.end_user, conversation)


def delete_links(session: Session, workspace_id: int, run_names: Sequence[str]) -> None:
    ours = sa.delete(CallLink).filter_by(workspace_id=workspace_id)
    session.connection().execute(ours.where(CallLink.run.in_(run_names)))


def drop_unused_prompts(session: Session, workspace_id: int) -> None:
    """Hold the workspace's lock, as whoever adds a call does."""
    columns = Call.prompt_id, Call.tools_id, Call.request_id
    unused = (~sa.exists().where(column == Prompt.id) for column in columns)
    session.execute(sa.delete(Prompt).filter_by(workspace_id=workspace_id).where(*unused))


def delete_runs(session: Session, runs: Sequence[Run]) -> None:
    """With all that hangs on them, and the conversations that are left empty."""
    conversations = sorted({run.conversation for run in runs}, key=lambda x: x.id)
    for conversation in conversations:
        _hold(session, conversation)
    for run in runs:
        session.delete(run)
    if named := [run.name for run in runs if run.by_gateway and run.name]:
        delete_links(session, runs[0].workspace_id, named)
    for conversation in conversations:
        if session.scalar(sa.select(Run.id).filter_by(conversation_id=conversation.id).limit(1)):
            if full_text.remove(session, conversation.id):
                full_text.reindex(session, conversation)
            refresh_outcome(session, conversation)
        else:
            session.delete(conversation)
    session.flush()
