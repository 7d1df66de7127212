"""The gateway's parts, and what it does for a call before that goes to the model."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import anyio
from sqlalchemy.exc import SQLAlchemyError

from app.adapters.llm.upstream import Upstream
from app.core.providers.registry import Providers
from app.entry.gateway import learning
from app.entry.gateway.doorkeeper import Doorkeeper
from app.entry.gateway.learning import Learner, LiveCall
from app.entry.gateway.origin import Origin
from app.entry.gateway.protocols.base import Asked, Completion
from app.entry.gateway.side_work import MISSED, Patience, SideWork
from app.entry.gateway.spending import Spending
from app.features.serving.service import Retriever
from app.kit.database.engine import Database
from app.kit.settings import Settings

T = TypeVar("T")
# Up to this size, parsing a body holds the event loop for a few milliseconds.
INLINE_BYTES = 2**20


class Gateway:
    def __init__(
        self, db: Database, settings: Settings, providers: Providers, retriever: Retriever
    ) -> None:
        self.settings, self.providers = settings, providers
        self.upstream = Upstream(settings.gateway_timeout_seconds)
        self.learner = Learner(db, retriever, settings.span_patience_seconds)
        self.spending = Spending(db)
        self.doorkeeper = Doorkeeper(db, settings, self.spending)
        # Apart, so that a stalled search holds up no link, and a busy database no search.
        self.reading = SideWork("reading", threads=6, share=3)
        self.searching = SideWork("searching", threads=16, share=8)
        self.noting = SideWork("noting", threads=6, share=3)
        # One at a time, so that a run's rounds are stored in their order.
        self.recording = SideWork("recording", threads=4, share=1)
        self._parsing = anyio.CapacityLimiter(2)
        # By known caller, the storing of their last call.
        self._storing: dict[object, asyncio.Task[Any]] = {}

    async def parse(self, body: bytes, read: Callable[[bytes], T]) -> T:
        if len(body) < INLINE_BYTES:
            return read(body)
        return await anyio.to_thread.run_sync(read, body, limiter=self._parsing)

    async def prepare(
        self, origin: Origin, asked: Asked, model: str | None, provider: str, patience: Patience
    ) -> LiveCall | None:
        """The call with its place and its lessons, as far as they are found in time."""
        if self.doorkeeper.is_database_away:
            MISSED.labels("reading").inc()
            return None
        workspace_id, read = (
            origin.actor.workspace_id,
            partial(learning.read_call, origin, asked, model, provider),
        )
        if (call := await self.reading.within(patience, workspace_id, read)) is None:
            return None
        # It may be another step for the same message, which only the stored call can tell.
        if earlier := self._storing.get(origin.who):
            await patience.wait([earlier], at_most=patience.seconds / 4)
        if call.may_follow_another:
            place = partial(self.learner.placed, call)
            call = await self.reading.within(patience, workspace_id, place) or call
        if not call.dialogue.turns:
            return None
        if asked.takes_block:
            search = partial(self.learner.lessons, call)
            call.lessons = await self.searching.within(patience, workspace_id, search)
        return call

    def record(self, call: LiveCall, reply: Completion) -> asyncio.Task[Any]:
        origin = call.origin
        store = partial(self.learner.record_run, call, reply)
        task = self.recording.start(origin.actor.workspace_id, store)

        def forget(done: asyncio.Task[Any]) -> None:
            if self._storing.get(origin.who) is done:
                del self._storing[origin.who]

        if origin.is_known:
            self._storing[origin.who] = task
            task.add_done_callback(forget)
        return task

    async def close(self) -> None:
        await self.upstream.close()
        for work in (self.noting, self.recording):
            await work.finish()
        with suppress(SQLAlchemyError):
            await anyio.to_thread.run_sync(self.spending.save)
