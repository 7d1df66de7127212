from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from app.kit.database.columns import Base, Created, Id, WorkspaceId


class Suggestion(Base):
    """A rule for an app's prompt, or a dimension for the evaluator."""

    __tablename__ = "suggestions"

    id: Mapped[Id]
    workspace_id: Mapped[WorkspaceId] = mapped_column(index=True)
    # Empty for the workspace as a whole.
    app: Mapped[str]
    kind: Mapped[str]
    status: Mapped[str] = mapped_column(default="open")
    # The mistake, or the dimension's name.
    title: Mapped[str]
    text: Mapped[str]
    # The words in the prompt that the rule should replace, if any.
    replaces: Mapped[str | None]
    # The ids of the lessons behind a rule, or of the runs behind a dimension.
    sources: Mapped[list[Any]]
    created_at: Mapped[Created]
    applied_at: Mapped[datetime | None]


class AppPrompt(Base):
    __tablename__ = "app_prompts"

    workspace_id: Mapped[int] = mapped_column(sa.ForeignKey("workspaces.id"), primary_key=True)
    app: Mapped[str] = mapped_column(primary_key=True)
    text: Mapped[str]
