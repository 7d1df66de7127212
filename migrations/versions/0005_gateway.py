"""Keys may use the gateway, whose calls are linked into runs. Experiments count conversations."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

JSON = sa.JSON(none_as_null=True)


def _flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false())


def _table_of_runs(name: str, *columns: sa.Column, key: list[str]) -> None:
    op.create_table(
        name,
        sa.Column("workspace_id", sa.Integer(), nullable=False),
        *columns,
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(
            ["workspace_id"], ["workspaces.id"], name=f"fk_{name}_workspace_id"
        ),
        sa.PrimaryKeyConstraint("workspace_id", *key, name=f"pk_{name}"),
    )
    for column in ("run_id", "created_at"):
        op.create_index(f"ix_{name}_workspace_id_{column}", name, ["workspace_id", column])


def upgrade() -> None:
    op.add_column("apps", _flag("gateway"))
    op.add_column("apps", sa.Column("daily_token_limit", sa.BigInteger(), nullable=True))
    op.add_column("apps", sa.Column("domain", sa.Text(), nullable=True))
    op.add_column("runs", _flag("by_gateway"))
    op.create_table(
        "gateway_usage",
        sa.Column("app_id", sa.Text(), nullable=False),
        sa.Column("day", sa.Text(), nullable=False),
        sa.Column("tokens", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("app_id", "day", name="pk_gateway_usage"),
    )
    _table_of_runs("run_aliases", sa.Column("alias", sa.Text(), nullable=False), key=["alias"])
    _table_of_runs(
        "run_links",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("conversation_id", sa.Text(), nullable=False),
        sa.Column("previous", sa.Text(), nullable=False),
        sa.Column("is_followed", sa.Boolean(), nullable=False),
        key=["key", "run_id"],
    )

    op.add_column("workspaces", sa.Column("tallies", JSON, nullable=True))
    op.add_column("retrievals", sa.Column("conversation_id", sa.Text(), nullable=True))
    op.add_column("retrievals", sa.Column("overall", JSON, nullable=True))
    op.create_index(
        "ix_retrievals_workspace_id_conversation_id",
        "retrievals",
        ["workspace_id", "conversation_id"],
    )
    with op.batch_alter_table("exposures") as exposures:
        exposures.add_column(sa.Column("rate", sa.Text(), nullable=False, server_default=""))
        exposures.drop_constraint("pk_exposures", type_="primary")
        exposures.create_primary_key("pk_exposures", ["experience_id", "experiment", "rate"])
