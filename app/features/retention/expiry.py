"""Removes traces and logs that are past their retention."""

from datetime import timedelta
from typing import Any

import sqlalchemy as sa

from app.core.lessons.models import Event, Lesson
from app.core.runs.cases import Case
from app.core.runs.models import RememberedTurn, Retrieval, Run, RunAlias, RunLink, StoredSpan
from app.core.runs.usage import LlmCall
from app.core.workspaces.actor import background_actor
from app.core.workspaces.models import Receipt
from app.features.refinement.models import Refinement
from app.features.reflection.models import Reflection
from app.features.trials.models import Trial
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.jobs.models import Job

BATCH_SIZE = 2000
SPAN_RETENTION_DAYS = 1


def _in_batches(db: Database, statement: Any, key: Any, *conditions: Any) -> None:
    """Run the statement in short transactions, so that a year's backlog holds up no request."""
    batch = sa.select(key).where(*conditions).limit(BATCH_SIZE)
    while True:
        with db.write(None) as session:
            result = session.connection().execute(statement.where(key.in_(batch), *conditions))
            if result.rowcount < BATCH_SIZE:
                return


def expire(db: Database, job: Job) -> None:
    with db.read() as session:
        rules = background_actor(session, job.workspace_id, "schedule").rules

    def older(model: Any, days: float) -> list[Any]:
        return [
            model.workspace_id == job.workspace_id,
            model.created_at < now() - timedelta(days=days),
        ]

    # A trace that still waits for its reflection is not thrown away.
    finished = Reflection.status.not_in(("queued", "running"))
    old_traces = [
        *older(Reflection, rules.trace_retention_days),
        Reflection.trace.is_not(None),
        finished,
    ]
    emptied = sa.update(Reflection).values(trace=None, diagnosis=None, first_answer=None)
    _in_batches(db, emptied, Reflection.id, *old_traces)
    _in_batches(
        db, sa.delete(StoredSpan), StoredSpan.span_id, *older(StoredSpan, SPAN_RETENTION_DAYS)
    )
    _in_batches(db, sa.delete(RunLink), RunLink.run_id, *older(RunLink, SPAN_RETENTION_DAYS))
    _in_batches(db, sa.delete(Case), Case.id, *older(Case, rules.case_retention_days))
    # A trial's replies quote both cases and traces. Its counts stay.
    days = min(rules.trace_retention_days, rules.case_retention_days)
    old_trials = [*older(Trial, days), Trial.moments.is_not(None), Trial.finished_at.is_not(None)]
    _in_batches(db, sa.update(Trial).values(moments=None, questions=None), Trial.id, *old_trials)
    old_turns = older(RememberedTurn, rules.trace_retention_days)
    _in_batches(db, sa.delete(RememberedTurn), RememberedTurn.id, *old_turns)
    logs: list[tuple[Any, Any, list[Any]]] = [
        (Reflection, Reflection.id, [finished]),
        (Retrieval, Retrieval.id, []),
        (Run, Run.run_id, []),
        (RunAlias, RunAlias.alias, []),
        (Trial, Trial.id, []),
        (LlmCall, LlmCall.id, []),
        (Refinement, Refinement.id, []),
        (Receipt, Receipt.key, []),
    ]
    for model, key, extra in logs:
        _in_batches(db, sa.delete(model), key, *older(model, rules.log_retention_days), *extra)
    # Versions that only moved the confidence come with every run; edits are kept for good.
    ours = sa.select(Lesson.id).filter_by(workspace_id=job.workspace_id)
    routine = [
        Event.action.in_(("feedback", "decayed")),
        Event.lesson_id.in_(ours),
        Event.created_at < now() - timedelta(days=rules.log_retention_days),
    ]
    _in_batches(db, sa.delete(Event), Event.lesson_id, *routine)
