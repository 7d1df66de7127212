"""Joins what Dify reports to a run or a retrieval that came without Dify's ids."""

from collections.abc import Collection
from datetime import datetime, timedelta

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.lessons.triggers import as_trigger
from app.core.runs import retrievals
from app.core.runs.models import Retrieval, Run
from app.core.workspaces.actor import Actor
from app.kit.redaction import redact

AT_ONCE = timedelta(minutes=3)
RATED_WITHIN = timedelta(minutes=15)
MAX_CLAIM_CANDIDATES = 500


def _gateway_runs(actor: Actor, since: datetime, until: datetime) -> sa.Select[Run]:
    ours = sa.select(Run).filter_by(workspace_id=actor.workspace_id, by_gateway=True)
    return ours.where(Run.created_at.between(since, until))


def gateway_run(
    session: Session,
    actor: Actor,
    question: str,
    asked_at: datetime,
    end_users: Collection[str | None],
) -> Run | None:
    """The run in which that user asked this at that time. Without a user, it must be the only one."""
    near = _gateway_runs(actor, asked_at - AT_ONCE, asked_at + AT_ONCE).filter_by(message_id=None)
    asked = as_trigger(redact(question))
    # An app may wrap the question in a prompt of its own.
    same = (
        session.scalars(near.where(Run.question.contains(asked, autoescape=True))).all()
        if asked
        else []
    )
    if theirs := [run for run in same if run.end_user and run.end_user in end_users]:
        return min(theirs, key=lambda run: abs(run.created_at - asked_at))
    return same[0] if len(same) == 1 and not same[0].end_user else None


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
