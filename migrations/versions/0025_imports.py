"""The files of past conversations that were imported, so that one can be taken back."""

import sqlalchemy as sa
from alembic import op

revision = "0025"
down_revision = "0024"


def upgrade() -> None:
    workspace = sa.ForeignKey("workspaces.id", name="fk_imports_workspace_id")
    op.create_table(
        "imports",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("workspace_id", sa.Integer(), workspace, nullable=False),
        sa.Column("app", sa.Text()),
        sa.Column("format", sa.Text(), nullable=False),
        sa.Column("conversations", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_imports"),
    )
    op.create_index("ix_imports_workspace_id_id", "imports", ["workspace_id", "id"])
