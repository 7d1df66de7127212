"""Drops the text of old runs, and later their rows. What was learned from them stays."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session, aliased

from app.core.knowledge.models import Event, Item
from app.core.knowledge.voices import Voice
from app.core.record import full_text, record, sources
from app.core.record.additions import StoredAddition
from app.core.record.cases import Case
from app.core.record.models import Call, CallLink, Message, Run, StoredSpan
from app.core.record.retrievals import FactSet, Retrieval
from app.core.record.sources import Source
from app.core.record.usage import LlmCall
from app.core.workspaces.actor import background_actor
from app.core.workspaces.models import Receipt
from app.features.evaluation.models import CaseResult, Replay
from app.features.feedback import experiments
from app.features.insights.models import Suggestion
from app.features.learning.models import Reflection
from app.features.refinement.models import Refinement
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.jobs.models import Job
from app.kit.priority import yielding

BATCH_SIZE = 2000
RUNS_AT_ONCE = 100
SPAN_RETENTION_DAYS = 1


def _in_batches(db: Database, statement: Any, key: Any, *conditions: Any) -> None:
    """Run the statement in short transactions, so that a year's backlog holds up no request."""
    batch = sa.select(key).where(*conditions).limit(BATCH_SIZE)
    while True:
        with db.write(None) as session:
            result = session.connection().execute(statement.where(key.in_(batch), *conditions))
            if result.rowcount < BATCH_SIZE:
                return


def _old_runs(workspace_id: int, days: float) -> sa.Select[Run]:
    """But for those that a reflection still waits to read, as its own run or as history."""
    later = aliased(Run)
    waiting = sa.select(Reflection.id).join(later, later.id == Reflection.run_id)
    waiting = waiting.where(
        Reflection.status.in_(("queued", "running")),
        later.conversation_id == Run.conversation_id,
        later.created_at >= Run.created_at,
    )
    limit = now() - timedelta(days=days)
    ours = sa.select(Run).filter_by(workspace_id=workspace_id)
    return ours.where(Run.created_at < limit, Run.updated_at < limit, ~waiting.exists())


def _for_each_batch(
    db: Database, job: Job, runs: sa.Select[Run], act: Callable[[Session, Sequence[Run]], None]
) -> None:
    with db.read() as session:
        ids = session.scalars(runs.with_only_columns(Run.id)).all()
    for start in yielding(range(0, len(ids), RUNS_AT_ONCE)):
        with db.write(job.workspace_id) as session:
            batch = runs.where(Run.id.in_(ids[start : start + RUNS_AT_ONCE]))
            act(session, session.scalars(batch).all())


def _drop_text(session: Session, runs: Sequence[Run]) -> None:
    ids = [run.id for run in runs]
    blanks: list[tuple[Any, dict[str, Any]]] = [
        (Call, dict.fromkeys(["layout", "prompt_id", "tools_id", "request_id", "options"])),
        (Call, {"attempts": None}),
        (Message, {"text": None, "tool": None, "arguments": None, "native": None}),
        (Retrieval, {"query": "", "to_judge": None}),
        (Reflection, {"feedback": None, "diagnosis": None, "first_answer": None}),
    ]
    for model, values in blanks:
        session.execute(sa.update(model).where(model.run_id.in_(ids)).values(values))
    for run in runs:
        run.question, run.has_text = None, False
    for conversation in {run.conversation for run in runs}:
        full_text.reindex(session, conversation)


def cited_in_lists(session: Session, workspace_id: int) -> set[str]:
    """The runs of hints, trials and suggestions. No index finds those."""
    hints = sa.select(Item.triggers).filter_by(workspace_id=workspace_id)
    removed = sa.select(Event.removed_triggers).where(
        Event.removed_triggers.is_not(None), Event.item.has(workspace_id=workspace_id)
    )
    ids: set[str] = set()
    for query in (hints, removed):
        for listed in yielding(session.scalars(query)):
            ids.update(filter(None, (hint["run_id"] for hint in listed or ())))
    for column in (Replay.run_ids, Suggestion.sources):
        lists = sa.select(column).filter_by(workspace_id=workspace_id)
        ids.update(*filter(None, session.scalars(lists)))
    return ids


def cited_among(
    session: Session, workspace_id: int, ids: Sequence[str], in_lists: set[str]
) -> set[str]:
    """Those of these runs that something still comes from."""
    ours = {"workspace_id": workspace_id}
    holders = [
        *(sa.select(x).where(x.in_(ids)) for x in (Event.run_id, Voice.run_id)),
        *(
            sa.select(x).where(x.in_(ids)).filter_by(**ours)
            for x in (Item.run_id, Case.run_id, Source.name)
        ),
    ]
    return {*session.scalars(sa.union(*holders)), *in_lists.intersection(ids)}


def _drop_runs(db: Database, job: Job, days: float) -> None:
    """One that has taught something leaves its source, for as long as that is kept."""
    workspace_id, old = job.workspace_id, _old_runs(job.workspace_id, days)
    with db.read() as session:
        kept = sa.select(Source.run_id).filter_by(workspace_id=workspace_id).distinct()
        gone = session.scalars(kept).all()
        if not (gone or session.scalar(old.limit(1))):
            return
        in_lists = cited_in_lists(session, workspace_id)

    def drop(session: Session, runs: Sequence[Run]) -> None:
        ids = [run.id for run in runs]
        cited = cited_among(session, workspace_id, ids, in_lists)
        for run in (run for run in runs if run.id in cited):
            sources.keep(session, run)
        experiments.keep_totals(session, workspace_id, ids)
        record.delete_runs(session, runs)

    _for_each_batch(db, job, old, drop)
    for start in yielding(range(0, len(gone), RUNS_AT_ONCE)):
        ids = gone[start : start + RUNS_AT_ONCE]
        with db.write(workspace_id) as session:
            unused = set(ids) - cited_among(session, workspace_id, ids, in_lists)
            sources.remove(session, workspace_id, unused)


def expire(db: Database, job: Job) -> None:
    with db.read() as session:
        rules = background_actor(session, job.workspace_id, "schedule").rules

    def older(model: Any, days: float) -> list[Any]:
        return [
            model.workspace_id == job.workspace_id,
            model.created_at < now() - timedelta(days=days),
        ]

    with_text = _old_runs(job.workspace_id, rules.trace_retention_days).where(Run.has_text)
    _for_each_batch(db, job, with_text, _drop_text)
    _drop_runs(db, job, rules.run_retention_days)
    with db.write(job.workspace_id) as session:
        record.drop_unused_prompts(session, job.workspace_id)
        in_use = sa.select(Retrieval.fact_set_id).filter_by(workspace_id=job.workspace_id)
        sets = sa.delete(FactSet).filter_by(workspace_id=job.workspace_id)
        session.execute(sets.where(FactSet.id.not_in(in_use.where(Retrieval.fact_set_id != ""))))
    _in_batches(
        db, sa.delete(StoredSpan), StoredSpan.span_id, *older(StoredSpan, SPAN_RETENTION_DAYS)
    )
    # A conversation can be taken up with its additions for as long as its text is kept.
    for conditions in (
        [*older(CallLink, SPAN_RETENTION_DAYS), CallLink.state.is_(None)],
        older(CallLink, rules.trace_retention_days),
    ):
        _in_batches(db, sa.delete(CallLink), CallLink.run, *conditions)
    unused = [
        StoredAddition.workspace_id == job.workspace_id,
        StoredAddition.used_at < now() - timedelta(days=rules.trace_retention_days),
    ]
    _in_batches(db, sa.delete(StoredAddition), StoredAddition.id, *unused)
    _in_batches(db, sa.delete(Case), Case.id, *older(Case, rules.case_retention_days), ~Case.kept)
    # The replies in a trial or a replay quote both cases and traces. Their results stay.
    days = min(rules.trace_retention_days, rules.case_retention_days)
    old_trials = [
        *older(Replay, days),
        Replay.questions.is_not(None),
        Replay.finished_at.is_not(None),
    ]
    their_moments = CaseResult.replay_id.in_(sa.select(Replay.id).where(*old_trials))
    _in_batches(db, sa.delete(CaseResult), CaseResult.replay_id, their_moments)
    _in_batches(db, sa.update(Replay).values(questions=None), Replay.id, *old_trials)
    with_replies = [
        CaseResult.replay_id.in_(sa.select(Replay.id).where(*older(Replay, days))),
        CaseResult.step.is_not(None) | CaseResult.why.is_not(None),
    ]
    blanked = sa.update(CaseResult).values(step=None, why=None)
    _in_batches(db, blanked, CaseResult.replay_id, *with_replies)
    logs = (
        (Replay, Replay.id),
        (LlmCall, LlmCall.id),
        (Refinement, Refinement.id),
        (Receipt, Receipt.key),
    )
    for model, key in logs:
        _in_batches(db, sa.delete(model), key, *older(model, rules.log_retention_days))
    # Versions that only moved the confidence come with every run; edits are kept for good.
    ours = sa.select(Item.id).filter_by(workspace_id=job.workspace_id)
    routine = [
        Event.action.in_(("feedback", "decayed")),
        Event.item_id.in_(ours),
        Event.created_at < now() - timedelta(days=rules.log_retention_days),
    ]
    _in_batches(db, sa.delete(Event), Event.item_id, *routine)
