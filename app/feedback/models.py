from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from app.db import Base, Created


class Run(Base):
    """What is known about how one run went."""

    __tablename__ = "runs"
    __table_args__ = (
        sa.Index(None, "workspace_id", "created_at"),
        sa.Index(None, "workspace_id", "conversation_id"),
        sa.Index(None, "workspace_id", "message_id"),
    )

    workspace_id: Mapped[int] = mapped_column(sa.ForeignKey("workspaces.id"), primary_key=True)
    run_id: Mapped[str] = mapped_column(primary_key=True)
    app: Mapped[str]
    conversation_id: Mapped[str | None]
    message_id: Mapped[str | None]
    question: Mapped[str | None]
    counted_jointly: Mapped[bool] = mapped_column(default=False)
    has_trace: Mapped[bool] = mapped_column(default=False)
    disliked: Mapped[bool] = mapped_column(default=False)
    asked_again: Mapped[bool] = mapped_column(default=False)
    # The latest verdict from each source. The weightiest one counts.
    verdicts: Mapped[dict[str, Any]]
    outcome: Mapped[str]
    # By lesson id, what the counting verdict did, so that a later one can take it back.
    applied: Mapped[dict[str, Any]]
    created_at: Mapped[Created]

    @property
    def displeased(self) -> bool:
        return self.outcome == "failure" and (self.disliked or self.asked_again)
