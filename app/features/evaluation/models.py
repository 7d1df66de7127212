from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from app.kit.database.columns import JSON, Base, Created, Id, MessageText, WorkspaceId, child_of


class Trial(Base):
    __tablename__ = "trials"
    __table_args__ = (sa.Index(None, "experience_id"), sa.Index(None, "workspace_id", "created_at"))

    id: Mapped[Id]
    workspace_id: Mapped[WorkspaceId]
    item_id: Mapped[str] = mapped_column("experience_id")
    # The lesson's when the trial began. A trial says nothing of another wording.
    fingerprint: Mapped[str]
    started_by: Mapped[str]
    # As asked for. Without them, each moment goes where its run went.
    model: Mapped[str | None]
    provider: Mapped[str | None]
    status: Mapped[str]
    # Why it waits, or why it failed.
    reason: Mapped[str | None] = mapped_column(MessageText)
    # Each is a `schemas.Moment`. None until they are chosen, and once they have expired.
    moments: Mapped[list[Any] | None] = mapped_column(JSON)
    # The logged questions that the lesson would match.
    questions: Mapped[list[str] | None] = mapped_column(JSON)
    # The runs and the examples whose words it holds.
    run_ids: Mapped[list[str]] = mapped_column(JSON, default=list)
    counts: Mapped[dict[str, Any]] = mapped_column(default=dict)
    created_at: Mapped[Created]
    finished_at: Mapped[datetime | None]


class Replay(Base):
    """One pass over a workspace's cases."""

    __tablename__ = "replays"
    __table_args__ = (sa.Index(None, "workspace_id", "id"),)

    id: Mapped[Id]
    workspace_id: Mapped[WorkspaceId]
    started_by: Mapped[str]
    # As on a trial.
    model: Mapped[str | None]
    provider: Mapped[str | None]
    # In place of each case's own. It is dropped when the replay ends.
    system_prompt: Mapped[str | None]
    with_knowledge: Mapped[bool]
    estimated_tokens: Mapped[int] = mapped_column(sa.BigInteger)
    status: Mapped[str]
    reason: Mapped[str | None] = mapped_column(MessageText)
    # How often in a row the model was out of reach.
    outages: Mapped[int] = mapped_column(default=0)
    created_at: Mapped[Created]
    finished_at: Mapped[datetime | None]


class CaseResult(Base):
    """It goes with its case, whose words it may repeat."""

    __tablename__ = "case_results"

    replay_id: Mapped[str] = child_of("replays", primary_key=True)
    case_id: Mapped[str] = child_of("cases", primary_key=True, index=True)
    # None until the case has had its turn.
    result: Mapped[str | None]
    step: Mapped[str | None]
    why: Mapped[str | None] = mapped_column(MessageText)
    model: Mapped[str | None]
    served: Mapped[list[str]] = mapped_column(JSON, default=list)
    had_own_example: Mapped[bool] = mapped_column(default=False)
