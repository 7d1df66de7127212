"""The reader notes who went without help, keys may remember users, and items may be confidential."""

import sqlalchemy as sa
from alembic import op

revision = "0019"
down_revision = "0018"

FLAGS = {"runs": "unanswered", "apps": "remember_users", "experiences": "confidential"}


def upgrade() -> None:
    for table, name in FLAGS.items():
        flag = sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false())
        op.add_column(table, flag)
