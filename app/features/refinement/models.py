from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from app.kit.database.columns import Base, Created, Id, WorkspaceId


class Refinement(Base):
    """How one call went. It holds no text."""

    __tablename__ = "refinements"
    __table_args__ = (sa.Index(None, "workspace_id", "created_at"),)

    id: Mapped[Id]
    workspace_id: Mapped[WorkspaceId]
    app: Mapped[str]
    improved: Mapped[bool]
    degraded: Mapped[bool]
    seconds: Mapped[float]
    created_at: Mapped[Created]


class QuestionSet(Base):
    """The rows that `calibrate` was given, redacted, and what its last run made of them."""

    __tablename__ = "question_sets"

    workspace_id: Mapped[int] = mapped_column(sa.ForeignKey("workspaces.id"), primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    rows: Mapped[list[Any]]
    last_run: Mapped[dict[str, Any]]
