"""An item may be for one user, and a retrieval names the versions that it served."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.add_column("experiences", sa.Column("for_user", sa.Text(), nullable=True))
    personal = sa.text("for_user IS NOT NULL")
    op.create_index(
        "ix_experiences_personal",
        "experiences",
        ["workspace_id", "for_user"],
        sqlite_where=personal,
        postgresql_where=personal,
    )
    # Left empty for the retrievals so far: their dates say which versions they had.
    for table in ("retrievals", "fact_sets"):
        op.add_column(table, sa.Column("versions", sa.JSON(none_as_null=True), nullable=True))
