"""Providers are kept in the database, and a run knows the one whose answer it follows."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.create_table(
        "providers",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("base_url", sa.Text(), nullable=False),
        sa.Column("api_key", sa.Text(), nullable=True),
        sa.Column("models", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("store_model", sa.Text(), nullable=True),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_providers"),
        sa.UniqueConstraint("name", name="uq_providers_name"),
    )
    for table, column in (("apps", "provider"), ("gateway_usage", "error"), ("runs", "follows_id")):
        op.add_column(table, sa.Column(column, sa.Text(), nullable=True))
