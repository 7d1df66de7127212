"""Home finds the unanswered runs without reading the others."""

import sqlalchemy as sa
from alembic import op

revision = "0020"
down_revision = "0019"


def upgrade() -> None:
    only = sa.text("unanswered")
    op.create_index(
        "ix_runs_unanswered",
        "runs",
        ["workspace_id", "created_at"],
        sqlite_where=only,
        postgresql_where=only,
    )
