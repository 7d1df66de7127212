from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from app.db import Base, Created


class Run(Base):
    """What is known about how one run went."""

    __tablename__ = "runs"
    __table_args__ = (sa.Index(None, "workspace_id", "created_at"),)

    workspace_id: Mapped[int] = mapped_column(sa.ForeignKey("workspaces.id"), primary_key=True)
    run_id: Mapped[str] = mapped_column(primary_key=True)
    app: Mapped[str]
    # The latest verdict from each source. The weightiest one counts.
    verdicts: Mapped[dict[str, Any]]
    outcome: Mapped[str]
    # By lesson id, what the counting verdict did, so that a later one can take it back.
    applied: Mapped[dict[str, Any]]
    created_at: Mapped[Created]
