"""A lesson keeps the moments of its mistakes, and is tried on them."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

JSON = sa.JSON(none_as_null=True)


def _table_of_lessons(name: str, *columns: sa.Column) -> None:
    op.create_table(
        name,
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("workspace_id", sa.Integer(), nullable=False),
        sa.Column("experience_id", sa.Text(), nullable=False),
        *columns,
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(
            ["workspace_id"], ["workspaces.id"], name=f"fk_{name}_workspace_id"
        ),
        sa.PrimaryKeyConstraint("id", name=f"pk_{name}"),
    )
    op.create_index(f"ix_{name}_experience_id", name, ["experience_id"])
    op.create_index(f"ix_{name}_workspace_id_created_at", name, ["workspace_id", "created_at"])


def upgrade() -> None:
    _table_of_lessons(
        "cases",
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("moment", JSON, nullable=False),
        sa.Column("what_went_wrong", sa.Text(), nullable=False),
    )
    op.create_index("ix_cases_workspace_id_run_id", "cases", ["workspace_id", "run_id"])
    _table_of_lessons(
        "trials",
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("started_by", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("moments", JSON, nullable=True),
        sa.Column("questions", JSON, nullable=True),
        sa.Column("run_ids", JSON, nullable=False),
        sa.Column("counts", JSON, nullable=False),
        sa.Column("finished_at", sa.DateTime(), nullable=True),
    )
