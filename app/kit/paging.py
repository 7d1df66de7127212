from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import sqlalchemy as sa
from pydantic import BaseModel, Field
from sqlalchemy.orm import InstrumentedAttribute, Session

from app.kit.inputs import Input

T = TypeVar("T")
# Counting millions of rows would hold a page up.
MAX_COUNTED = 10_000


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


def count(session: Session, query: sa.Select[Any]) -> int:
    """It stops at one more than `MAX_COUNTED`."""
    rows = query.with_only_columns(sa.literal(1), maintain_column_froms=True).limit(MAX_COUNTED + 1)
    return session.scalar(sa.select(sa.func.count()).select_from(rows.subquery())) or 0
