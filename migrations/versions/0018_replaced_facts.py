"""An example or a lesson that replaces a fact is served where the fact was."""

import sqlalchemy as sa
from alembic import op

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    flag = sa.Column("replaces_fact", sa.Boolean(), nullable=False, server_default=sa.false())
    op.add_column("experiences", flag)
    op.create_index(
        "ix_experiences_workspace_id_replaces_fact",
        "experiences",
        ["workspace_id", "replaces_fact"],
    )
