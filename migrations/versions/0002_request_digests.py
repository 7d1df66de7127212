"""A receipt remembers its request, so that a key used for another one can be refused."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    with op.batch_alter_table("receipts") as receipts:
        receipts.add_column(sa.Column("request_digest", sa.Text(), nullable=True))
