"""The tokens that each key has spent through the gateway. They are the agent's, not the store's."""

from collections.abc import Collection

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, Session, mapped_column

from app.kit.clock import now
from app.kit.database.columns import Base, MessageText


class GatewayUsage(Base):
    __tablename__ = "gateway_usage"

    app_id: Mapped[str] = mapped_column(primary_key=True)
    # In UTC, such as 2030-12-31.
    day: Mapped[str] = mapped_column(primary_key=True)
    tokens: Mapped[int] = mapped_column(sa.BigInteger)
    # Why its last call got no answer.
    error: Mapped[str | None] = mapped_column(MessageText)


def day() -> str:
    return str(now().date())


def today(session: Session, app_ids: Collection[str]) -> dict[str, GatewayUsage]:
    """By key. One that has made no call today is missing."""
    query = sa.select(GatewayUsage).filter_by(day=day()).where(GatewayUsage.app_id.in_(app_ids))
    return {row.app_id: row for row in session.scalars(query)}
