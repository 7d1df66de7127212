"""Learns from imported conversations: one message a turn, behind live work and within spare budget."""

import json
import math
from dataclasses import replace

import sqlalchemy as sa
from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from app.adapters.llm.errors import (
    NOT_CONFIGURED,
    LlmError,
    LlmUnavailable,
)
from app.core.knowledge.models import Item
from app.core.providers import budget
from app.core.providers.budget import Purpose
from app.core.providers.llms import Llms
from app.core.record.models import UNREAD, Run
from app.core.workspaces.actor import Actor, background_actor
from app.features.feedback import reader
from app.features.feedback.reader import Reading, is_complaint, is_courtesy
from app.features.learning import listening
from app.features.learning.models import Reflection
from app.kit.database import properties
from app.kit.database.engine import Database
from app.kit.errors import Unavailable
from app.kit.jobs import queue
from app.kit.jobs.models import Job
from app.kit.messages import Said, from_data, sentences, to_data

PAST_RETRY_SECONDS = 30
KIND = "learn_past"
READING_TOKENS = 500
# For the estimate: one message in so many is a correction, and reflecting on it takes so many tokens.
CORRECTED_ONE_IN, REFLECTION_TOKENS = 10, 4000
BEHIND_SECONDS = 0.2
_LIVE_WORK = ("read", "reconsider", "reflect")


class Findings(BaseModel):
    """In the imported conversations that the store still has."""

    read: int = Field(description="The users' messages that have been read.")
    mistakes: int = Field(description="The answers among those that were corrected or disliked.")
    unanswered: int = Field(description="The questions that got no help.")
    waiting: int = Field(description="The items that they taught, and that wait for review.")
    reflecting: bool = Field(description="Whether more items may yet come of what was read.")


class PastLearning(BaseModel):
    running: bool
    stopped_by: Said | None = Field(
        None, description="Why the last reading failed. Its message stays unread."
    )
    to_read: int = Field(description="The users' messages that are still unread.")
    estimated_tokens: int = Field(
        description="If one in ten is a correction. Each dislike counts as one too."
    )
    estimated_days: int | None = Field(
        description="It spends only while half of a day's budget is left."
    )
    found: Findings


def _unread(workspace_id: int) -> sa.Select[Run]:
    return sa.select(Run).filter_by(workspace_id=workspace_id, has_text=True).where(UNREAD)


def _fault_of(workspace_id: int) -> str:
    return f"past_reading_fault:{workspace_id}"


def _jobs(actor: Actor) -> sa.ColumnElement[bool]:
    return (Job.workspace_id == actor.workspace_id) & (Job.kind == KIND)


def _found(session: Session, workspace_id: int) -> Findings:
    ours = (Run.workspace_id == workspace_id) & Run.imported
    count, failed = sa.func.count(), Run.outcome == "failure"
    counts = sa.select(count, count.filter(failed), count.filter(Run.unanswered))
    counts = counts.where(ours, Run.is_read)
    read, mistakes, unanswered = session.execute(counts).one()
    waiting = sa.select(sa.func.count(Item.id)).filter_by(workspace_id=workspace_id, in_review=True)
    begun = sa.select(Reflection.id).join(Reflection.run).where(ours)
    begun = begun.where(Reflection.status.in_(("queued", "running")))
    queued = sa.select(Job.id).filter_by(workspace_id=workspace_id, kind="reconsider")
    queued = queued.join(Run, Run.id == Job.subject).where(ours)
    return Findings(
        read=read,
        mistakes=mistakes,
        unanswered=unanswered,
        waiting=session.scalar(waiting.join(Run, Run.id == Item.run_id).where(ours)) or 0,
        # In this order, since the one becomes the other.
        reflecting=any(session.scalar(x.limit(1)) for x in (queued, begun)),
    )


def _described(session: Session, actor: Actor) -> PastLearning:
    counts = sa.func.count(Run.id), sa.func.count(Run.id).filter(Run.disliked)
    count, disliked = session.execute(_unread(actor.workspace_id).with_only_columns(*counts)).one()
    tokens = count * (READING_TOKENS + REFLECTION_TOKENS // CORRECTED_ONE_IN)
    tokens += disliked * REFLECTION_TOKENS
    fault = properties.get(session, _fault_of(actor.workspace_id))
    a_day = actor.rules.daily_token_budget // 2
    return PastLearning(
        running=session.scalar(sa.select(Job.id).where(_jobs(actor)).limit(1)) is not None,
        stopped_by=from_data(json.loads(fault)) if count and fault else None,
        to_read=count,
        estimated_tokens=tokens,
        estimated_days=math.ceil(tokens / a_day) if a_day else None,
        found=_found(session, actor.workspace_id),
    )


def state(db: Database, actor: Actor) -> PastLearning:
    with db.read() as session:
        return _described(session, actor)


def count_unread(db: Database, actor: Actor) -> int:
    unread = _unread(actor.workspace_id).with_only_columns(sa.func.count(Run.id))
    with db.read() as session:
        return session.scalar(unread) or 0


def start(db: Database, llms: Llms, actor: Actor) -> PastLearning:
    """It covers what has been imported so far, whose cost was told."""
    if not llms:
        raise Unavailable(*NOT_CONFIGURED.parameters["parts"])
    with db.write(actor.workspace_id) as session:
        session.execute(sa.delete(Job).where(_jobs(actor)))
        properties.put(session, _fault_of(actor.workspace_id), "")
        if last := session.scalar(
            _unread(actor.workspace_id).with_only_columns(sa.func.max(Run.id))
        ):
            queue.enqueue(session, actor.workspace_id, KIND, last)
        return _described(session, actor)


def stop(db: Database, actor: Actor) -> PastLearning:
    with db.write(actor.workspace_id) as session:
        session.execute(sa.delete(Job).where(_jobs(actor)))
        return _described(session, actor)


def learn(db: Database, llms: Llms, job: Job) -> None:
    with db.read() as session:
        actor = background_actor(session, job.workspace_id, "import")
        if budget.shortage(session, actor, Purpose.PAST_READING):
            raise queue.Postpone(budget.RECHECK_SECONDS)
        if any(queue.is_due(session, job.workspace_id, kind) for kind in _LIVE_WORK):
            raise queue.Postpone(BEHIND_SECONDS)
        covered = _unread(job.workspace_id).where(Run.id <= job.subject)
        run = session.scalar(covered.order_by(Run.id.desc()).limit(1))
        turn = listening.turn_of(session, run) if run else None
    if run is None:
        return
    try:
        reading = _read_past(llms, actor, run, turn)
    except LlmError as error:
        with db.write(job.workspace_id) as session:
            cause = json.dumps(to_data(sentences(str(error))))
            properties.put(session, _fault_of(job.workspace_id), cause)
            if not isinstance(error, LlmUnavailable):
                # This one is left for the next start, so that it can't hold up the rest.
                queue.finish(session, job)
                older = _unread(job.workspace_id).where(Run.id < run.id)
                if last := session.scalar(older.with_only_columns(sa.func.max(Run.id))):
                    queue.enqueue(session, job.workspace_id, KIND, last)
                return
        raise queue.Postpone(error.retry_after or PAST_RETRY_SECONDS) from None
    with db.write(job.workspace_id) as session:
        if stored := session.get(Run, run.id):
            if turn:
                listening.act_on(
                    session,
                    replace(actor, name=run.app),
                    stored,
                    turn._replace(is_asked_again=False),
                    reading,
                )
            stored.is_read = True
            if stored.disliked:
                queue.enqueue(session, job.workspace_id, "reconsider", stored.id)
    raise queue.NextTurn


def _read_past(llms: Llms, actor: Actor, run: Run, turn: listening.Turn | None) -> Reading | None:
    """Nothing has heard an imported run's plain complaint yet, and that needs no model."""
    if turn is None or is_courtesy(turn.exchange.message):
        return None
    if turn.exchange.answer and is_complaint(turn.exchange.message):
        return Reading(corrects=True)
    return reader.read(llms, actor, run, turn.exchange)
