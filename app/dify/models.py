from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from app.db import Base, Created, Id, WorkspaceId


class Connection(Base):
    """A Dify app whose ratings are pulled or, with a dataset id, a knowledge base."""

    __tablename__ = "dify_connections"

    id: Mapped[Id]
    workspace_id: Mapped[WorkspaceId]
    name: Mapped[str]
    base_url: Mapped[str]
    # Kept as it is, since it has to be sent. No route returns it.
    api_key: Mapped[str]
    dataset_id: Mapped[str | None]
    domain: Mapped[str | None]
    synced_at: Mapped[datetime | None]
    last_sync: Mapped[dict[str, Any] | None]
    created_at: Mapped[Created]


class Rating(Base):
    """The rating last seen on a message, by which edits and revocations are noticed."""

    __tablename__ = "dify_ratings"

    connection_id: Mapped[str] = mapped_column(
        sa.ForeignKey("dify_connections.id", ondelete="CASCADE"), primary_key=True
    )
    message_id: Mapped[str] = mapped_column(primary_key=True)
    fingerprint: Mapped[str]
    run_id: Mapped[str | None]
    rated_at: Mapped[datetime]
