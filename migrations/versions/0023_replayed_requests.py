"""A call keeps its request, a replay knows whether it is a what-if, and a trial is a replay."""

import sqlalchemy as sa
from alembic import op

revision = "0023"
down_revision = "0022"

JSON = sa.JSON(none_as_null=True)
_OF_A_RESULT = "replay_id, case_id, result, step, why, model, served, had_own_example"
_OF_A_TRIAL = """id, workspace_id, experience_id, fingerprint, started_by, model, provider, status,
    reason, questions, run_ids, counts, created_at, finished_at"""


def upgrade() -> None:
    with op.batch_alter_table("calls") as calls:
        calls.add_column(sa.Column("request_id", sa.Text()))
        calls.create_foreign_key("fk_calls_request_id", "prompts", ["request_id"], ["id"])
    op.create_index("ix_calls_request_id", "calls", ["request_id"])
    op.add_column("replays", sa.Column("what_if", sa.Boolean()))
    for name in ("experience_id", "fingerprint"):
        op.add_column("replays", sa.Column(name, sa.Text()))
    for name in ("questions", "run_ids", "counts"):
        op.add_column("replays", sa.Column(name, JSON))
    op.create_index("ix_replays_experience_id", "replays", ["experience_id"])
    # A replay's own prompt was dropped when it ended, so of the others it is not known.
    op.execute("UPDATE replays SET what_if = TRUE WHERE NOT with_knowledge")
    _move_trials(_number_results())


def _parent(column: str, table: str) -> sa.Constraint:
    return sa.ForeignKeyConstraint(
        [column], [f"{table}.id"], name=f"fk_case_results_{column}", ondelete="CASCADE"
    )


def _number_results() -> sa.Table:
    op.execute("CREATE TABLE old_results AS SELECT * FROM case_results")
    op.drop_table("case_results")
    results = op.create_table(
        "case_results",
        sa.Column("replay_id", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False, autoincrement=False),
        *(sa.Column(name, sa.Text()) for name in ("case_id", "result", "step", "why", "model")),
        sa.Column("moment", JSON),
        sa.Column("served", JSON, nullable=False),
        sa.Column("had_own_example", sa.Boolean(), nullable=False),
        sa.Column("is_outdated", sa.Boolean(), nullable=False),
        _parent("replay_id", "replays"),
        _parent("case_id", "cases"),
        sa.PrimaryKeyConstraint("replay_id", "number", name="pk_case_results"),
    )
    op.create_index("ix_case_results_case_id", "case_results", ["case_id"])
    op.execute(
        f"""INSERT INTO case_results ({_OF_A_RESULT}, number, is_outdated)
        SELECT {_OF_A_RESULT}, row_number() OVER (PARTITION BY replay_id ORDER BY case_id) - 1, FALSE
        FROM old_results"""
    )
    op.drop_table("old_results")
    return results


def _result(moment: dict) -> str | None:
    if moment["trace"]:
        return None
    first = next(iter(moment.get("with_lesson", ())), {})
    return {True: "passed", False: "failed", None: "unjudged"}[first.get("acceptable")]


def _move_trials(results: sa.Table) -> None:
    op.execute(
        f"""INSERT INTO replays ({_OF_A_TRIAL}, with_knowledge, what_if, estimated_tokens, outages)
        SELECT {_OF_A_TRIAL}, TRUE, TRUE, 0, 0 FROM trials"""
    )
    trials, bind = sa.table("trials", sa.column("id"), sa.column("moments", JSON)), op.get_bind()
    plain = {"served": [], "had_own_example": False, "is_outdated": False}
    for id in bind.scalars(sa.select(trials.c.id)).all():
        moments = bind.scalar(sa.select(trials.c.moments).where(trials.c.id == id)) or ()
        for number, moment in enumerate(moments):
            own = {"moment": moment, "result": _result(moment), "model": moment.get("model")}
            bind.execute(results.insert().values(replay_id=id, number=number, **own, **plain))
    op.execute("UPDATE jobs SET kind = 'replay' WHERE kind = 'trial'")
    op.drop_table("trials")
