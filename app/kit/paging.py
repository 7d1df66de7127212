from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import sqlalchemy as sa
from pydantic import BaseModel, Field
from sqlalchemy.orm import InstrumentedAttribute, Session

from app.kit.inputs import Input

T = TypeVar("T")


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
