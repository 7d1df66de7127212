"""The one write of a call, before its reply ends. `pending.py` derives the record from it."""

import asyncio
import json
import threading
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import takewhile

import sqlalchemy as sa
import structlog
from cachetools import LRUCache
from sqlalchemy.orm import Session

from app.adapters.llm.provider import masked
from app.core.providers.owners import StoredOwner
from app.core.providers.registry import DEFAULT
from app.core.runs import additions, addresses, gateway_usage, messages, tombstones
from app.core.runs.gateway_usage import UsageMeter
from app.core.runs.models import Conversation, PendingCall
from app.core.runs.tombstones import WasErased
from app.core.traces.trace import Step, Trace, in_turns, user_ids_in
from app.core.workspaces import keys
from app.core.workspaces.actor import Actor
from app.entry.gateway import linking, pending
from app.entry.gateway.calls import LiveCall, State
from app.entry.gateway.dialogue import CUT, MARGIN_CHARS, MAX_MESSAGE_CHARS, Dialogue
from app.entry.gateway.pools import MISSED, WorkerPool
from app.entry.gateway.protocols.base import Completion, Fields
from app.kit.clock import new_id
from app.kit.database.engine import Database, upsert
from app.kit.inputs import clean
from app.kit.text import shorten

log = structlog.get_logger()

MAX_STEPS = 5000
MAX_CHOICES = 8
# A write that is late goes on without its caller, while the late ones hold less than this.
LATE_BYTES, LATE_SECONDS = 32 * 2**20, 15
REMEMBERED_CALLS = 10_000
_APPEND = sa.insert(PendingCall.__table__)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Answered:
    """A call of a run, with the model's reply."""

    call: LiveCall
    completion: Completion
    secrets: Sequence[str]
    thinking_from: int


@dataclass
class Write:
    actor: Actor
    usage: Sequence[Fields] = ()
    owners: Sequence[Fields] = ()
    answered: Answered | None = None


@dataclass
class Recorder:
    db: Database
    meter: UsageMeter
    pending_calls: pending.PendingCalls
    _pool: WorkerPool = field(default_factory=lambda: WorkerPool("write", threads=16, share=12))
    _under_way: set[asyncio.Task[None]] = field(default_factory=set)
    _waiting_bytes: int = 0
    _lock: threading.Lock = field(default_factory=threading.Lock)
    _unsaved_owners: list[Fields] = field(default_factory=list)
    # By call, the ids that its conversation has labelled as a user's. They are never stored.
    _user_ids: LRUCache[str, frozenset[str]] = field(
        default_factory=lambda: LRUCache(REMEMBERED_CALLS)
    )
    # By key, when its use was last noted.
    _noted: dict[str | None, float] = field(default_factory=dict)

    def start(self, write: Write, seconds: float) -> asyncio.Task[None]:
        """`seconds` is how long its caller waits."""
        task = asyncio.create_task(self._attempt(write, seconds))
        self._under_way.add(task)
        task.add_done_callback(self._under_way.discard)
        return task

    async def _attempt(self, write: Write, seconds: float) -> None:
        size = write.answered.call.history.size if write.answered else 0
        self._waiting_bytes += size
        try:
            try:
                async with asyncio.timeout(
                    seconds if self._waiting_bytes > LATE_BYTES else seconds + LATE_SECONDS
                ):
                    writing = await self._pool.start(
                        write.actor.workspace_id, partial(self._write, write)
                    )
            finally:
                self._waiting_bytes -= size
            await writing
        except Exception:
            log.exception("gateway_step_failed", step="write")
            self.give_up(write)

    def give_up(self, write: Write) -> None:
        """The run is lost, and counted. Its tokens and owners wait for `save_leftovers`."""
        MISSED.labels("write").inc()
        self.meter.keep(write.usage)
        if write.answered:
            self.meter.keep([self.meter.count(write.actor, unrecorded=1)])
        with self._lock:
            self._unsaved_owners += write.owners

    def save_leftovers(self) -> None:
        with self._lock:
            owners, self._unsaved_owners = self._unsaved_owners, []
        usage = self.meter.take()
        try:
            if usage or owners:
                with self.db.write(None) as session:
                    _save_counts(session, usage, owners)
        except Exception:
            self.meter.keep(usage)
            with self._lock:
                self._unsaved_owners[:0] = owners
            raise

    async def finish(self) -> None:
        await asyncio.gather(*self._under_way)

    def _write(self, write: Write) -> None:
        append, app_id = write.answered and self._prepared(write.answered), write.actor.app_id
        is_use_news = time.monotonic() > self._noted.get(app_id, -60) + 60

        def work(session: Session) -> None:
            if append:
                append(session)
            # Last, since all of a key's calls wait for these rows.
            _save_counts(session, write.usage, write.owners)
            if is_use_news:
                keys.note_use(session, app_id)

        self.db.write_grouped(work)
        if is_use_news:
            self._noted[app_id] = time.monotonic()

    def _prepared(self, answered: Answered) -> Callable[[Session], None]:
        """All that needs no database is done first, so that the transaction is short."""
        call, completion = answered.call, answered.completion
        as_json = json.dumps(completion.choices[:MAX_CHOICES], ensure_ascii=False).encode()
        choices = {new_id(): said for said in json.loads(masked(as_json, answered.secrets))}
        entry = self._redacted(call, _entry(answered, choices))
        plan, keeps_text = call.plan, call.caller.actor.rules.keep_text == "all"
        state = State(
            *(plan.addition, plan.checked, plan.expires, call.prompt_digest, call.tools_digest),
            thinking_from=answered.thinking_from,
        )
        # A reply that the provider had paused comes again, and the new one goes on from it.
        paused = len(Dialogue.of(call.request.messages[call.history.end :]).steps)
        links = [
            link
            # The first choice goes last, so that it is the one that a shared key leads to.
            for (id, said), reply in reversed(
                list(zip(choices.items(), entry.replies, strict=True))
            )
            for link in linking.left_by(
                call,
                id,
                said,
                completion.names,
                replace(state, reply_steps=paused + len(reply.steps) if keeps_text else None),
            )
        ]
        return partial(_append, call=call, entry=entry, links=links)

    def _redacted(self, call: LiveCall, entry: pending.Entry) -> pending.Entry:
        with self._lock:
            earlier = self._user_ids.get(call.place.base or "")
        if earlier is None and entry.base:
            # An id that was labelled as a user's long ago may come again without its label.
            before = [*call.request.prompt, *call.request.messages[: call.place.new_from]]
            earlier = user_ids_in(Trace(list(Dialogue.of(before).steps)).texts())
        said = [step for reply in entry.replies for step in reply.steps]
        user_ids = user_ids_in(Trace([*(entry.prompt or ()), *entry.steps, *said]).texts())
        latest = Trace([*(in_turns(entry.steps) or [[]])[-1], *said]).texts()
        if call.place.follows and (new := user_ids_in(latest) - (earlier or set())):
            self._hide_in_record(call, new)
        user_ids |= earlier or set()
        with self._lock:
            self._user_ids.update({reply.id: user_ids for reply in entry.replies})

        def hidden(steps: Sequence[Step]) -> list[Step]:
            return list(map(_cut, Trace(list(steps)).redacted(user_ids).steps))

        entry.prompt = entry.prompt and hidden(entry.prompt)
        entry.tools = entry.tools and Trace(offered=entry.tools).redacted(user_ids).offered
        entry.steps = hidden(entry.steps)
        for reply in entry.replies:
            reply.steps = hidden(reply.steps)
        return entry

    def _hide_in_record(self, call: LiveCall, user_ids: Collection[str]) -> None:
        """This call shows that a word of an earlier one may have been a user's id."""
        actor, last = call.caller.actor, call.history.replies[-1:]
        before = json.dumps(call.request.messages[: last[0] if last else 0], ensure_ascii=False)
        if call.place.repeats_reply and not any(id in before for id in user_ids):
            return
        self.pending_calls.record(actor.workspace_id)
        with self.db.write(actor.workspace_id) as session:
            if conversation := addresses.conversation_at(session, actor, call.place.address):
                messages.hide_user_ids(session, conversation, user_ids)


def _cut(step: Step) -> Step:
    def cut(text: str) -> str:
        head, mark, tail = text.partition(CUT)
        if mark and len(text) > 2 * MARGIN_CHARS:
            text = head[:-MARGIN_CHARS] + mark + tail[MARGIN_CHARS:]
        return shorten(text, MAX_MESSAGE_CHARS + len(CUT))

    return replace(step, text=cut(step.text), arguments=step.arguments and cut(step.arguments))


def _new_steps(call: LiveCall) -> tuple[pending.Base | None, Sequence[Step]]:
    """What the record lacks, and the call that has the rest."""
    place, messages = call.place, call.request.messages
    if place.base:
        new = Dialogue.of(messages[place.new_from :]).steps
        if not place.repeats_reply:
            return pending.Base(call=place.base), new
        replied = place.state.reply_steps if place.state else None
        before = list(takewhile(lambda step: step.role != "user", new))
        # A tool call comes again with its result, and takes the place of the one without.
        if replied is not None and len(before) == len(new):
            return pending.Base(call=place.base, without_last=replied), new
        if replied == len(before) and before and not before[-1].tool:
            return pending.Base(call=place.base), new[replied:]
    return None, Dialogue.of(messages).steps[-MAX_STEPS:]


def _entry(answered: Answered, choices: dict[str, list[Fields]]) -> pending.Entry:
    call, completion = answered.call, answered.completion
    actor, request, state = call.caller.actor, call.request, call.place.state
    base, steps = _new_steps(call)
    is_kept = request.is_history_kept
    has_prompt = base and ((state and state.prompt == call.prompt_digest) or request.is_prompt_kept)
    has_tools = base and (
        (state and state.tools == call.tools_digest) or (is_kept and not request.tools)
    )
    # Most calls go to the default with no options, and then nothing is stored.
    provider = {} if call.provider == DEFAULT else {"provider": call.provider}
    return pending.Entry(
        app=actor.name,
        app_id=actor.app_id,
        domains=actor.domains,
        trusted=actor.trusted,
        revision=actor.revision,
        address=call.place.address,
        follows=call.place.follows,
        base=base,
        protocol=call.protocol.name,
        model=call.model,
        options=clean(request.options) | provider,
        prompt=None if has_prompt else list(Dialogue.of(request.prompt).steps),
        tools=None if has_tools else call.tools,
        steps=list(steps),
        replies=[pending.Reply(id=id, steps=call.dialogue.reply(x)) for id, x in choices.items()],
        is_finished=completion.is_finished and not completion.has_error,
        names=completion.names,
        retrieval=call.plan.retrieval,
    )


def _append(
    session: Session, call: LiveCall, entry: pending.Entry, links: Sequence[Fields]
) -> None:
    actor, address = call.caller.actor, entry.address
    try:
        tombstones.refuse_if_erased(session, actor.workspace_id, address)
    except WasErased:
        pending.forget(session, actor, entry)
        return
    entry.steps = _without_erased(session, actor, entry)
    row = {
        "workspace_id": actor.workspace_id,
        "content": entry.model_dump_json(exclude_defaults=True),
    }
    session.connection().execute(_APPEND, row)
    linking.save(session, call, links)
    additions.save(session, actor.workspace_id, call.plan.chain)


def _without_erased(session: Session, actor: Actor, entry: pending.Entry) -> list[Step]:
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
