"""The gateway's parts, and what it does for a call before that goes to the model."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from sqlalchemy.exc import SQLAlchemyError

from app.adapters.llm.upstream import Upstream
from app.core.knowledge.models import Item
from app.core.providers.registry import Providers
from app.core.record.gateway_usage import UsageMeter
from app.entry.gateway import enforcement, injection, linking, pipelines, placing
from app.entry.gateway.auth import Authenticator
from app.entry.gateway.calls import LiveCall, Place
from app.entry.gateway.dialogue import Dialogue
from app.entry.gateway.enforcement import Enforced
from app.entry.gateway.injection import Injector
from app.entry.gateway.ownership import Ownership
from app.entry.gateway.pending import PendingCalls
from app.entry.gateway.placing import Given
from app.entry.gateway.pools import MISSED, TimeBudget, WorkerPool
from app.entry.gateway.recording import Recorder
from app.features.refinement.service import Refiner
from app.kit.database.engine import Database
from app.kit.settings import Settings
from app.kit.web.slow_calls import SlowCalls

T = TypeVar("T")
# Up to this size, reading a body holds the event loop for a few milliseconds.
INLINE_BYTES = 100_000


class Gateway:
    def __init__(
        self,
        db: Database,
        settings: Settings,
        providers: Providers,
        refiner: Refiner,
        slow_calls: SlowCalls,
        meter: UsageMeter,
        pending: PendingCalls,
    ) -> None:
        self.settings, self.providers, self.meter = settings, providers, meter
        self.upstream = Upstream(settings.gateway_timeout_seconds)
        self.auth = Authenticator(db, settings, meter)
        self.recorder = Recorder(db, meter, pending)
        self._db, self._pending = db, pending
        self.refiner, self.slow_calls = refiner, slow_calls
        self._searcher = refiner.retriever.searcher
        self._injector = Injector(refiner.retriever, pending)
        # Apart, so that a stalled search holds up no link.
        self._linking = WorkerPool("link", threads=6, share=3)
        self._searching = WorkerPool("search", threads=16, share=8)
        self._parsing = WorkerPool("parse", threads=2, share=2)
        self.ownership = Ownership(db, self._linking)

    async def compute(self, size: int, work: Callable[[], T]) -> T:
        """Work on a body of this size, which needs no database."""
        return work() if size < INLINE_BYTES else await (await self._parsing.start(None, work))

    async def link(self, call: LiveCall, budget: TimeBudget) -> Given | None:
        """Give the call its place. None if that is not found in time."""
        if self.auth.is_database_away:
            MISSED.labels("link").inc()
            return None
        if not linking.may_follow_another(call):
            return Given()
        work = partial(self._link, call)
        if not (found := await self._linking.run(call.caller.actor.workspace_id, work, budget)):
            return None
        call.place, given = found
        return given

    async def inject(self, call: LiveCall, given: Given, budget: TimeBudget) -> None:
        """Give the call its additions. It keeps those that it has if the search is late."""
        call.plan = placing.unchanged(call, given)
        if injection.needs_search(call, given) and not call.is_background:
            work, workspace_id = (
                partial(self._injector.extend, call, given),
                call.caller.actor.workspace_id,
            )
            call.plan = await self._searching.run(workspace_id, work, budget) or call.plan

    async def enforced(self, call: LiveCall, budget: TimeBudget) -> Enforced:
        """While the database is away, patterns go by the items as they were last read."""
        actor, stocks = call.caller.actor, self._searcher.stocks
        stock, may_read = stocks.last_read(actor), not self.auth.is_database_away
        if may_read and not (stock and stock.revision == actor.revision):
            work = partial(stocks.shared, actor)
            stock = await self._linking.run(actor.workspace_id, work, budget) or stock
        if not (stock and (items := enforcement.holding(stock, call))):
            return Enforced()
        near, unpatterned = list[Item](), [item for item in items if not item.check]
        if unpatterned and may_read and not call.is_background:
            search = partial(enforcement.on_subject, self._injector, unpatterned, call)
            found = await self._searching.run(actor.workspace_id, search, budget)
            # Any of them may apply, if the search is late.
            near = unpatterned if found is None else found
        guards = await self.compute(call.history.size, partial(enforcement.guards, items, call))
        return Enforced(list(dict.fromkeys([*guards, *near])), near)

    def _link(self, call: LiveCall) -> tuple[Place, Given]:
        with self._db.read() as session:
            place = linking.find(session, call)
            given = self._injector.given(session, replace(call, place=place))
            if not linking.may_be_further_step(session, call, place):
                return place, given
        self._pending.record(call.caller.actor.workspace_id)
        dialogue = Dialogue([*Dialogue.of(call.request.prompt).steps, *call.dialogue.steps])
        with self._db.read() as session:
            run = pipelines.run_under_way(session, call.caller, dialogue, place.followed_run)
        if run is None:
            return place, given
        conversation_id = place.address.conversation_id if place.follows else run.conversation_id
        address = replace(place.address, run=run.name, conversation_id=conversation_id)
        return replace(place, address=address), given

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        with self._pending.running(also=self.recorder.save_leftovers):
            yield
            await self.upstream.close()
            await self.recorder.finish()
        with suppress(SQLAlchemyError):
            await asyncio.to_thread(self.recorder.save_leftovers)
