from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from app.kit.database.columns import JSON, Base, Created, Id, MessageText, WorkspaceId, child_of


class Replay(Base):
    """One pass over a workspace's cases or, as a trial, over moments with and without one item."""

    __tablename__ = "replays"
    __table_args__ = (sa.Index(None, "workspace_id", "id"), sa.Index(None, "experience_id"))

    id: Mapped[Id]
    workspace_id: Mapped[WorkspaceId]
    started_by: Mapped[str]
    # As asked for. Without them, each case goes to its app's model.
    model: Mapped[str | None]
    provider: Mapped[str | None]
    # In place of each case's own. It is dropped when the replay ends.
    system_prompt: Mapped[str | None]
    with_knowledge: Mapped[bool]
    # It differs from the apps as they run. None for an old one, of which that is not known.
    what_if: Mapped[bool | None]
    estimated_tokens: Mapped[int] = mapped_column(sa.BigInteger)
    status: Mapped[str]
    # Why it waits, or why it failed.
    reason: Mapped[str | None] = mapped_column(MessageText)
    # How often in a row the model was out of reach.
    outages: Mapped[int] = mapped_column(default=0)
    created_at: Mapped[Created]
    finished_at: Mapped[datetime | None]

    # The rest is for a trial.
    item_id: Mapped[str | None] = mapped_column("experience_id")
    # The item's when it began. A trial says nothing of another wording.
    fingerprint: Mapped[str | None]
    # The logged questions that the item would match. None until it is planned, and once expired.
    questions: Mapped[list[str] | None] = mapped_column(JSON)
    # The runs and the examples whose words it holds.
    run_ids: Mapped[list[str] | None] = mapped_column(JSON)
    counts: Mapped[dict[str, Any] | None]


IS_LIVE = Replay.what_if.is_(False) & (Replay.status == "done")


class CaseResult(Base):
    """It goes with its case, whose words it may repeat."""

    __tablename__ = "case_results"

    replay_id: Mapped[str] = child_of("replays", primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    case_id: Mapped[str | None] = child_of("cases", index=True)
    # A trial has a `schemas.Moment`, with its attempts, in place of a case.
    moment: Mapped[dict[str, Any] | None]
    # None until it has had its turn.
    result: Mapped[str | None]
    step: Mapped[str | None]
    why: Mapped[str | None] = mapped_column(MessageText)
    model: Mapped[str | None]
    served: Mapped[list[str]] = mapped_column(JSON, default=list)
    had_own_example: Mapped[bool] = mapped_column(default=False)
    # Its item's tests have changed since, so it is no evidence any more.
    is_outdated: Mapped[bool] = mapped_column(default=False)
