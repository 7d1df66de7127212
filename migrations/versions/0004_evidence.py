"""Reflections keep their evidence, and lessons that look alike are grouped."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

JSON = sa.JSON(none_as_null=True)


def upgrade() -> None:
    for name in ("borrowed_from", "first_answer", "diagnosis"):
        op.add_column("reflections", sa.Column(name, JSON, nullable=True))
    has_history = sa.Column("has_history", sa.Boolean(), nullable=False, server_default=sa.false())
    op.add_column("reflections", has_history)
    op.add_column("reflections", sa.Column("complaint", sa.Text(), nullable=True))
    op.create_index(
        "ix_reflections_workspace_id_complaint", "reflections", ["workspace_id", "complaint"]
    )

    op.create_table(
        "look_alikes",
        sa.Column("experience_id", sa.Text(), nullable=False),
        sa.Column("workspace_id", sa.Integer(), nullable=False),
        sa.Column("group_id", sa.Text(), nullable=True),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["workspace_id"], ["workspaces.id"], name="fk_look_alikes_workspace_id"
        ),
        sa.PrimaryKeyConstraint("experience_id", name="pk_look_alikes"),
    )
    op.create_index(
        "ix_look_alikes_workspace_id_group_id", "look_alikes", ["workspace_id", "group_id"]
    )
