"""Lessons get guards, an expiry and hints; conversations and their end users are remembered."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

JSON = sa.JSON(none_as_null=True)


def upgrade() -> None:
    needs_hints = sa.Column("needs_hints", sa.Boolean(), nullable=False, server_default=sa.false())
    op.add_column("experiences", needs_hints)
    op.add_column("experiences", sa.Column("guards", JSON, nullable=True))
    op.add_column("experiences", sa.Column("expires_at", sa.DateTime(), nullable=True))
    for column in ("expires_at", "needs_hints"):
        op.create_index(
            f"ix_experiences_workspace_id_{column}", "experiences", ["workspace_id", column]
        )
    op.execute(
        "UPDATE experiences SET needs_hints = TRUE WHERE kind = 'lesson' AND reflection_id IS NULL"
    )

    op.add_column("runs", sa.Column("end_user", sa.Text(), nullable=True))
    op.create_index("ix_runs_workspace_id_end_user", "runs", ["workspace_id", "end_user"])
    op.add_column("retrievals", sa.Column("to_judge", JSON, nullable=True))

    op.create_table(
        "remembered_turns",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("workspace_id", sa.Integer(), nullable=False),
        sa.Column("app", sa.Text(), nullable=False),
        sa.Column("conversation_id", sa.Text(), nullable=False),
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("question", sa.Text(), nullable=False),
        sa.Column("answer", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(
            ["workspace_id"], ["workspaces.id"], name="fk_remembered_turns_workspace_id"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_remembered_turns"),
    )
    for columns in (["conversation_id", "created_at"], ["created_at"], ["run_id"]):
        name = f"ix_remembered_turns_workspace_id_{'_'.join(columns)}"
        op.create_index(name, "remembered_turns", ["workspace_id", *columns])
