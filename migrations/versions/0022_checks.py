"""An item may have a check and be enforced, and runs are watched for whether they followed it."""

import sqlalchemy as sa
from alembic import op

revision = "0022"
down_revision = "0021"


def upgrade() -> None:
    op.add_column("experiences", sa.Column("check", sa.JSON()))
    op.add_column(
        "experiences",
        sa.Column("enforced", sa.Boolean(), nullable=False, server_default=sa.false()),
    )
    op.add_column("calls", sa.Column("attempts", sa.JSON()))
    # The calls that are stored already are not watched.
    op.add_column(
        "calls", sa.Column("unwatched", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    for name, table, only in (
        ("ix_calls_unwatched", "calls", sa.text("unwatched")),
        ("ix_experiences_watched", "experiences", sa.text('(enforced OR "check" IS NOT NULL)')),
    ):
        op.create_index(
            name, table, ["workspace_id", "id"], sqlite_where=only, postgresql_where=only
        )
    op.create_table(
        "observations",
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("experience_id", sa.Text(), nullable=False),
        sa.Column("workspace_id", sa.Integer(), nullable=False),
        sa.Column("result", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("run_id", "experience_id", name="pk_observations"),
        sa.ForeignKeyConstraint(
            ["run_id"], ["runs.id"], name="fk_observations_run_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["workspace_id"], ["workspaces.id"], name="fk_observations_workspace_id"
        ),
    )
    for columns in (
        ["experience_id", "created_at", "result"],
        ["workspace_id", "result", "created_at"],
    ):
        op.create_index(f"ix_observations_{'_'.join(columns)}", "observations", columns)
