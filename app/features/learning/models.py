from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column, relationship

from app.core.record.models import Call, Run
from app.kit.database.columns import JSON, Base, Created, Id, MessageText, WorkspaceId, child_of

# Whose words a run's corrections are: a reviewer's, those of a trusted key's user, or anyone's.
Speaker = Literal["reviewer", "staff", "user"]


class Reflection(Base):
    __tablename__ = "reflections"
    __table_args__ = (
        sa.Index(None, "workspace_id", "status", "id"),
        sa.Index(None, "workspace_id", "created_at"),
        sa.Index(None, "workspace_id", "complaint"),
        sa.Index(None, "workspace_id", "finished_at"),
    )

    # That of its call, unless a later verdict asked for it.
    id: Mapped[Id]
    workspace_id: Mapped[WorkspaceId]
    run_id: Mapped[str] = child_of("runs", index=True)
    call_id: Mapped[str] = child_of("calls", index=True)
    app: Mapped[str]
    app_id: Mapped[str | None]
    domain: Mapped[str | None]
    outcome: Mapped[str]
    speaker: Mapped[Speaker] = mapped_column(sa.Text, default="user", server_default="user")
    # Nothing is known to have gone wrong: the run was long, or fell in the sample.
    is_routine: Mapped[bool] = mapped_column(default=False, server_default=sa.false())
    # Only the user's comment brought it here, and that may be praise.
    is_for_comment: Mapped[bool] = mapped_column(default=False, server_default=sa.false())
    # The positions of the remembered messages that it reads before its call.
    context: Mapped[list[int]] = mapped_column(JSON, default=list)
    # What the user said of the answer afterwards. It expires with the call's text.
    feedback: Mapped[str | None]
    # The other runs whose words it reads.
    borrowed_from: Mapped[list[str]] = mapped_column(JSON, default=list)
    # Its trace came with earlier turns of its conversation.
    has_history: Mapped[bool] = mapped_column(default=False)
    # A digest of the complaint that it is about, which a growing conversation sends again.
    complaint: Mapped[str | None]
    # The model's first reply, kept while the second look is awaited.
    first_answer: Mapped[dict[str, Any] | None]
    # It quotes the trace, and goes with it.
    diagnosis: Mapped[dict[str, Any] | None]
    status: Mapped[str]
    reason: Mapped[str] = mapped_column(MessageText)
    timeouts: Mapped[int] = mapped_column(default=0)
    # One {result, id, reason, lesson} for each lesson that the model wrote.
    findings: Mapped[list[Any]] = mapped_column(default=list)
    is_repeat: Mapped[bool] = mapped_column(default=False)
    created_at: Mapped[Created]
    finished_at: Mapped[datetime | None]

    run: Mapped[Run] = relationship()
    call: Mapped[Call] = relationship()

    @property
    def served_app(self) -> str | None:
        return self.run.served_app and self.app

    @property
    def said_at(self) -> datetime:
        """A line of an old log has its own date."""
        is_from_log = self.run.imported and self.speaker != "reviewer"
        return self.run.created_at if is_from_log else self.created_at


class ToolError(Base):
    """A run got past this error. The row goes with the run, and holds no words."""

    __tablename__ = "tool_errors"

    workspace_id: Mapped[int] = mapped_column(sa.ForeignKey("workspaces.id"), primary_key=True)
    # See `tool_errors.signature`.
    signature: Mapped[str] = mapped_column(primary_key=True)
    run_id: Mapped[str] = child_of("runs", primary_key=True, index=True)
    # The run is the one that is reflected on for this error.
    is_reflected_on: Mapped[bool]

    run: Mapped[Run] = relationship()


class CheckedInstructions(Base):
    """Digests of an app's standing instructions against which its knowledge has been checked."""

    __tablename__ = "checked_instructions"

    workspace_id: Mapped[int] = mapped_column(sa.ForeignKey("workspaces.id"), primary_key=True)
    app: Mapped[str] = mapped_column(primary_key=True)
    lines: Mapped[list[str]] = mapped_column(JSON)
