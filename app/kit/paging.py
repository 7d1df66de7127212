from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Generic, TypeVar

import sqlalchemy as sa
from pydantic import BaseModel, Field
from sqlalchemy.orm import InstrumentedAttribute, Session

from app.kit.inputs import Input

T = TypeVar("T")
# Counting millions of rows would hold a page up.
MAX_COUNTED = 10_000
# For `latest_first`: microseconds since 1970, and an id.
TIME_CURSOR = "^[0-9]{1,17}_[0-9a-f]{32}$"
_EPOCH, _TICK = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)


class PageRequest(Input):
    cursor: str | None = Field(None, pattern="^[0-9a-f]{32}$", description="From `next_cursor`.")
    limit: int = Field(50, ge=1, le=500)


class Page(BaseModel, Generic[T]):
    items: list[T]
    next_cursor: str | None = None


def newest_first(
    session: Session, query: sa.Select[T], column: InstrumentedAttribute[str], page: PageRequest
) -> tuple[Sequence[T], str | None]:
    """One page of rows, and the cursor of the next."""
    if page.cursor:
        query = query.where(column < page.cursor)
    rows: Sequence[Any] = session.scalars(query.order_by(column.desc()).limit(page.limit + 1)).all()
    more = len(rows) > page.limit
    return rows[: page.limit], getattr(rows[page.limit - 1], column.key) if more else None


def latest_first(
    session: Session,
    query: sa.Select[T],
    time: InstrumentedAttribute[datetime],
    id: InstrumentedAttribute[str],
    page: PageRequest,
) -> tuple[Sequence[T], str | None]:
    """As `newest_first`, by a time that the ids don't follow. Its cursor is a `TIME_CURSOR`."""
    if page.cursor:
        ticks, last_id = page.cursor.split("_")
        at = _EPOCH + int(ticks) * _TICK
        query = query.where(time <= at, (time < at) | (id < last_id))
    ordered = query.order_by(time.desc(), id.desc())
    rows: Sequence[Any] = session.scalars(ordered.limit(page.limit + 1)).all()
    if len(rows) <= page.limit:
        return rows, None
    last = rows[page.limit - 1]
    return rows[:-1], f"{(getattr(last, time.key) - _EPOCH) // _TICK}_{getattr(last, id.key)}"


def count(session: Session, query: sa.Select[Any]) -> int:
    """It stops at one more than `MAX_COUNTED`."""
    rows = query.with_only_columns(sa.literal(1), maintain_column_froms=True).limit(MAX_COUNTED + 1)
    return session.scalar(sa.select(sa.func.count()).select_from(rows.subquery())) or 0
