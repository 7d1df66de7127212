from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from app.db import Base, Created


class StoredSpan(Base):
    """A redacted span that waits for the rest of its trace."""

    __tablename__ = "spans"
    __table_args__ = (sa.Index(None, "workspace_id", "created_at"),)

    workspace_id: Mapped[int] = mapped_column(sa.ForeignKey("workspaces.id"), primary_key=True)
    trace_id: Mapped[str] = mapped_column(primary_key=True)
    span_id: Mapped[str] = mapped_column(primary_key=True)
    app: Mapped[str]
    app_id: Mapped[str | None]
    run_id: Mapped[str | None]
    piece: Mapped[dict[str, Any]]
    created_at: Mapped[Created]
