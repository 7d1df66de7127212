"""An example knows its step of a workflow, and an app the instructions that were checked."""

import sqlalchemy as sa
from alembic import op

revision = "0021"
down_revision = "0020"

JSON = sa.JSON(none_as_null=True)


def upgrade() -> None:
    op.add_column("experiences", sa.Column("step", JSON))
    workspace = sa.ForeignKey("workspaces.id", name="fk_checked_instructions_workspace_id")
    op.create_table(
        "checked_instructions",
        sa.Column("workspace_id", sa.Integer(), workspace, nullable=False),
        sa.Column("app", sa.Text(), nullable=False),
        sa.Column("lines", JSON, nullable=False),
        sa.PrimaryKeyConstraint("workspace_id", "app", name="pk_checked_instructions"),
    )
