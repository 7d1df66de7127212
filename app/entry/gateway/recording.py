"""The one write of a call, before its reply ends. `pending.py` derives the record from it."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import sqlalchemy as sa
import structlog
from cachetools import TTLCache
from sqlalchemy.orm import Session

from app.core.providers.models import StoredOwner
from app.core.record import additions, gateway_usage, messages, tombstones
from app.core.record.gateway_usage import UsageMeter
from app.core.record.models import Conversation, PendingCall
from app.core.record.tombstones import WasErased
from app.core.traces.trace import Step, in_turns
from app.core.workspaces import keys
from app.core.workspaces.actor import Actor
from app.entry.gateway import entries, linking, pending
from app.entry.gateway.calls import LiveCall, State
from app.entry.gateway.dialogue import Dialogue
from app.entry.gateway.entries import EntryMaker, RedactedRequest
from app.entry.gateway.pending import Entry, PendingCalls
from app.entry.gateway.pools import MISSED, WorkerPool
from app.entry.gateway.protocols.base import Completion, Fields
from app.kit.database.engine import Database, upsert

log = structlog.get_logger()

T = TypeVar("T")
# More new text than this is redacted while the search and the model are at work.
EARLY_BYTES = 8000
# Work that finds no thread in time waits on without its caller, while all such holds less than this.
LATE_BYTES, LATE_SECONDS = 32 * 2**20, 15
MAX_NOTED = 20_000
_APPEND = sa.insert(PendingCall)


@dataclass(frozen=True)
class Answered:
    """A call of a run, with the model's reply."""

    call: LiveCall
    completion: Completion
    secrets: Sequence[str]
    thinking_from: int
    # From `Recorder.redact_early`.
    redacting: asyncio.Task[RedactedRequest | None] | None


@dataclass
class Write:
    actor: Actor
    usage: Sequence[Fields] = ()
    owners: Sequence[Fields] = ()
    answered: Answered | None = None


class Recorder:
    def __init__(self, db: Database, meter: UsageMeter, pending_calls: PendingCalls) -> None:
        self._db, self._meter, self._entries = db, meter, EntryMaker(db, pending_calls)
        self._pool = WorkerPool("write", threads=16, share=12)
        self._under_way: set[asyncio.Task[Any]] = set()
        self._waiting_bytes = 0
        self._lock = threading.Lock()
        self._unsaved_owners: list[Fields] = []
        # Those whose use has just been noted. Doing so at every call would cost time.
        self._noted_keys: TTLCache[str | None, bool] = TTLCache(MAX_NOTED, 60)
        self._noted_additions: TTLCache[str, bool] = TTLCache(MAX_NOTED, 3600)

    def redact_early(self, call: LiveCall) -> asyncio.Task[RedactedRequest | None] | None:
        async def attempt() -> RedactedRequest | None:
            work, size = partial(self._entries.redact_request, call), call.history.size
            # Whatever goes wrong is tried again by the write, and counted there.
            with suppress(Exception):
                return await self._in_thread(call.caller.actor, work, size, 0)
            return None

        new = call.history.size_from(call.place.new_from if call.place.base else 0)
        return self._started(attempt()) if new > EARLY_BYTES else None

    def start(self, write: Write, seconds: float) -> asyncio.Task[None]:
        """`seconds` is how long its caller waits."""

        async def attempt() -> None:
            answered = write.answered
            asked = await answered.redacting if answered and answered.redacting else None
            size = answered.call.history.size if answered else 0
            try:
                await self._in_thread(
                    write.actor, partial(self._write, write, asked), size, seconds
                )
            except Exception:
                log.exception("gateway_step_failed", step="write")
                self._give_up(write)

        return self._started(attempt())

    def _started(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        self._under_way.add(task := asyncio.create_task(work))
        task.add_done_callback(self._under_way.discard)
        return task

    async def _in_thread(self, actor: Actor, work: Callable[[], T], size: int, seconds: float) -> T:
        self._waiting_bytes += size
        try:
            async with asyncio.timeout(
                seconds + LATE_SECONDS * (self._waiting_bytes <= LATE_BYTES)
            ):
                running = await self._pool.start(actor.workspace_id, work)
        finally:
            self._waiting_bytes -= size
        return await running

    async def finish(self) -> None:
        await asyncio.gather(*self._under_way)

    def _give_up(self, write: Write) -> None:
        """The run is lost, and counted. Its tokens and owners wait for `save_leftovers`."""
        MISSED.labels("write").inc()
        lost = [self._meter.count(write.actor, unrecorded=1)] if write.answered else []
        self._keep([*write.usage, *lost], write.owners)

    def _keep(self, usage: Sequence[Fields], owners: Sequence[Fields]) -> None:
        self._meter.keep(usage)
        with self._lock:
            self._unsaved_owners += owners

    def save_leftovers(self) -> None:
        with self._lock:
            usage, owners, self._unsaved_owners = self._meter.take(), self._unsaved_owners, []
        try:
            if usage or owners:
                with self._db.write(None) as session:
                    _save_counts(session, usage, owners)
        except Exception:
            self._keep(usage, owners)
            raise

    def _write(self, write: Write, asked: RedactedRequest | None) -> None:
        answered, actor = write.answered, write.actor
        append = answered and self._prepared(answered, asked)
        with self._lock:
            is_key_noted = actor.app_id in self._noted_keys
            chain = answered.call.plan.chain if answered else ()
            unnoted = [addition for addition in chain if addition.id not in self._noted_additions]

        def work(session: Session) -> bool:
            if is_stored := bool(append and append(session)):
                additions.save(session, actor.workspace_id, unnoted)
            # Last, since all of a key's calls wait for these rows.
            _save_counts(session, write.usage, write.owners)
            if not is_key_noted:
                keys.note_use(session, actor.app_id)
            return is_stored

        is_stored = self._db.write_grouped(work)
        with self._lock:
            self._noted_keys.setdefault(actor.app_id, True)
            self._noted_additions.update({addition.id: True for addition in unnoted if is_stored})

    def _prepared(
        self, answered: Answered, asked: RedactedRequest | None
    ) -> Callable[[Session], bool]:
        """All that needs no database is done first, so that the transaction is short."""
        call, completion, plan = answered.call, answered.completion, answered.call.plan
        choices = entries.choices_in(completion, answered.secrets)
        entry = self._entries.entry(
            call, asked or self._entries.redact_request(call), completion, choices
        )
        if call.request.is_history_kept and (completion.has_error or not completion.is_finished):
            # The provider may have kept nothing of this call, so its note has to come again.
            plan = call.without_additions() if call.place.state else plan
        state = State(
            addition=plan.addition,
            checked=plan.checked,
            expires=plan.expires,
            prompt=call.prompt_digest,
            tools=call.tools_digest,
            thinking_from=answered.thinking_from,
            stopped=call.stopped if call.request.is_stored else (),
            turn=call.caller.client.turn or "",
        )
        # A reply that the provider had paused comes again, and the new one goes on from it.
        paused = len(Dialogue.of(call.request.messages[call.history.end :]).steps)
        links: list[Fields] = []
        # The first choice goes last, so that it is the one that a shared key leads to.
        for said, reply in zip(choices[::-1], entry.replies[::-1], strict=True):
            if call.caller.actor.rules.keep_text == "all":
                state = replace(state, reply_steps=paused + len(reply.steps))
            links += linking.left_by(call, reply.id, said, completion.names, state)
        return partial(_append, call=call, entry=entry, links=links)


def _append(session: Session, call: LiveCall, entry: Entry, links: Sequence[Fields]) -> bool:
    """False if the call was erased on its way."""
    actor = call.caller.actor
    try:
        tombstones.refuse_if_erased(session, actor.workspace_id, entry.address)
    except WasErased:
        pending.forget(session, actor, entry)
        return False
    entry.steps = _without_erased(session, actor, entry)
    content = entry.model_dump_json(exclude_defaults=True)
    session.connection().execute(_APPEND, {"workspace_id": actor.workspace_id, "content": content})
    linking.save(session, call, links)
    return True


def _without_erased(session: Session, actor: Actor, entry: Entry) -> list[Step]:
    """A turn that was erased must not come back as history, even for a moment."""
    address, turns = entry.address, in_turns(entry.steps)
    if len(turns) < 2:
        return entry.steps
    whose = Conversation(
        id=address.conversation_id,
        workspace_id=actor.workspace_id,
        name=address.conversation,
        end_user=address.end_user,
    )
    said = {n: [(x.role, messages.digest_of(x)) for x in turn] for n, turn in enumerate(turns[:-1])}
    erased = tombstones.erased_among(session, whose, said)
    return [step for n, turn in enumerate(turns) if n not in erased for step in turn]


def _save_counts(session: Session, usage: Sequence[Fields], owners: Sequence[Fields]) -> None:
    if owners:
        # A provider that gives an id out again means the new object by it.
        replaced = "workspace_id", "domain", "provider"
        statement = upsert(session.get_bind().dialect.name, StoredOwner, *replaced)
        latest = {row["key"]: row for row in owners}
        session.connection().execute(statement, [latest[key] for key in sorted(latest)])
    gateway_usage.save(session, usage)
