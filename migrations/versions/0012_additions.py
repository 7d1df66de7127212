"""The gateway keeps what it adds, writes each call once, and knows whose a stored response is."""

import hashlib
import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"

JSON = sa.JSON(none_as_null=True)
# The aliases that are ours, and the ids of chat completions, which no route reads back.
NOT_KEPT = re.compile(r"[0-9a-f]{32}|chatcmpl-.*")
LATEST_CALL = "SELECT max(c.id) FROM calls c WHERE c.run_id = r.id AND c.way_in = 'gateway'"
OF_GATEWAY_RUNS = f"""
    r.workspace_id, r.domain, r.name AS run, r.conversation_id, r.created_at,
    calls.id AS call_id, calls.app_id, CAST(calls.options AS TEXT) AS options
    FROM runs r LEFT JOIN calls ON calls.id = ({LATEST_CALL})
"""


def _workspace(table: str, **options: Any) -> sa.Column[int]:
    key = sa.ForeignKey("workspaces.id", name=f"fk_{table}_workspace_id")
    return sa.Column("workspace_id", sa.Integer(), key, nullable=False, **options)


def _text(name: str, *, nullable: bool = False) -> sa.Column[str]:
    return sa.Column(name, sa.Text(), nullable=nullable)


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:32]


def upgrade() -> None:
    op.create_table(
        "additions",
        _text("id"),
        _workspace("additions"),
        _text("parent_id", nullable=True),
        sa.Column("position", sa.Integer(), nullable=True),
        _text("text"),
        sa.Column("items", JSON, nullable=False),
        sa.Column("used_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_additions"),
    )
    op.create_index("ix_additions_workspace_id_used_at", "additions", ["workspace_id", "used_at"])
    op.create_table(
        "pending_calls",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), nullable=False),
        _workspace("pending_calls"),
        _text("content"),
        sa.PrimaryKeyConstraint("id", name="pk_pending_calls"),
    )
    op.create_index("ix_pending_calls_workspace_id_id", "pending_calls", ["workspace_id", "id"])
    op.add_column("calls", _text("protocol", nullable=True))
    _usage()
    _owners(_links())


def _usage() -> None:
    op.add_column("gateway_usage", sa.Column("workspace_id", sa.Integer(), nullable=True))
    op.add_column("gateway_usage", _text("app", nullable=True))
    for name in ("input_tokens", "cached_tokens", "added_tokens", "unrecorded"):
        column = sa.Column(name, sa.BigInteger(), nullable=False, server_default="0")
        op.add_column("gateway_usage", column)
    op.execute(
        """UPDATE gateway_usage SET
        workspace_id = (SELECT workspace_id FROM apps WHERE apps.id = app_id),
        app = (SELECT name FROM apps WHERE apps.id = app_id)"""
    )


def _links() -> sa.Table:
    """A link names its run, which may not be in the record yet."""
    links = op.create_table(
        "call_links",
        _workspace("call_links"),
        _text("run"),
        _text("key"),
        _text("conversation_id"),
        _text("call_id", nullable=True),
        _text("previous"),
        sa.Column("is_followed", sa.Boolean(), nullable=False),
        sa.Column("state", JSON, nullable=True),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("workspace_id", "run", "key", name="pk_call_links"),
        sqlite_with_rowid=False,
    )
    op.create_index("ix_call_links_key_created_at", "call_links", ["key", "created_at"])
    op.execute(
        f"""INSERT INTO call_links
        (workspace_id, run, key, conversation_id, call_id, previous, is_followed, created_at)
        SELECT r.workspace_id, r.name, l.key, r.conversation_id, ({LATEST_CALL}),
            l.previous, l.is_followed, l.created_at
        FROM run_links l JOIN runs r ON r.id = l.run_id
        WHERE r.name IS NOT NULL ON CONFLICT DO NOTHING"""
    )
    op.drop_table("run_links")
    return links


def _kept_ids() -> Iterator[Any]:
    """Replies before conversations, whose names a caller may have chosen, and the oldest first."""
    for joined in (
        "run_aliases named ON named.run_id = r.id",
        "conversations named ON named.id = r.conversation_id",
    ):
        query = sa.text(
            f"""SELECT named.name AS id, {OF_GATEWAY_RUNS} JOIN {joined}
            WHERE r.by_gateway AND r.name IS NOT NULL AND named.name IS NOT NULL
            ORDER BY r.created_at"""
        )
        rows = op.get_bind().execute(query.columns(created_at=sa.DateTime()))
        yield from (row for row in rows if not NOT_KEPT.fullmatch(row.id))


def _owners(links: sa.Table) -> None:
    owners = op.create_table(
        "owners",
        _text("key"),
        _workspace("owners"),
        _text("domain", nullable=True),
        _text("provider", nullable=True),
        sa.PrimaryKeyConstraint("key", name="pk_owners"),
        sqlite_with_rowid=False,
    )
    connection, rows = op.get_bind(), _kept_ids()
    insert = getattr(sa.dialects, connection.dialect.name).insert
    while batch := list(islice(rows, 1000)):
        connection.execute(insert(owners).on_conflict_do_nothing(), list(map(_owner, batch)))
        connection.execute(insert(links).on_conflict_do_nothing(), list(map(_link, batch)))


def _owner(row: Any) -> dict[str, Any]:
    return {
        "key": _digest(row.id),
        "workspace_id": row.workspace_id,
        "domain": row.domain,
        "provider": json.loads(row.options or "{}").get("provider"),
    }


def _link(row: Any) -> dict[str, Any]:
    """So that a history which the provider keeps goes on as the same conversation."""
    return {
        "workspace_id": row.workspace_id,
        "run": row.run,
        "key": _digest(row.workspace_id, row.app_id, "named", row.id),
        "conversation_id": row.conversation_id,
        "call_id": row.call_id,
        "previous": "",
        "is_followed": False,
        "state": {},
        "created_at": row.created_at,
    }
