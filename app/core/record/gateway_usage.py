"""The tokens that each key has spent through the gateway. They are the agent's, not the store's."""

import threading
import time
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from operator import itemgetter
from typing import Annotated, Any

import prometheus_client
import sqlalchemy as sa
from cachetools import TTLCache
from sqlalchemy.orm import Mapped, Session, mapped_column

from app.core.workspaces.actor import OPERATOR, Actor
from app.kit.clock import now
from app.kit.database.columns import Base, MessageText
from app.kit.database.engine import upsert
from app.kit.messages import say

COUNTS = ("tokens", "input_tokens", "cached_tokens", "added_tokens", "unrecorded")
WRONG_ROUTE = say(
    "It sent a Responses request to the address for Chat Completions, so no knowledge was "
    "added and nothing was learned. Choose another model in the app, or set it to use only "
    "one of those two formats."
)
_TOKENS = prometheus_client.Counter(
    "hindsight_gateway_tokens", "Tokens that agents spent through the gateway."
)

Row = dict[str, Any]
Count = Annotated[int, mapped_column(sa.BigInteger, server_default="0")]


class GatewayUsage(Base):
    __tablename__ = "gateway_usage"

    app_id: Mapped[str] = mapped_column(primary_key=True)
    # In UTC, such as 2030-12-31.
    day: Mapped[str] = mapped_column(primary_key=True)
    # Both are None for the admin key's days from before format 0012.
    workspace_id: Mapped[int | None]
    app: Mapped[str | None]
    tokens: Mapped[int] = mapped_column(sa.BigInteger)
    # What its conversations sent to the model. Of that: what was cached, and what we had added.
    input_tokens: Mapped[Count]
    cached_tokens: Mapped[Count]
    added_tokens: Mapped[Count]
    # The calls that were answered and could not be stored.
    unrecorded: Mapped[Count]
    # What went wrong with its last call.
    error: Mapped[str | None] = mapped_column(MessageText)


def day() -> str:
    return str(now().date())


def today(session: Session, app_ids: Collection[str]) -> dict[str, GatewayUsage]:
    """By key. One that has made no call today is missing."""
    query = sa.select(GatewayUsage).filter_by(day=day()).where(GatewayUsage.app_id.in_(app_ids))
    return {row.app_id: row for row in session.scalars(query)}


def save(session: Session, rows: Sequence[Row]) -> None:
    """Add these to the days' rows."""
    if rows:
        statement = upsert(session.get_bind().dialect.name, GatewayUsage, "error", added=COUNTS)
        session.connection().execute(statement, sorted(rows, key=_account_of))


def _account(actor: Actor) -> tuple[str, str]:
    """The admin key has a row in each workspace that it calls in."""
    return actor.app_id or f"{OPERATOR} {actor.workspace_id}", day()


_account_of = itemgetter("app_id", "day")


class UsageMeter:
    """Counts in memory first, so that a limit holds and a loss shows while nothing can be written."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._spent: Counter[tuple[str, str]] = Counter()
        self._unsaved: dict[tuple[str, str], Row] = {}
        # By the minute.
        self._unrecorded: TTLCache[int, int] = TTLCache(61, 3600)

    def spent_today(self, actor: Actor) -> int:
        return self._spent[_account(actor)]

    @property
    def unrecorded_lately(self) -> int:
        """On this replica, in the last hour."""
        with self._lock:
            return sum(self._unrecorded.values())

    def unrecorded_since(self, session: Session, workspace_id: int, since: datetime) -> int:
        stored = sa.select(sa.func.sum(GatewayUsage.unrecorded)).filter_by(
            workspace_id=workspace_id
        )
        with self._lock:
            unsaved = [x for x in self._unsaved.values() if x["workspace_id"] == workspace_id]
        count = session.scalar(stored.where(GatewayUsage.day >= str(since.date()))) or 0
        return int(count + sum(row["unrecorded"] for row in unsaved))

    def catch_up(self, session: Session, actor: Actor) -> None:
        """Other replicas count too, and so did this one before its start."""
        stored = session.get(GatewayUsage, account := _account(actor))
        with self._lock:
            self._spent[account] = max(self._spent[account], stored.tokens if stored else 0)

    def count(self, actor: Actor, error: str | None = None, **counts: int) -> Row:
        """Returns the row for its caller to `save`, or else to hand back to `keep`."""
        app_id, today = account = _account(actor)
        whose = {
            "app_id": app_id,
            "day": today,
            "workspace_id": actor.workspace_id,
            "app": actor.name,
        }
        row: Row = dict.fromkeys(COUNTS, 0) | counts | whose | {"error": error}
        _TOKENS.inc(row["tokens"])
        with self._lock:
            self._spent[account] += row["tokens"]
            if row["unrecorded"]:
                minute = int(time.monotonic() // 60)
                self._unrecorded[minute] = self._unrecorded.get(minute, 0) + row["unrecorded"]
        return row

    def keep(self, rows: Iterable[Row]) -> None:
        with self._lock:
            for row in rows:
                before = self._unsaved.get(_account_of(row), {})
                sums = {name: row[name] + before.get(name, 0) for name in COUNTS}
                self._unsaved[_account_of(row)] = row | sums

    def take(self) -> list[Row]:
        """Those that were kept."""
        with self._lock:
            rows, self._unsaved = self._unsaved, {}
        return list(rows.values())
