"""Joins what Dify reports to a run or a retrieval that came without Dify's ids."""

from collections.abc import Collection
from datetime import datetime, timedelta

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.knowledge.triggers import as_trigger
from app.core.record import addresses, record, retrievals, transcripts
from app.core.record.models import Conversation, Run
from app.core.record.retrievals import Retrieval
from app.core.workspaces.actor import Actor
from app.kit.redaction import redact
from app.kit.text import one_line

AT_ONCE = timedelta(minutes=3)
RATED_WITHIN = timedelta(minutes=15)
MATCHED_CHARS = 100
MAX_CLAIM_CANDIDATES = 500


def _gateway_runs(actor: Actor, since: datetime, until: datetime) -> sa.Select[Run]:
    ours = addresses.in_reach(actor, Run).filter_by(by_gateway=True)
    return ours.where(Run.created_at.between(since, until)).join(Conversation)


def gateway_run(
    session: Session,
    actor: Actor,
    question: str,
    answer: str,
    asked_at: datetime,
    end_users: Collection[str | None],
) -> Run | None:
    """The run in which that user asked this at that time. Without a user, it must be the only one."""
    near = _gateway_runs(actor, asked_at - AT_ONCE, asked_at + AT_ONCE)
    whose = Conversation.end_user.in_(filter(None, end_users)) | Conversation.end_user.is_(None)
    runs = session.scalars(
        near.where(Run.message_id.is_(None), whose).limit(MAX_CLAIM_CANDIDATES)
    ).all()
    told = transcripts.turn_texts(session, [run.id for run in runs])
    asked, answered = (one_line(redact(text))[:MATCHED_CHARS] for text in (question, answer))
    fits = {}
    for run in runs:
        user = run.conversation.end_user
        # An app may wrap the question in a prompt, and one turn may call a model more than once.
        has_question = bool(asked) and asked in one_line(
            told.get((run.id, "user"), run.question or "")
        )
        has_answer = bool(answered) and answered in one_line(told.get((run.id, "assistant"), ""))
        if has_question or (has_answer and user):
            fits[run] = (not user, -has_question - has_answer, abs(run.created_at - asked_at))
    best = min(fits, key=fits.__getitem__, default=None)
    return best if best and (best.conversation.end_user or len(fits) == 1) else None


def last_gateway_run(
    session: Session, actor: Actor, end_user: str | None, at: datetime
) -> Run | None:
    """For a rating whose message Dify hides: the user's last run shortly before it."""
    # Dify gives the time in whole seconds.
    recent = _gateway_runs(actor, at - RATED_WITHIN, at + timedelta(seconds=1))
    theirs = recent.where(Conversation.end_user == end_user).order_by(Run.created_at.desc())
    run = session.scalar(theirs.limit(1)) if end_user else None
    return run if run and run.message_id is None else None


def _nearest_retrieval(
    session: Session, actor: Actor, question: str, at: datetime, *conditions: sa.ColumnElement[bool]
) -> Retrieval | None:
    """One for this question at that time, whose run named no conversation."""
    near = sa.select(Retrieval).join(Run).join(Conversation)
    near = near.where(
        Retrieval.workspace_id == actor.workspace_id,
        Retrieval.created_at.between(at - AT_ONCE, at + AT_ONCE),
        addresses.in_domains(actor, Run),
        Conversation.name.is_(None),
        Run.message_id.is_(None),
        ~Run.by_gateway,
        *conditions,
    )
    candidates = session.scalars(near.limit(MAX_CLAIM_CANDIDATES))
    same = [retrieval for retrieval in candidates if as_trigger(retrieval.query) == question]
    return min(same, key=lambda retrieval: abs(retrieval.created_at - at), default=None)


def unplaced_run(session: Session, actor: Actor, question: str, asked_at: datetime) -> Run | None:
    found = _nearest_retrieval(session, actor, as_trigger(redact(question)), asked_at)
    return found.run if found else None


def claim_retrieval(session: Session, actor: Actor, run: Run, question: str) -> None:
    """Join the run to its retrieval by query and time: Dify's knowledge node can't send a run id."""
    if retrievals.of_run(session, run.id):
        return
    unclaimed = Retrieval.by_knowledge_api & (Run.name == Retrieval.id) & (Run.outcome == "unknown")
    if found := _nearest_retrieval(
        session, actor, question, run.created_at, unclaimed, ~Run.has_trace
    ):
        record.take_retrieval(session, run, found)
