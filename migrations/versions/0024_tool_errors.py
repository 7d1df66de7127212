"""The tool errors that runs got past, by which one that recurs is noticed."""

import sqlalchemy as sa
from alembic import op

revision = "0024"
down_revision = "0023"


def upgrade() -> None:
    workspace = sa.ForeignKey("workspaces.id", name="fk_tool_errors_workspace_id")
    run = sa.ForeignKey("runs.id", name="fk_tool_errors_run_id", ondelete="CASCADE")
    op.create_table(
        "tool_errors",
        sa.Column("workspace_id", sa.Integer(), workspace, nullable=False),
        sa.Column("signature", sa.Text(), nullable=False),
        sa.Column("run_id", sa.Text(), run, nullable=False),
        sa.Column("is_reflected_on", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("workspace_id", "signature", "run_id", name="pk_tool_errors"),
    )
    op.create_index("ix_tool_errors_run_id", "tool_errors", ["run_id"])
