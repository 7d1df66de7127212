"""Facts and examples join the lessons. Keys may be trusted, and claims count who made them."""

import unicodedata

import opencc
import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

JSON = sa.JSON(none_as_null=True)


def _flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false())


def _text(name: str) -> sa.Column[str]:
    return sa.Column(name, sa.Text(), nullable=True)


def _index(table: str, *columns: str) -> None:
    op.create_index(f"ix_{table}_{'_'.join(columns)}", table, list(columns))


def _widen_search_texts() -> None:
    """They gain the example questions, and have Chinese in simplified characters."""
    lessons = sa.table(
        "experiences", sa.column("id"), sa.column("search_text"), sa.column("triggers", JSON)
    )
    execute, to_simplified, last = op.get_bind().execute, opencc.OpenCC("t2s"), ""
    page = sa.select(lessons).order_by(lessons.c.id).limit(500)
    while rows := execute(page.where(lessons.c.id > last)).all():
        for id, old, triggers in rows:
            whole = " ".join([old, *(x["text"] for x in triggers if x["kind"] != "counter")])
            folded = " ".join(unicodedata.normalize("NFKC", whole).casefold().split())
            if (new := to_simplified.convert(folded)) != old:
                execute(lessons.update().where(lessons.c.id == id).values(search_text=new))
        last = rows[-1].id


def upgrade() -> None:
    added = {
        "apps": [_flag("trusted")],
        "runs": [_flag("trusted"), _flag("is_read")],
        "experiences": [
            _flag("pinned"),
            _flag("needs_comparing"),
            _text("only_for"),
            _text("question_key"),
            sa.Column("said_by", sa.Integer(), nullable=False, server_default="0"),
        ],
        "events": [sa.Column("removed_triggers", JSON, nullable=True)],
        "reflections": [
            sa.Column("speaker", sa.Text(), nullable=False, server_default="user"),
            _flag("is_routine"),
        ],
        "retrievals": [_text("fact_set_id"), sa.Column("examples", JSON, nullable=True)],
        "enrolments": [_text("end_user")],
        "llm_calls": [_text("person")],
    }
    for table, columns in added.items():
        for column in columns:
            op.add_column(table, column)
    _widen_search_texts()
    _index("experiences", "workspace_id", "question_key")
    _index("experiences", "workspace_id", "pinned")
    _index("enrolments", "end_user")
    _index("conversations", "workspace_id", "outcome", "updated_at")
    _index("reflections", "workspace_id", "finished_at")
    op.create_table(
        "fact_sets",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("workspace_id", sa.Integer(), nullable=False),
        sa.Column("ids", JSON, nullable=False),
        sa.ForeignKeyConstraint(
            ["workspace_id"], ["workspaces.id"], name="fk_fact_sets_workspace_id"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_fact_sets"),
    )
    op.create_table(
        "voices",
        sa.Column("experience_id", sa.Text(), nullable=False),
        sa.Column("reflection_id", sa.Text(), nullable=False),
        sa.Column("citation", sa.Text(), nullable=False),
        sa.Column("person", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["experience_id"], ["experiences.id"], name="fk_voices_experience_id"
        ),
        sa.PrimaryKeyConstraint("experience_id", "reflection_id", name="pk_voices"),
    )
    _index("voices", "citation")
    _index("voices", "reflection_id")
