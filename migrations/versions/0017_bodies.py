"""An item has a body of its own kind, in place of a lesson's columns."""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"

BATCH_SIZE = 1000
TEXTS = ("problem", "wrong_action", "right_action", "tool", "draft")
OF_AN_EXAMPLE = {
    "question": "problem",
    "answer": "right_action",
    "draft": "draft",
    "wrong_action": "wrong_action",
}
# By kind, each field of the body with its column.
FIELDS = {
    "fact": {"text": "problem"},
    "example": OF_AN_EXAMPLE,
    "correction": OF_AN_EXAMPLE,
    "lesson": {x: x for x in ("problem", "right_action", "wrong_action", "tool", "parameters")},
}

items = sa.table(
    "experiences",
    *map(sa.column, ("id", "kind", *TEXTS)),
    *(sa.column(name, sa.JSON) for name in ("parameters", "body")),
)


def upgrade() -> None:
    op.add_column("experiences", sa.Column("body", sa.JSON()))
    connection, cursor = op.get_bind(), ""
    page = sa.select(items).order_by(items.c.id).limit(BATCH_SIZE)
    fill = items.update().where(items.c.id == sa.bindparam("item"))
    while rows := connection.execute(page.where(items.c.id > cursor)).mappings().all():
        cursor = rows[-1]["id"]
        connection.execute(fill, [{"item": row["id"], "body": _body(row)} for row in rows])
    with op.batch_alter_table("experiences") as table:
        table.alter_column("body", existing_type=sa.JSON(), nullable=False)
        for name in (*TEXTS, "parameters"):
            table.drop_column(name)


def _body(row: sa.RowMapping) -> dict[str, object]:
    own = {name: row[column] for name, column in FIELDS[row["kind"]].items()}
    return {"kind": row["kind"]} | {name: x for name, x in own.items() if x is not None}
