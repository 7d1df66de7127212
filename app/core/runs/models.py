from datetime import datetime
from typing import Any, Literal, TypedDict

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from app.kit.database.columns import JSON, Base, Created, Id, WorkspaceId

Decision = Literal[
    "served",
    "not_relevant",
    "ruled_out",
    "selector_declined",
    "domain_first",
    "near_copy",
    "no_room",
    "conflict",
    "shadow_mode",
    "withheld",
    "pending",
    "expired",
    "archived",
    "rejected",
    "other_domain",
    "other_scene",
]


class Assignment(TypedDict):
    """A conversation's side in one experiment."""

    experiment: int
    rate: float
    withheld: bool


class Choice(TypedDict):
    """A lesson that a retrieval chose, whether it was then served or withheld."""

    id: str
    score: float
    decision: Decision
    trial: Assignment | None


class Judgement(TypedDict):
    """The selector's answer: the ids of the lessons that apply, and the request in its words."""

    apply: list[str]
    question: str


class ToJudge(TypedDict):
    """A retrieval that the scorer was unsure of."""

    conversation: list[dict[str, str]]
    tool_call: str | None
    # The scorer's, by lesson id.
    scores: dict[str, float]
    judgement: Judgement | None


class Run(Base):
    """What is known about how one run went."""

    __tablename__ = "runs"
    __table_args__ = (
        sa.Index(None, "workspace_id", "created_at"),
        sa.Index(None, "workspace_id", "conversation_id"),
        sa.Index(None, "workspace_id", "message_id"),
        sa.Index(None, "workspace_id", "end_user"),
    )

    workspace_id: Mapped[int] = mapped_column(sa.ForeignKey("workspaces.id"), primary_key=True)
    run_id: Mapped[str] = mapped_column(primary_key=True)
    app: Mapped[str]
    conversation_id: Mapped[str | None]
    message_id: Mapped[str | None]
    # A digest of the caller's name for the user, kept only so that the user can be erased.
    end_user: Mapped[str | None]
    question: Mapped[str | None]
    counted_jointly: Mapped[bool] = mapped_column(default=False)
    by_gateway: Mapped[bool] = mapped_column(default=False, server_default=sa.false())
    has_trace: Mapped[bool] = mapped_column(default=False)
    disliked: Mapped[bool] = mapped_column(default=False)
    asked_again: Mapped[bool] = mapped_column(default=False)
    # The latest verdict from each source. The weightiest one counts.
    verdicts: Mapped[dict[str, Any]]
    outcome: Mapped[str]
    # By lesson id, what the counting verdict did, so that a later one can take it back.
    # Under "tallied", what was counted in each experiment that its conversation entered here.
    applied: Mapped[dict[str, Any]]
    created_at: Mapped[Created]

    @property
    def displeased(self) -> bool:
        complained = "complaint" in self.verdicts
        return self.outcome == "failure" and (self.disliked or self.asked_again or complained)


class Retrieval(Base):
    __tablename__ = "retrievals"
    __table_args__ = (
        sa.Index(None, "workspace_id", "run_id"),
        sa.Index(None, "workspace_id", "created_at"),
        sa.Index(None, "workspace_id", "conversation_id"),
    )

    id: Mapped[Id]
    workspace_id: Mapped[WorkspaceId]
    app: Mapped[str]
    # The caller's run id, or else this retrieval's own id.
    run_id: Mapped[str]
    conversation_id: Mapped[str | None]
    query: Mapped[str]
    domain: Mapped[str | None]
    chosen: Mapped[list[Choice]] = mapped_column(JSON)
    # Its conversation's side in the experiment on the lessons as a whole.
    overall: Mapped[Assignment | None] = mapped_column(JSON)
    relevant: Mapped[int]
    served: Mapped[int]
    by_knowledge_api: Mapped[bool]
    milliseconds: Mapped[float]
    # Kept until the selector's job has drawn hints from it.
    to_judge: Mapped[ToJudge | None] = mapped_column(JSON)
    created_at: Mapped[Created]


class RunAlias(Base):
    """Another name for a gateway run: a completion's id, or Dify's id for the same turn."""

    __tablename__ = "run_aliases"
    __table_args__ = (
        sa.Index(None, "workspace_id", "run_id"),
        sa.Index(None, "workspace_id", "created_at"),
    )

    workspace_id: Mapped[int] = mapped_column(sa.ForeignKey("workspaces.id"), primary_key=True)
    alias: Mapped[str] = mapped_column(primary_key=True)
    run_id: Mapped[str]
    created_at: Mapped[Created]


class RunLink(Base):
    """How a gateway run stood after a reply, by which the call that follows it is recognised."""

    __tablename__ = "run_links"
    __table_args__ = (
        sa.Index(None, "workspace_id", "run_id"),
        sa.Index(None, "workspace_id", "created_at"),
    )

    workspace_id: Mapped[int] = mapped_column(sa.ForeignKey("workspaces.id"), primary_key=True)
    # A digest of the caller and of what was said.
    key: Mapped[str] = mapped_column(primary_key=True)
    run_id: Mapped[str] = mapped_column(primary_key=True)
    conversation_id: Mapped[str]
    # A digest of the turn before, or empty for a first turn.
    previous: Mapped[str]
    is_followed: Mapped[bool]
    created_at: Mapped[Created]


class RememberedTurn(Base):
    """One redacted turn of a conversation."""

    __tablename__ = "remembered_turns"
    __table_args__ = (
        sa.Index(None, "workspace_id", "conversation_id", "created_at"),
        sa.Index(None, "workspace_id", "created_at"),
        sa.Index(None, "workspace_id", "run_id"),
    )

    id: Mapped[Id]
    workspace_id: Mapped[WorkspaceId]
    app: Mapped[str]
    conversation_id: Mapped[str]
    run_id: Mapped[str]
    question: Mapped[str]
    # Empty until a run reports it.
    answer: Mapped[str]
    created_at: Mapped[Created]


class StoredSpan(Base):
    """A redacted span that waits for the rest of its trace."""

    __tablename__ = "spans"
    __table_args__ = (sa.Index(None, "workspace_id", "created_at"),)

    workspace_id: Mapped[int] = mapped_column(sa.ForeignKey("workspaces.id"), primary_key=True)
    trace_id: Mapped[str] = mapped_column(primary_key=True)
    span_id: Mapped[str] = mapped_column(primary_key=True)
    app: Mapped[str]
    app_id: Mapped[str | None]
    run_id: Mapped[str | None]
    piece: Mapped[dict[str, Any]]
    created_at: Mapped[Created]


class DifyRating(Base):
    """The rating last seen on a message, by which edits and revocations are noticed."""

    __tablename__ = "dify_ratings"

    connection_id: Mapped[str] = mapped_column(
        sa.ForeignKey("dify_connections.id", ondelete="CASCADE"), primary_key=True
    )
    message_id: Mapped[str] = mapped_column(primary_key=True)
    fingerprint: Mapped[str]
    run_id: Mapped[str | None]
    rated_at: Mapped[datetime]
