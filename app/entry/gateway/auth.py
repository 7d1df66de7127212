"""Who makes a call. Keys are remembered for when the database is away."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

import sqlalchemy as sa
import structlog
from cachetools import TTLCache
from sqlalchemy.exc import SQLAlchemyError

from app.core.record import addresses
from app.core.record.addresses import Address
from app.core.record.gateway_usage import UsageMeter
from app.core.workspaces import keys
from app.core.workspaces.actor import Actor
from app.entry.gateway.clients import Client
from app.entry.gateway.pools import TimeBudget, WorkerPool
from app.kit.clock import new_id, now
from app.kit.database.engine import Database
from app.kit.errors import Problem, Unavailable
from app.kit.settings import Settings

log = structlog.get_logger()

# A key is honoured for so long after the database last vouched for it.
HONOURED_SECONDS = 3600
MAX_KEYS = 100_000
PROBE_SECONDS = 0.25


@dataclass(frozen=True)
class Caller:
    actor: Actor
    user: str | None
    # As the caller gives them.
    run_id: str | None
    conversation_id: str | None
    domain: str | None
    client: Client
    asked_at: datetime = field(default_factory=now)

    @property
    def who(self) -> tuple[str | None, ...]:
        """A subagent has a history of its own."""
        return self.actor.app_id, self.user, self.client.subagent or self.conversation_id

    @property
    def is_known(self) -> bool:
        return bool(self.user or self.conversation_id)

    def new_address(self) -> Address:
        """For a call that is linked to no other."""
        return Address(
            self.run_id or new_id(),
            self.conversation_id,
            addresses.end_user(self.user),
            self.domain,
            asked_at=self.asked_at,
            conversation_id=new_id(),
            by_gateway=True,
            may_refuse=False,
        )


def is_up(db: Database) -> bool:
    with suppress(SQLAlchemyError), db.read() as session:
        return bool(session.scalar(sa.select(1)))
    return False


class Authenticator:
    """It lives on the event loop."""

    def __init__(self, db: Database, settings: Settings, meter: UsageMeter) -> None:
        self._db, self._settings, self._meter = db, settings, meter
        self._known: TTLCache[tuple[str, str], Actor] = TTLCache(MAX_KEYS, HONOURED_SECONDS)
        self._pool = WorkerPool("auth", threads=6, share=6)
        self._watching: asyncio.Task[None] | None = None

    @property
    def is_database_away(self) -> bool:
        """While it is, no call waits for it."""
        return self._watching is not None

    async def actor(self, key: str, workspace: str, budget: TimeBudget) -> Actor:
        asked = keys.hash_key(key), workspace
        if not self.is_database_away:
            try:
                with budget.spending(0.5) as seconds:
                    # A key that we don't remember has to wait for the answer.
                    async with asyncio.timeout(seconds if asked in self._known else None):
                        checking = await self._pool.start(None, partial(self._check, *asked))
                        self._known[asked] = await checking
            except Problem:
                self._known.pop(asked, None)
                raise
            except (TimeoutError, SQLAlchemyError):
                self._watching = self._watching or asyncio.create_task(self._watch())
        if actor := self._known.get(asked):
            return actor
        raise Unavailable(
            "The key can't be checked, since the database is away.",
            "Try again shortly.",
            retry_after=2,
        )

    def _check(self, key_hash: str, workspace: str) -> Actor:
        actor = keys.authenticate(self._db, self._settings, key_hash, workspace)
        if actor.gateway and actor.gateway.daily_token_limit is not None:
            with self._db.read() as session:
                self._meter.catch_up(session, actor)
        return actor

    async def _watch(self) -> None:
        log.warning("gateway_without_database")
        try:
            while not await asyncio.to_thread(is_up, self._db):
                await asyncio.sleep(PROBE_SECONDS)
        finally:
            self._watching = None
        log.info("gateway_has_database_again")
