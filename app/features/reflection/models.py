from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from app.kit.database.columns import JSON, Base, Created, Id, MessageText, WorkspaceId


class Reflection(Base):
    __tablename__ = "reflections"
    __table_args__ = (
        sa.UniqueConstraint("workspace_id", "request_key"),
        sa.Index(None, "workspace_id", "run_id"),
        sa.Index(None, "workspace_id", "status", "id"),
        sa.Index(None, "workspace_id", "created_at"),
        sa.Index(None, "workspace_id", "complaint"),
    )

    id: Mapped[Id]
    workspace_id: Mapped[WorkspaceId]
    app: Mapped[str]
    app_id: Mapped[str | None]
    request_key: Mapped[str]
    run_id: Mapped[str | None]
    domain: Mapped[str | None]
    outcome: Mapped[str]
    # Redacted. Gone once it has expired.
    trace: Mapped[dict[str, Any] | None] = mapped_column(deferred=True)
    # The other turns of its conversation whose words were added to the trace.
    borrowed_from: Mapped[list[str] | None] = mapped_column(JSON)
    # Its trace came with earlier turns of its conversation.
    has_history: Mapped[bool] = mapped_column(default=False, server_default=sa.false())
    # A digest of the complaint that it is about, which a growing conversation sends again.
    complaint: Mapped[str | None]
    # The model's first reply, kept while the second look is awaited.
    first_answer: Mapped[dict[str, Any] | None]
    # It quotes the trace, and goes with it.
    diagnosis: Mapped[dict[str, Any] | None]
    status: Mapped[str]
    reason: Mapped[str] = mapped_column(MessageText)
    unreadable_replies: Mapped[int] = mapped_column(default=0)
    timeouts: Mapped[int] = mapped_column(default=0)
    # One {result, id, reason, lesson} for each lesson that the model wrote.
    findings: Mapped[list[Any]] = mapped_column(default=list)
    is_repeat: Mapped[bool] = mapped_column(default=False)
    created_at: Mapped[Created]
    finished_at: Mapped[datetime | None]
