"""Checks the gateway's keys, and remembers them for when the database is away."""

import asyncio
from contextlib import suppress

import anyio
import sqlalchemy as sa
import structlog
from cachetools import TTLCache
from sqlalchemy.exc import SQLAlchemyError

from app.core.workspaces import keys
from app.core.workspaces.actor import Actor
from app.entry.gateway.side_work import Patience
from app.entry.gateway.spending import Spending
from app.kit.database.engine import Database
from app.kit.errors import Problem, Unavailable
from app.kit.settings import Settings

log = structlog.get_logger()

# A key is honoured for so long after the database last vouched for it.
HONOURED_SECONDS = 3600
MAX_KEYS = 100_000
PROBE_SECONDS = 0.25
THREADS = 6


class Doorkeeper:
    """It lives on the event loop."""

    def __init__(self, db: Database, settings: Settings, spending: Spending) -> None:
        self._db, self._settings, self._spending = db, settings, spending
        self._known: TTLCache[tuple[str, str], Actor] = TTLCache(MAX_KEYS, HONOURED_SECONDS)
        self._threads = anyio.CapacityLimiter(THREADS)
        self._watching: asyncio.Task[None] | None = None

    @property
    def is_database_away(self) -> bool:
        """While it is, no call waits for it."""
        return self._watching is not None

    async def actor(self, key: str, workspace: str, patience: Patience) -> Actor:
        asked = keys.hash_key(key), workspace
        if not self.is_database_away:
            check = asyncio.create_task(self._check(*asked))
            await patience.wait([check], at_most=patience.seconds / 2)
            # A key that we don't remember has to wait for the answer.
            if (check.done() or asked not in self._known) and (found := await check):
                if isinstance(found, Problem):
                    raise found
                return found
            self._watching = self._watching or asyncio.create_task(self._watch())
        if actor := self._known.get(asked):
            return actor
        raise Unavailable(
            "The key can't be checked, since the database is away.",
            "Try again shortly.",
            retry_after=2,
        )

    async def _check(self, key_hash: str, workspace: str) -> Actor | Problem | None:
        """None if the database does not answer."""

        def look_up() -> Actor:
            actor = keys.authenticate(self._db, self._settings, key_hash, workspace)
            if actor.gateway and actor.gateway.daily_token_limit is not None:
                self._spending.catch_up(actor)
            return actor

        try:
            actor = await anyio.to_thread.run_sync(look_up, limiter=self._threads)
        except SQLAlchemyError:
            return None
        except Problem as refusal:
            self._known.pop((key_hash, workspace), None)
            return refusal
        self._known[key_hash, workspace] = actor
        return actor

    async def _watch(self) -> None:
        def answers() -> bool:
            with suppress(SQLAlchemyError), self._db.read() as session:
                return bool(session.scalar(sa.select(1)))
            return False

        log.warning("gateway_without_database")
        try:
            while not await anyio.to_thread.run_sync(answers, limiter=anyio.CapacityLimiter(1)):
                await asyncio.sleep(PROBE_SECONDS)
        finally:
            self._watching = None
        log.info("gateway_has_database_again")
