"""What the gateway has added to a conversation's requests, so that every later call repeats it.

An addition points to the one before it. Its id is a digest of all that it holds, so conversations
that began alike share a row.
"""

from collections.abc import Sequence
from datetime import datetime
from functools import cache
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, Session, mapped_column

from app.core.knowledge.models import Item
from app.core.knowledge.repository import mentions
from app.kit.clock import now
from app.kit.database.columns import JSON, Base, WorkspaceId
from app.kit.database.engine import upsert
from app.kit.text import digest


class StoredAddition(Base):
    __tablename__ = "additions"
    __table_args__ = (sa.Index(None, "workspace_id", "used_at"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    workspace_id: Mapped[WorkspaceId]
    # No foreign key: a chain that has lost a row is simply not used again.
    parent_id: Mapped[str | None]
    position: Mapped[int | None]
    text: Mapped[str]
    items: Mapped[dict[str, str | None]] = mapped_column(JSON)
    used_at: Mapped[datetime]


class Addition(NamedTuple):
    id: str
    parent_id: str | None
    # The message that it ends, counted among the user's and the tools'. None for the system prompt.
    position: int | None
    text: str
    # By id, each item's wording. None takes back one that an earlier addition gave.
    items: dict[str, str | None]


def extended(
    workspace_id: int,
    chain: Sequence[Addition],
    position: int | None,
    text: str,
    items: dict[str, str | None],
) -> list[Addition]:
    if not (text or items):
        return list(chain)
    parts = chain[-1].id if chain else None, position, text, items
    return [*chain, Addition(digest(workspace_id, parts), *parts)]


def items_in(chain: Sequence[Addition]) -> dict[str, str]:
    """The wording of each item that still stands at the chain's end."""
    given = {id: wording for addition in chain for id, wording in addition.items.items()}
    return {id: wording for id, wording in given.items() if wording}


@cache
def _chain_query() -> sa.Executable:
    columns = [StoredAddition.__table__.c[name] for name in Addition._fields]
    last = sa.select(*columns).where(StoredAddition.id == sa.bindparam("id")).cte(recursive=True)
    earlier = sa.select(*columns).join(last, StoredAddition.id == last.c.parent_id)
    return sa.select(last.union_all(earlier))


def chain_to(session: Session, last_id: str | None) -> list[Addition] | None:
    """Oldest first. None if any of them has been deleted."""
    rows = session.connection().execute(_chain_query(), {"id": last_id}) if last_id else ()
    found, chain = {row.id: Addition(*row) for row in rows}, []
    while last_id:
        if last_id not in found:
            return None
        chain.append(found[last_id])
        last_id = chain[-1].parent_id
    return chain[::-1]


def save(session: Session, workspace_id: int, chain: Sequence[Addition]) -> None:
    """Add these, or note that they are still in use."""
    used = {"workspace_id": workspace_id, "used_at": now()}
    if rows := [addition._asdict() | used for addition in chain]:
        statement = upsert(session.get_bind().dialect.name, StoredAddition, "used_at")
        session.connection().execute(statement, rows)


def delete_with(session: Session, item: Item) -> None:
    ours = sa.delete(StoredAddition).filter_by(workspace_id=item.workspace_id)
    session.execute(ours.where(mentions(StoredAddition.items, item.id)))
