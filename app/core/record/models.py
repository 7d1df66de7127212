"""The record: a conversation has runs, a run has calls, and calls share the conversation's messages.

Each row has a key of ours and goes with its parent. A caller's id is only a `name`.
"""

from datetime import datetime
from typing import Any, Literal, TypedDict

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column, relationship

from app.core.traces.trace import Role
from app.kit.database.columns import JSON, Base, Created, Id, MessageText, WorkspaceId, child_of

WayIn = Literal["gateway", "subagent", "reflect", "refine", "tracing", "dify", "import"]
# The app of past conversations that were imported without one.
IMPORTED = "imported"
NameKind = Literal["run", "conversation", "user", "import"]
# A query must word these just so, or SQLite does not use their indexes.
UNREAD = sa.text("imported AND NOT is_read")
UNANSWERED = sa.text("unanswered")
UNWATCHED = sa.text("unwatched")


class StoredAttempt(TypedDict):
    """One reply of the model's to a call that an enforced item applied to."""

    # Its redacted answer or calls. Empty where text is not kept, and for the one that went out.
    text: str
    # The ids of the items that it broke.
    broke: list[str]
    # Why the evaluator gave no verdict on it, if it was needed.
    unchecked: str | None
    delivered: bool


class Conversation(Base):
    __tablename__ = "conversations"
    __table_args__ = (
        sa.Index(None, "workspace_id", "id"),
        sa.Index(None, "workspace_id", "name"),
        sa.Index(None, "workspace_id", "end_user"),
        sa.Index(None, "workspace_id", "outcome", "updated_at"),
    )

    id: Mapped[Id]
    workspace_id: Mapped[WorkspaceId]
    name: Mapped[str | None]
    app: Mapped[str]
    # A digest of the caller's name for the user.
    end_user: Mapped[str | None]
    domain: Mapped[str | None]
    # The worst of its runs', kept for the list's filter.
    outcome: Mapped[str] = mapped_column(default="unknown")
    # Erased messages count too, so that no position is given twice.
    message_count: Mapped[int] = mapped_column(default=0)
    created_at: Mapped[Created]
    updated_at: Mapped[Created]


class Run(Base):
    """One message of the user's, and all that was done about it."""

    __tablename__ = "runs"
    __table_args__ = (
        sa.Index(None, "conversation_id", "created_at"),
        sa.Index(None, "workspace_id", "name"),
        sa.Index(None, "workspace_id", "created_at"),
        sa.Index(None, "workspace_id", "message_id"),
        sa.Index(
            "ix_runs_unread", "workspace_id", "id", sqlite_where=UNREAD, postgresql_where=UNREAD
        ),
        sa.Index(
            "ix_runs_unanswered",
            "workspace_id",
            "created_at",
            sqlite_where=UNANSWERED,
            postgresql_where=UNANSWERED,
        ),
    )

    id: Mapped[Id]
    workspace_id: Mapped[WorkspaceId]
    conversation_id: Mapped[str] = child_of("conversations")
    name: Mapped[str | None]
    # Another run had its name when it came.
    is_namesake: Mapped[bool] = mapped_column(default=False)
    # The run whose answer its history ends in, if the gateway found one. That may have been erased.
    follows_id: Mapped[str | None]
    app: Mapped[str]
    domain: Mapped[str | None]
    # Dify's.
    message_id: Mapped[str | None]
    # Redacted and shortened, for comparing.
    question: Mapped[str | None]
    by_gateway: Mapped[bool] = mapped_column(default=False)
    # It came in a file of past conversations, and is no traffic.
    imported: Mapped[bool] = mapped_column(default=False, server_default=sa.false())
    has_trace: Mapped[bool] = mapped_column(default=False)
    has_text: Mapped[bool] = mapped_column(default=False)
    # Every key that wrote to it is trusted.
    trusted: Mapped[bool] = mapped_column(default=False, server_default=sa.false())
    # The reader has judged its message.
    is_read: Mapped[bool] = mapped_column(default=False, server_default=sa.false())
    # The reader found that it left the user without help.
    unanswered: Mapped[bool] = mapped_column(default=False, server_default=sa.false())
    counted_jointly: Mapped[bool] = mapped_column(default=False)
    # These three follow from its verdicts.
    outcome: Mapped[str] = mapped_column(default="unknown")
    disliked: Mapped[bool] = mapped_column(default=False)
    asked_again: Mapped[bool] = mapped_column(default=False)
    # When the user asked.
    created_at: Mapped[Created]
    # When we last heard of it. Retention counts from here.
    updated_at: Mapped[Created]

    conversation: Mapped[Conversation] = relationship(lazy="joined", innerjoin=True)

    @property
    def person(self) -> str:
        """Without a user, a conversation stands for one."""
        return self.conversation.end_user or self.conversation_id

    @property
    def limited_person(self) -> str | None:
        """Whose share of the day's budget it spends from. Staff have the whole."""
        return None if self.trusted else self.person

    @property
    def served_app(self) -> str | None:
        """The one app that is served what it teaches. None for an import that names no app."""
        return None if self.imported and self.app == IMPORTED else self.app

    @property
    def label(self) -> str:
        """What replies and exports show as the `run_id` of what it taught."""
        return self.name if self.name and not self.is_namesake else self.id


class Prompt(Base):
    """A system prompt, a list of tools or a request's other fields, stored once for all the calls that had it."""

    __tablename__ = "prompts"
    __table_args__ = (sa.Index(None, "workspace_id"),)

    # A digest of the workspace and the content.
    id: Mapped[str] = mapped_column(primary_key=True)
    workspace_id: Mapped[WorkspaceId]
    content: Mapped[list[Any]]


class Call(Base):
    """One request to a model, or one reported trace."""

    __tablename__ = "calls"
    __table_args__ = (
        sa.Index(None, "workspace_id", "id"),
        sa.Index(
            "ix_calls_unwatched",
            "workspace_id",
            "id",
            sqlite_where=UNWATCHED,
            postgresql_where=UNWATCHED,
        ),
    )

    id: Mapped[Id]
    workspace_id: Mapped[WorkspaceId]
    run_id: Mapped[str] = child_of("runs", index=True)
    way_in: Mapped[WayIn] = mapped_column(sa.Text)
    app: Mapped[str]
    app_id: Mapped[str | None]
    domain: Mapped[str | None]
    # Reports with the same key are the same report.
    key: Mapped[str | None] = mapped_column(index=True)
    # As its caller reported it.
    outcome: Mapped[str]
    model: Mapped[str | None]
    # The one that a gateway call spoke.
    protocol: Mapped[str | None]
    # As on a `Trace`. They expire with the text.
    options: Mapped[dict[str, Any] | None]
    prompt_id: Mapped[str | None] = mapped_column(sa.ForeignKey("prompts.id"), index=True)
    tools_id: Mapped[str | None] = mapped_column(sa.ForeignKey("prompts.id"), index=True)
    request_id: Mapped[str | None] = mapped_column(sa.ForeignKey("prompts.id"), index=True)
    # Its messages, as stretches of [first position, first step number, count]. None without text.
    layout: Mapped[list[list[int]] | None] = mapped_column(JSON)
    # As on a `Trace`.
    length: Mapped[int]
    start: Mapped[int]
    # The model's reply was no answer yet: a tool call, or a stream that broke off.
    is_open: Mapped[bool] = mapped_column(default=False)
    # Why it is not reflected on. A call that has this is listed as a skipped reflection.
    skipped: Mapped[str | None] = mapped_column(MessageText)
    # None unless enforcement found a breach, or could not check. They expire with the text.
    attempts: Mapped[list[StoredAttempt] | None] = mapped_column(JSON)
    # The job `watch` has yet to look at it.
    unwatched: Mapped[bool] = mapped_column(default=False, server_default=sa.false())
    created_at: Mapped[Created]

    run: Mapped[Run] = relationship()


class Message(Base):
    """One redacted step, stored once however many calls repeat it."""

    __tablename__ = "messages"

    conversation_id: Mapped[str] = child_of("conversations", primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    run_id: Mapped[str] = child_of("runs", index=True)
    # It outlasts the text, so that what has expired is not stored again as history.
    digest: Mapped[str]
    role: Mapped[Role] = mapped_column(sa.Text)
    # None once it has expired.
    text: Mapped[str | None]
    tool: Mapped[str | None]
    arguments: Mapped[str | None]
    native: Mapped[str | None]
    error: Mapped[bool]
    # A question or an answer, as a caller that sends only a conversation's id has it remembered.
    is_turn: Mapped[bool]
    # Its run only quoted it, from a turn that is no run of ours.
    is_history: Mapped[bool]

    # Tells the session to insert a run before its messages.
    run: Mapped[Run] = relationship()


class RunAlias(Base):
    """Another name that leads to a run: a completion's id, or what Dify calls it or its parents."""

    __tablename__ = "run_aliases"
    __table_args__ = (sa.Index(None, "workspace_id", "name"), {"sqlite_with_rowid": False})

    run_id: Mapped[str] = child_of("runs", primary_key=True)
    # See `addresses.alias_for`.
    name: Mapped[str] = mapped_column(primary_key=True)
    workspace_id: Mapped[WorkspaceId]

    # Tells the session to insert a run before its aliases.
    run: Mapped[Run] = relationship()


class Import(Base):
    """One file of past conversations. Each run that it added has an alias of the kind `import`."""

    __tablename__ = "imports"
    __table_args__ = (sa.Index(None, "workspace_id", "id"),)

    id: Mapped[Id]
    workspace_id: Mapped[WorkspaceId]
    app: Mapped[str | None]
    format: Mapped[str]
    conversations: Mapped[int]
    created_at: Mapped[Created]


class CallLink(Base):
    """How a gateway call ended, by which the call that follows it is recognised.

    It is written before its run is in the record, so it has no foreign key to that.
    """

    __tablename__ = "call_links"
    __table_args__ = (sa.Index(None, "key", "created_at"), {"sqlite_with_rowid": False})

    workspace_id: Mapped[int] = mapped_column(sa.ForeignKey("workspaces.id"), primary_key=True)
    # The run's name.
    run: Mapped[str] = mapped_column(primary_key=True)
    # A digest of the caller and of what was said.
    key: Mapped[str] = mapped_column(primary_key=True)
    conversation_id: Mapped[str]
    call_id: Mapped[str | None]
    # A digest of the turn before, or empty for a first turn.
    previous: Mapped[str]
    is_followed: Mapped[bool]
    # What the next call needs to go on from this one. None where the key only says which run it is.
    state: Mapped[dict[str, Any] | None]
    created_at: Mapped[Created]


class PendingCall(Base):
    """A redacted gateway call that has been answered, and waits to be put into the record."""

    __tablename__ = "pending_calls"
    __table_args__ = (sa.Index(None, "workspace_id", "id"),)

    # Counted by the database, so that no replica's clock can put a call before the one it follows.
    id: Mapped[int] = mapped_column(
        sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True
    )
    workspace_id: Mapped[WorkspaceId]
    # JSON.
    content: Mapped[str]


class StoredSpan(Base):
    """A redacted span that waits for the rest of its trace."""

    __tablename__ = "spans"
    __table_args__ = (sa.Index(None, "workspace_id", "created_at"),)

    workspace_id: Mapped[int] = mapped_column(sa.ForeignKey("workspaces.id"), primary_key=True)
    trace_id: Mapped[str] = mapped_column(primary_key=True)
    span_id: Mapped[str] = mapped_column(primary_key=True)
    app: Mapped[str]
    app_id: Mapped[str | None]
    # None until its trace is assembled.
    run_id: Mapped[str | None] = child_of("runs", index=True)
    piece: Mapped[dict[str, Any]]
    created_at: Mapped[Created]


class DifyRating(Base):
    """The rating last seen on a message, by which edits and revocations are noticed."""

    __tablename__ = "dify_ratings"

    connection_id: Mapped[str] = child_of("dify_connections", primary_key=True)
    message_id: Mapped[str] = mapped_column(primary_key=True)
    fingerprint: Mapped[str]
    # The row outlives an erased run, or the next sync would fetch the message again.
    run_id: Mapped[str | None] = mapped_column(
        sa.ForeignKey("runs.id", ondelete="SET NULL"), index=True
    )
    rated_at: Mapped[datetime]
