from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from app.kit.database.columns import JSON, Base, Created, Id, MessageText, WorkspaceId


class Trial(Base):
    __tablename__ = "trials"
    __table_args__ = (sa.Index(None, "experience_id"), sa.Index(None, "workspace_id", "created_at"))

    id: Mapped[Id]
    workspace_id: Mapped[WorkspaceId]
    lesson_id: Mapped[str] = mapped_column("experience_id")
    # The lesson's when the trial began. A trial says nothing of another wording.
    fingerprint: Mapped[str]
    started_by: Mapped[str]
    status: Mapped[str]
    # Why it waits, or why it failed.
    reason: Mapped[str | None] = mapped_column(MessageText)
    # Each is a `schemas.Moment`. None until they are chosen, and once they have expired.
    moments: Mapped[list[Any] | None] = mapped_column(JSON)
    # The logged questions that the lesson would match.
    questions: Mapped[list[str] | None] = mapped_column(JSON)
    # The runs whose words it holds.
    run_ids: Mapped[list[str]] = mapped_column(JSON, default=list)
    counts: Mapped[dict[str, Any]] = mapped_column(default=dict)
    created_at: Mapped[Created]
    finished_at: Mapped[datetime | None]
