"""A case belongs to its run, and cases are replayed together. Past conversations can be imported."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

JSON = sa.JSON(none_as_null=True)


def _text(name: str, *, nullable: bool = True) -> sa.Column[str]:
    return sa.Column(name, sa.Text(), nullable=nullable)


def _parent(table: str, column: str, parent: str, ondelete: str | None = None) -> sa.Constraint:
    return sa.ForeignKeyConstraint(
        [column], [f"{parent}.id"], name=f"fk_{table}_{column}", ondelete=ondelete
    )


def upgrade() -> None:
    added = {
        "apps": [sa.Column("last_used_at", sa.DateTime())],
        "calls": [sa.Column("options", JSON)],
        "messages": [_text("native")],
        "runs": [sa.Column("imported", sa.Boolean(), nullable=False, server_default=sa.false())],
        "trials": [_text("model"), _text("provider")],
        "cases": [
            *map(_text, ("app", "domain", "expected")),
            sa.Column("lesson_ids", JSON),
            sa.Column("kept", sa.Boolean()),
        ],
    }
    for table, columns in added.items():
        for column in columns:
            op.add_column(table, column)
    unread = sa.text("imported AND NOT is_read")
    op.create_index(
        "ix_runs_unread",
        "runs",
        ["workspace_id", "id"],
        sqlite_where=unread,
        postgresql_where=unread,
    )
    _give_cases_to_their_runs()
    op.drop_index("ix_cases_experience_id", "cases")
    with op.batch_alter_table("cases") as cases:
        cases.drop_column("experience_id")
        cases.alter_column("run_id", nullable=True)
        cases.alter_column("lesson_ids", nullable=False)
        cases.alter_column("kept", nullable=False)
    _create_replays()


def _give_cases_to_their_runs() -> None:
    """A run had a copy of its case for each lesson that it taught."""
    plain = ("id", "workspace_id", "run_id", "experience_id", "app", "domain", "kept")
    cases = sa.table(
        "cases", *map(sa.column, plain), sa.column("moment", JSON), sa.column("lesson_ids", JSON)
    )
    lessons = sa.table("experiences", *map(sa.column, ("id", "app", "domain")))
    execute = op.get_bind().execute
    for run in execute(sa.select(cases.c.workspace_id, cases.c.run_id).distinct()).all():
        own = sa.select(
            cases.c.id, cases.c.experience_id, cases.c.moment, lessons.c.app, lessons.c.domain
        )
        own = own.outerjoin(lessons, lessons.c.id == cases.c.experience_id).order_by(cases.c.id)
        by_moment: dict[str, list[sa.Row]] = {}
        for row in execute(
            own.where(cases.c.workspace_id == run.workspace_id, cases.c.run_id == run.run_id)
        ):
            by_moment.setdefault(json.dumps(row.moment, sort_keys=True), []).append(row)
        for first, *copies in by_moment.values():
            ids = list(dict.fromkeys(row.experience_id for row in (first, *copies)))
            values = {"app": first.app, "domain": first.domain, "lesson_ids": ids, "kept": False}
            execute(cases.update().where(cases.c.id == first.id).values(values))
            execute(cases.delete().where(cases.c.id.in_([row.id for row in copies])))


def _create_replays() -> None:
    op.create_table(
        "replays",
        _text("id", nullable=False),
        sa.Column("workspace_id", sa.Integer(), nullable=False),
        _text("started_by", nullable=False),
        *map(_text, ("model", "provider", "system_prompt")),
        sa.Column("with_knowledge", sa.Boolean(), nullable=False),
        sa.Column("estimated_tokens", sa.BigInteger(), nullable=False),
        _text("status", nullable=False),
        _text("reason"),
        sa.Column("outages", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("finished_at", sa.DateTime()),
        _parent("replays", "workspace_id", "workspaces"),
        sa.PrimaryKeyConstraint("id", name="pk_replays"),
    )
    op.create_index("ix_replays_workspace_id_id", "replays", ["workspace_id", "id"])
    op.create_table(
        "case_results",
        _text("replay_id", nullable=False),
        _text("case_id", nullable=False),
        *map(_text, ("result", "step", "why", "model")),
        sa.Column("served", JSON, nullable=False),
        sa.Column("had_own_example", sa.Boolean(), nullable=False),
        _parent("case_results", "replay_id", "replays", "CASCADE"),
        _parent("case_results", "case_id", "cases", "CASCADE"),
        sa.PrimaryKeyConstraint("replay_id", "case_id", name="pk_case_results"),
    )
    op.create_index("ix_case_results_case_id", "case_results", ["case_id"])
