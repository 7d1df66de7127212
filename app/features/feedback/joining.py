"""Joins what Dify reports to a run or a retrieval that came without Dify's ids."""

from collections.abc import Collection
from datetime import datetime, timedelta

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.lessons.triggers import as_trigger
from app.core.runs import retrievals
from app.core.runs.models import RememberedTurn, Retrieval, Run
from app.core.workspaces.actor import Actor
from app.kit.redaction import redact
from app.kit.text import one_line

AT_ONCE = timedelta(minutes=3)
RATED_WITHIN = timedelta(minutes=15)
MATCHED_CHARS = 100
MAX_CLAIM_CANDIDATES = 500


def _gateway_runs(actor: Actor, since: datetime, until: datetime) -> sa.Select[Run]:
    ours = sa.select(Run).filter_by(workspace_id=actor.workspace_id, by_gateway=True)
    return ours.where(Run.created_at.between(since, until))


def gateway_run(
    session: Session,
    actor: Actor,
    question: str,
    answer: str,
    asked_at: datetime,
    end_users: Collection[str | None],
) -> Run | None:
    """The run in which that user asked this at that time. Without a user, it must be the only one."""
    near = _gateway_runs(actor, asked_at - AT_ONCE, asked_at + AT_ONCE).filter_by(message_id=None)
    near = near.where(Run.end_user.in_(filter(None, end_users)) | Run.end_user.is_(None))
    told = near.add_columns(RememberedTurn.question, RememberedTurn.answer).outerjoin(
        RememberedTurn,
        (RememberedTurn.workspace_id == Run.workspace_id) & (RememberedTurn.run_id == Run.run_id),
    )
    asked, answered = (one_line(redact(text))[:MATCHED_CHARS] for text in (question, answer))
    fits = {}
    for run, whole_question, whole_answer in session.execute(told.limit(MAX_CLAIM_CANDIDATES)):
        # An app may wrap the question in a prompt, and one turn may call a model more than once.
        has_question = bool(asked) and asked in one_line(whole_question or run.question or "")
        has_answer = bool(answered) and answered in one_line(whole_answer or "")
        if has_question or (has_answer and run.end_user):
            fits[run] = (
                not run.end_user,
                -has_question - has_answer,
                abs(run.created_at - asked_at),
            )
    best = min(fits, key=fits.__getitem__, default=None)
    return best if best and (best.end_user or len(fits) == 1) else None


def last_gateway_run(
    session: Session, actor: Actor, end_user: str | None, at: datetime
) -> Run | None:
    """For a rating whose message Dify hides: the user's last run shortly before it."""
    # Dify gives the time in whole seconds.
    recent = _gateway_runs(actor, at - RATED_WITHIN, at + timedelta(seconds=1))
    theirs = recent.filter_by(end_user=end_user).order_by(Run.created_at.desc())
    run = session.scalar(theirs.limit(1)) if end_user else None
    return run if run and run.message_id is None else None


def unplaced_run(session: Session, actor: Actor, question: str, asked_at: datetime) -> str | None:
    """The id of a run that got lessons for this question at that time, but named no conversation."""
    near = sa.select(Retrieval).where(
        Retrieval.workspace_id == actor.workspace_id,
        Retrieval.created_at.between(asked_at - AT_ONCE, asked_at + AT_ONCE),
        ~sa.exists().where(
            Run.workspace_id == actor.workspace_id,
            Run.run_id == Retrieval.run_id,
            Run.conversation_id.is_not(None) | Run.message_id.is_not(None),
        ),
    )
    found = _nearest(session, near, as_trigger(redact(question)), asked_at)
    return found.run_id if found else None


def _nearest(
    session: Session, query: sa.Select[Retrieval], question: str | None, at: datetime
) -> Retrieval | None:
    candidates = session.scalars(query.limit(MAX_CLAIM_CANDIDATES))
    same = [retrieval for retrieval in candidates if as_trigger(retrieval.query) == question]
    return min(same, key=lambda retrieval: abs(retrieval.created_at - at), default=None)


def claim_retrieval(session: Session, actor: Actor, run: Run) -> None:
    """Join the run to its retrieval by query and time: Dify's knowledge node can't send a run id."""
    if retrievals.of_run(session, actor.workspace_id, run.run_id):
        return
    unclaimed = sa.select(Retrieval).where(
        Retrieval.workspace_id == actor.workspace_id,
        Retrieval.created_at.between(run.created_at - AT_ONCE, run.created_at + AT_ONCE),
        Retrieval.run_id == Retrieval.id,
        Retrieval.by_knowledge_api,
    )
    if retrieval := _nearest(session, unclaimed, run.question, run.created_at):
        retrieval.run_id = run.run_id
