"""A key can be limited to domains, and is told from others by its ending."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("apps", sa.Column("key_ending", sa.Text(), nullable=True))
    op.add_column("apps", sa.Column("domains", sa.JSON(none_as_null=True), nullable=True))
