"""The selector's `teach` mode goes, and a reflection notes why it was begun, and not its unreadable replies."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    connection = op.get_bind()
    workspaces = sa.table("workspaces", sa.column("id"), sa.column("rules", sa.JSON()))
    for id, rules in connection.execute(sa.select(workspaces)).all():
        # Only what differs from the defaults is stored, and `off` is now the default.
        kept = {
            name: value
            for name, value in rules.items()
            if name != "selector_sample_rate" and (name != "selector" or value == "inline")
        }
        if kept != rules:
            connection.execute(workspaces.update().where(workspaces.c.id == id).values(rules=kept))
    op.drop_column("reflections", "unreadable_replies")
    flag = sa.Column("is_for_comment", sa.Boolean(), nullable=False, server_default=sa.false())
    op.add_column("reflections", flag)
    reflections = sa.table("reflections", sa.column("reason"), sa.column("is_for_comment"))
    commented = reflections.c.reason == "The user commented on the answer."
    connection.execute(reflections.update().where(commented).values(is_for_comment=sa.true()))
