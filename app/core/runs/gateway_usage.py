"""The tokens that each key has spent through the gateway. They are the agent's, not the store's."""

from collections.abc import Collection

import sqlalchemy as sa
from prometheus_client import Counter
from sqlalchemy.orm import Mapped, Session, mapped_column

from app.core.workspaces.actor import Actor
from app.kit.clock import now
from app.kit.database.columns import Base
from app.kit.database.engine import Database

ADMIN = "admin"
_TOKENS = Counter("hindsight_gateway_tokens", "Tokens that agents spent through the gateway.")


class GatewayUsage(Base):
    __tablename__ = "gateway_usage"

    app_id: Mapped[str] = mapped_column(primary_key=True)
    # In UTC, such as 2030-12-31.
    day: Mapped[str] = mapped_column(primary_key=True)
    tokens: Mapped[int] = mapped_column(sa.BigInteger)


def add(db: Database, actor: Actor, tokens: int) -> None:
    _TOKENS.inc(tokens)
    row = db.insert(GatewayUsage).values(
        app_id=actor.app_id or ADMIN, day=str(now().date()), tokens=tokens
    )
    more = {"tokens": GatewayUsage.tokens + tokens}
    with db.write(None, durable=False) as session:
        session.execute(row.on_conflict_do_update(index_elements=["app_id", "day"], set_=more))


def today(session: Session, app_ids: Collection[str]) -> dict[str, int]:
    """By key. One that has made no call today is missing."""
    query = sa.select(GatewayUsage).filter_by(day=str(now().date()))
    return {
        row.app_id: row.tokens
        for row in session.scalars(query.where(GatewayUsage.app_id.in_(app_ids)))
    }
