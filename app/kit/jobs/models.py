from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from app.kit.database.columns import Base, Created, Id, WorkspaceId


class Job(Base):
    """Work still to do. A finished job is deleted."""

    __tablename__ = "jobs"
    __table_args__ = (
        sa.UniqueConstraint("workspace_id", "kind", "subject"),
        sa.Index(None, "workspace_id", "run_at"),
    )

    id: Mapped[Id]
    workspace_id: Mapped[WorkspaceId]
    kind: Mapped[str]
    subject: Mapped[str]
    # While the job is leased, this is when the lease runs out.
    run_at: Mapped[Created]
    lease: Mapped[str | None]
    postponed: Mapped[int] = mapped_column(default=0)
    crashes: Mapped[int] = mapped_column(default=0)


class Timer(Base):
    """When a recurring task is next due, shared by all replicas."""

    __tablename__ = "timers"

    kind: Mapped[str] = mapped_column(primary_key=True)
    due_at: Mapped[datetime]
