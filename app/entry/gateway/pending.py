"""Puts answered calls into the record, in batches. Whoever reads the record has that done first."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import sqlalchemy as sa
import structlog
from pydantic import BaseModel
from sqlalchemy.exc import OperationalError, SQLAlchemyError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from sqlalchemy.orm import Session

from app.core.knowledge.models import IS_PURGED, Item
from app.core.record import additions, messages, record, transcripts
from app.core.record.addresses import Address
from app.core.record.gateway_usage import UsageMeter
from app.core.record.models import Call, CallLink, PendingCall, Run
from app.core.record.tombstones import WasErased
from app.core.traces.conversation import offered_tools
from app.core.traces.trace import NOT_KEPT, OfferedTool, Step, Trace, numbered
from app.core.workspaces.actor import Actor, background_actor
from app.entry.gateway.dialogue import Dialogue, split_leading
from app.entry.gateway.pools import MISSED
from app.features.learning import intake
from app.features.serving import log as retrieval_log
from app.features.serving.log import Logged
from app.kit.database.engine import Database

log = structlog.get_logger()

# Calls are collected for this long. Learning from one begins that much later.
BATCH_SECONDS = 1.0
BATCH_SIZE = 50
# A batch ends after this long, since SQLite's other writers wait for it.
TRANSACTION_SECONDS = 0.05
THREADS = 3
# Searches give way to a round that has taken this long. Past the second figure that has not
# helped, and would only cost the calls their knowledge.
BEHIND_SECONDS, FAR_BEHIND_SECONDS = 0.5, 3
# Enough of the turns before its own for a run to be judged.
CONTEXT_STEPS = 4


class Base(BaseModel):
    """The call whose steps come before the new ones."""

    call: str
    without_last: int = 0


class Reply(BaseModel):
    # The id that it has as a call.
    id: str
    steps: list[Step]


class Entry(BaseModel):
    """What is new in a call. All of its text is redacted. Stored ones must stay readable."""

    app: str
    app_id: str | None = None
    domains: Sequence[str] | None = None
    trusted: bool = False
    # The workspace's, when its knowledge was chosen.
    revision: int
    address: Address
    # The call whose link led to it.
    follows: str | None = None
    base: Base | None = None
    protocol: str
    model: str | None = None
    options: dict[str, Any] = {}
    # A `SentRequest` without its tools, which are the `definitions`.
    request: dict[str, Any] = {}
    # None where they are those of `base`. An entry without a `request` has `tools` instead.
    prompt: list[Step] | None = None
    definitions: list[Any] | None = None
    tools: list[OfferedTool] | None = None
    steps: list[Step]
    replies: list[Reply]
    is_finished: bool
    # The provider's, for the reply.
    names: list[str] = []
    retrieval: Logged | None = None
    # Each is a `StoredAttempt`.
    attempts: list[Any] = []
    by_subagent: bool = False

    @property
    def has_question(self) -> bool:
        return any(step.role == "user" for step in self.steps)


_OURS = PendingCall.workspace_id == sa.bindparam("workspace_id")
_LAST = sa.select(sa.func.max(PendingCall.id)).where(_OURS)
_NEXT = sa.select(PendingCall.id).where(_OURS).order_by(PendingCall.id).limit(BATCH_SIZE)
_TAKE = sa.delete(PendingCall).filter_by(id=sa.bindparam("taken")).returning(PendingCall.content)
_WAITING = sa.select(PendingCall.workspace_id).distinct()


class PendingCalls:
    def __init__(self, db: Database, meter: UsageMeter, open_seconds: float) -> None:
        """`open_seconds` is how long a run that waits for a tool is left open."""
        self._db, self._meter, self._open_seconds = db, meter, open_seconds
        # By workspace, the latest round of `running`, and when it began.
        self._rounds: dict[int, tuple[Future[None], float]] = {}

    def wait_if_behind(self, workspace_id: int) -> None:
        """For a search. Under a flood, searches would leave the record no time to keep up."""
        work, started = self._rounds.get(workspace_id, (None, 0))
        if work and BEHIND_SECONDS < time.monotonic() - started < FAR_BEHIND_SECONDS:
            wait([work], BEHIND_SECONDS)

    def record(self, workspace_id: int) -> None:
        """Every call that has been answered by now."""
        with self._db.engine.connect() as connection:
            last = connection.scalar(_LAST, {"workspace_id": workspace_id})
        while last and self._record_batch(workspace_id) < last:
            # Python's locks are not fair, and a call's write may be waiting for this one.
            time.sleep(0.001)

    def _record_batch(self, workspace_id: int, most: int = BATCH_SIZE) -> float:
        """Returns the id of the last one, or infinity if there was none."""
        taken: list[tuple[int, str]] = []
        try:
            with self._db.write(workspace_id, durable=False) as session:
                connection, deadline = session.connection(), time.monotonic() + TRANSACTION_SECONDS
                _keep_loaded(session)
                actor, was_erased = background_actor(session, workspace_id, ""), False
                for id in connection.scalars(_NEXT, {"workspace_id": workspace_id}).all()[:most]:
                    taken.append((id, connection.scalar(_TAKE, {"taken": id}) or ""))
                    was_erased |= not self._add(
                        session, actor, Entry.model_validate_json(taken[-1][1])
                    )
                    if time.monotonic() > deadline:
                        break
        except Exception as error:
            if not taken or _is_the_databases_fault(error):
                raise
            if len(taken) > 1:
                return max(self._record_batch(workspace_id, 1) for _ in taken)
            log.exception("gateway_step_failed", step="record")
            MISSED.labels("write").inc()
            self._drop(actor, *taken[0])
            return taken[0][0]
        # Their text may have been stored only for this moment.
        if was_erased or actor.rules.keep_text != "all":
            self._db.forget_deleted()
        return taken[-1][0] if taken else float("inf")

    def _drop(self, actor: Actor, id: int, content: str) -> None:
        """One that can't be recorded must not hold up the others."""
        with self._db.write(None) as session:
            session.connection().execute(_TAKE, {"taken": id})
        with suppress(ValueError):
            actor = _caller(actor, Entry.model_validate_json(content))
        self._meter.keep([self._meter.count(actor, unrecorded=1)])

    def _add(self, session: Session, actor: Actor, entry: Entry) -> bool:
        """False if it was erased meanwhile."""
        if actor.revision != entry.revision:
            _forget_purged(session, actor, entry.revision)
        actor, address = _caller(actor, entry), _address(session, entry)
        try:
            run = record.open_run(session, actor, address)
        except WasErased:
            forget(session, actor, entry)
            record.delete_links(session, actor.workspace_id, [str(address.run)])
            return False
        if address.end_user != entry.address.end_user:
            record.add_alias(session, run, "user", entry.address.end_user)
        for name in entry.names:
            record.add_alias(session, run, "run", name)
        if entry.retrieval:
            retrieval_log.add(self._db, session, actor, run, entry.retrieval)
        # The first choice goes last, since a run's last reply is its answer until we know better.
        for reply in reversed(entry.replies):
            trace, history = _whole(session, run, entry, reply)
            if entry.by_subagent:
                call = _add_subagents(session, actor, run, entry, trace, reply.id)
                continue
            is_answer = entry.is_finished and trace.steps[-1].role == "assistant"
            submission = intake.Submission(
                trace,
                "gateway",
                domain=actor.domain_to_write(address.domain),
                asked_at=address.asked_at,
                open_seconds=None if is_answer else self._open_seconds,
                history=history,
                id=reply.id,
                protocol=entry.protocol,
                is_round=bool(entry.base) and not entry.has_question,
            )
            call = intake.submit(session, actor, run, submission)
        call.attempts = entry.attempts or None
        return True

    @contextmanager
    def running(self, also: Callable[[], None]) -> Iterator[None]:
        """Any replica's calls, also those from before a crash. `also` is done at each round."""
        stopping = threading.Event()

        def record_one(workspace_id: int) -> None:
            try:
                self.record(workspace_id)
            except Exception:
                log.exception("gateway_step_failed", step="record")

        def watch() -> None:
            while not stopping.wait(BATCH_SECONDS):
                with suppress(SQLAlchemyError), self._db.engine.connect() as connection:
                    for id in connection.scalars(_WAITING).all():
                        if id not in self._rounds or self._rounds[id][0].done():
                            self._rounds[id] = threads.submit(record_one, id), time.monotonic()
                with suppress(SQLAlchemyError):
                    also()

        with ThreadPoolExecutor(THREADS, "pending") as threads:
            (watcher := threading.Thread(target=watch, daemon=True)).start()
            try:
                yield
            finally:
                stopping.set()
                watcher.join()


def _add_subagents(
    session: Session, actor: Actor, run: Run, entry: Entry, trace: Trace, id: str
) -> Call:
    """It is shown and watched. It never answers the user, so it is neither heard nor reflected on."""
    call = record.add_call(
        session,
        actor,
        run,
        trace,
        id,
        way_in="subagent",
        protocol=entry.protocol,
        outcome="unknown",
        domain=run.domain,
        is_open=True,
        created_at=entry.address.asked_at,
    )
    if actor.rules.keep_text == "all":
        record.add_text(session, call, trace)
    return call


def _is_the_databases_fault(error: Exception) -> bool:
    """PostgreSQL's class 54 is for a value past one of its limits, which no later try would mend."""
    state = getattr(getattr(error, "orig", None), "sqlstate", None) or ""
    return isinstance(error, OperationalError | PoolTimeout) and not state.startswith("54")


def _keep_loaded(session: Session) -> None:
    """A session forgets the rows that nothing refers to, and the batch's next call needs them again."""
    kept: list[object] = []
    for event in ("loaded_as_persistent", "pending_to_persistent"):
        sa.event.listen(session, event, lambda _, row: kept.append(row))


def _caller(actor: Actor, entry: Entry) -> Actor:
    rights = {"app_id": entry.app_id, "domains": entry.domains, "trusted": entry.trusted}
    return replace(actor, name=entry.app, **rights)  # type: ignore[arg-type]


def _address(session: Session, entry: Entry) -> Address:
    """In the conversation of the call that it follows, whichever user that had."""
    if not (followed := entry.follows and session.get(Call, entry.follows)):
        return entry.address
    conversation = followed.run.conversation
    end_user = conversation.end_user or entry.address.end_user
    # A subagent's own subagent may know only its parent's name.
    name = conversation.name if entry.by_subagent else entry.address.conversation
    address = replace(entry.address, conversation=name, conversation_id=conversation.id)
    return replace(address, follows=followed.run_id, end_user=end_user)


def _whole(session: Session, run: Run, entry: Entry, reply: Reply) -> tuple[Trace, list[int]]:
    """The call's trace, and the positions of the stored messages that come before its own turn."""
    base = session.get(Call, entry.base.call) if entry.base else None
    is_near = base is not None and base.run.conversation_id == run.conversation_id
    # A result that comes with a new question belongs to the turn before, which is then stored anew.
    is_near &= not (entry.base and entry.base.without_last and entry.has_question)
    earlier = (
        base and transcripts.trace_of(session, base, CONTEXT_STEPS if is_near else None)
    ) or Trace()
    prompt, before = split_leading(earlier.steps, "system")
    if base and base.layout:
        # Where the context is cut, it may begin with a system message from amid the conversation.
        prompt = [step for step in prompt if step.number < base.layout[0][1]]
    before = before[: len(before) - (entry.base.without_last if entry.base else 0)]
    steps = Dialogue([*entry.steps, *reply.steps]).after(before).steps
    if not (entry.by_subagent or any(step.role == "user" for step in steps)):
        steps = [Step("user", NOT_KEPT), *steps]
    placed = messages.laid_out(base.layout) if base and is_near else []
    history = [at for at, number in placed if entry.has_question or number < earlier.start]
    if entry.base and not (before and (prompt or entry.prompt is not None)):
        _have_next_call_stored_whole(session, run)
    prompt = prompt if entry.prompt is None else entry.prompt
    if entry.by_subagent:
        trace = numbered([*prompt, *steps], len(steps))
    else:
        trace = Dialogue([*prompt, *steps]).as_trace(is_cut=bool(history))
    tools = earlier.offered if entry.tools is None else entry.tools
    definitions = earlier.request.get("tools", [])
    if entry.definitions is not None:
        tools, definitions = offered_tools(entry.definitions), entry.definitions
    request = entry.request and entry.request | {"tools": definitions}
    sent = replace(trace, offered=tools, model=entry.model, options=entry.options, request=request)
    return sent, history


def _have_next_call_stored_whole(session: Session, run: Run) -> None:
    """This one's base was erased meanwhile. Later ones would each inherit the gap."""
    theirs = sa.select(CallLink).filter_by(workspace_id=run.workspace_id, run=run.name)
    for link in session.scalars(theirs).all():
        link.state = link.state and link.state | {"reply_steps": None}


def forget(session: Session, actor: Actor, entry: Entry) -> None:
    """For a call that was erased on its way: its words must not come back as history either."""
    if steps := [*entry.steps, *entry.replies[0].steps]:
        record.forget_unstored(session, actor, entry.address, Trace(steps))


def _forget_purged(session: Session, actor: Actor, revision: int) -> None:
    """An item that was purged while the call was under way has come back with its additions."""
    since = sa.select(Item).filter_by(workspace_id=actor.workspace_id).where(IS_PURGED)
    for item in session.scalars(since.where(Item.revision > revision)):
        additions.delete_with(session, item)
