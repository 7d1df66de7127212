from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from app.kit.database.columns import JSON, Base, Created, Id, WorkspaceId

Role = Literal["app", "reviewer", "admin"]
FIRST_SCENES = {
    "data_query": "数据查询",
    "tool_call": "工具调用",
    "content_generation": "内容生成",
    "multi_turn": "多轮对话",
    "error_handling": "异常处理",
    "other": "其他",
}


class Workspace(Base):
    __tablename__ = "workspaces"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    # Only the rules that differ from the defaults.
    rules: Mapped[dict[str, Any]] = mapped_column(default=dict)
    scenes: Mapped[dict[str, str]] = mapped_column(JSON, default=FIRST_SCENES.copy)
    # Counts the changes that the index has to follow.
    revision: Mapped[int] = mapped_column(sa.BigInteger, default=0)
    # As on a lesson, for the experiment on its lessons as a whole.
    tallies: Mapped[dict[str, list[int]] | None] = mapped_column(JSON)
    created_at: Mapped[Created]


class App(Base):
    __tablename__ = "apps"

    id: Mapped[Id]
    workspace_id: Mapped[WorkspaceId]
    name: Mapped[str]
    role: Mapped[Role] = mapped_column(sa.Text)
    key_hash: Mapped[str] = mapped_column(unique=True)
    # The last characters of the key, by which people tell it from another.
    key_ending: Mapped[str | None]
    # None for a key that reaches every domain.
    domains: Mapped[list[str] | None] = mapped_column(JSON)
    gateway: Mapped[bool] = mapped_column(default=False, server_default=sa.false())
    # Only staff use its app, so what its users say is believed.
    trusted: Mapped[bool] = mapped_column(default=False, server_default=sa.false())
    # What its users say of themselves may be kept for them.
    remember_users: Mapped[bool] = mapped_column(default=False, server_default=sa.false())
    # These three hold for its calls through the gateway.
    daily_token_limit: Mapped[int | None] = mapped_column(sa.BigInteger)
    domain: Mapped[str | None]
    provider: Mapped[str | None]
    created_at: Mapped[Created]
    revoked_at: Mapped[datetime | None]
    # When it last called the gateway, retrieved or reported a run, to the minute.
    last_used_at: Mapped[datetime | None]


class Receipt(Base):
    """Remembers what a write with an Idempotency-Key made."""

    __tablename__ = "receipts"

    key: Mapped[str] = mapped_column(primary_key=True)
    workspace_id: Mapped[WorkspaceId]
    result_id: Mapped[str]
    request_digest: Mapped[str]
    created_at: Mapped[Created]


class DifyConnection(Base):
    """A Dify app whose ratings are pulled or, with a dataset id, a knowledge base."""

    __tablename__ = "dify_connections"

    id: Mapped[Id]
    workspace_id: Mapped[WorkspaceId]
    name: Mapped[str]
    base_url: Mapped[str]
    # Kept as it is, since it has to be sent. No route returns it.
    api_key: Mapped[str]
    dataset_id: Mapped[str | None]
    domain: Mapped[str | None]
    synced_at: Mapped[datetime | None]
    last_sync: Mapped[dict[str, Any] | None]
    created_at: Mapped[Created]
