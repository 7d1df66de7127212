"""Has the reader judge each message: as it comes or, behind live work, in imported conversations."""

import math
from typing import NamedTuple

import sqlalchemy as sa
from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from app.adapters.llm.errors import NOT_CONFIGURED, LlmUnavailable
from app.core.providers import budget
from app.core.providers.budget import Purpose
from app.core.providers.llms import Llms
from app.core.record import record, transcripts
from app.core.record.models import UNREAD, Run
from app.core.traces.trace import Trace, in_turns
from app.core.workspaces.actor import Actor, background_actor
from app.features.feedback import reader, turns
from app.features.feedback.reader import is_complaint, is_courtesy
from app.features.learning import intake
from app.kit.database.engine import Database
from app.kit.errors import Unavailable
from app.kit.jobs import queue
from app.kit.jobs.models import Job

# Enough to reach back to the question of the turn before.
CONTEXT_STEPS = 200
PAST_RETRY_SECONDS = 30
KIND = "learn_past"
READING_TOKENS = 350
# For the estimate: one reply in so many is a correction, and reflecting on it takes so many tokens.
CORRECTED_ONE_IN, REFLECTION_TOKENS = 10, 4000
BEHIND_SECONDS = 0.2
_LIVE_WORK = ("read", "reconsider", "reflect")


class _Exchange(NamedTuple):
    question: str
    answer: str
    message: str
    # None where the turn before is no run of ours, and only the call's history has it.
    earlier_id: str | None


def _exchange(session: Session, run: Run) -> _Exchange | None:
    earlier = turns.beside(session, run, later=False)
    message = transcripts.question_of(session, run)
    if earlier and (answer := transcripts.answer_of(session, earlier)):
        return _Exchange(transcripts.question_of(session, earlier), answer, message, earlier.id)
    call = transcripts.answering_call(session, record.calls_of(session, run))
    trace = transcripts.trace_of(session, call, CONTEXT_STEPS) if call else None
    if len(told := in_turns(trace.steps) if trace else []) < 2:
        return None
    before = Trace(told[-2])
    return _Exchange(before.question, before.answer, message, None) if before.answer else None


def listen(db: Database, llms: Llms, job: Job) -> None:
    with db.read() as session:
        run = session.get(Run, job.subject)
        if not (llms and run) or run.is_read:
            return
        exchange, actor = (
            _exchange(session, run),
            background_actor(session, job.workspace_id, run.app),
        )
    corrects = exchange and reader.corrects(llms, actor, run, *exchange[:3])
    with db.write(job.workspace_id) as session:
        # Either run may have been erased while the model was reading.
        run = session.get(Run, job.subject)
        if run and not exchange and _exchange(session, run):
            # The answer has come meanwhile, and could not queue a job that was under way.
            raise queue.Postpone(0.01)
        queue.finish(session, job)
        if not (run and exchange):
            return
        run.is_read = True
        if corrects and not exchange.earlier_id:
            intake.reflect_on_correction(session, run)
        elif corrects and (earlier := session.get(Run, exchange.earlier_id)):
            turns.fail(session, actor, earlier, "complaint")


def listen_to_past(db: Database, llms: Llms, run: Run) -> None:
    """The same for an imported run, whose plain complaint nothing has heard yet."""
    with db.read() as session:
        exchange, actor = (
            _exchange(session, run),
            background_actor(session, run.workspace_id, run.app),
        )
    corrects = None
    if exchange and exchange.earlier_id and not is_courtesy(exchange.message):
        try:
            corrects = is_complaint(exchange.message) or reader.corrects(
                llms, actor, run, *exchange[:3]
            )
        except LlmUnavailable as error:
            raise queue.Postpone(error.retry_after or PAST_RETRY_SECONDS) from None
    with db.write(run.workspace_id) as session:
        session.execute(sa.update(Run).filter_by(id=run.id).values(is_read=True))
        if exchange and corrects and (earlier := session.get(Run, exchange.earlier_id)):
            turns.fail(session, actor, earlier, "complaint")


class PastLearning(BaseModel):
    running: bool
    to_read: int = Field(
        description="The users' messages that reply to an answer, and are still unread."
    )
    estimated_tokens: int = Field(description="If one in ten is a correction.")
    estimated_days: int | None = Field(
        description="It spends only while half of a day's budget is left."
    )


def _unread(workspace_id: int) -> sa.Select[Run]:
    return sa.select(Run).filter_by(workspace_id=workspace_id, has_text=True).where(UNREAD)


def _jobs(actor: Actor) -> sa.ColumnElement[bool]:
    return (Job.workspace_id == actor.workspace_id) & (Job.kind == KIND)


def _described(session: Session, actor: Actor) -> PastLearning:
    count = (
        session.scalar(_unread(actor.workspace_id).with_only_columns(sa.func.count(Run.id))) or 0
    )
    tokens = count * (READING_TOKENS + REFLECTION_TOKENS // CORRECTED_ONE_IN)
    a_day = actor.rules.daily_token_budget // 2
    return PastLearning(
        running=session.scalar(sa.select(Job.id).where(_jobs(actor)).limit(1)) is not None,
        to_read=count,
        estimated_tokens=tokens,
        estimated_days=math.ceil(tokens / a_day) if a_day else None,
    )


def state(db: Database, actor: Actor) -> PastLearning:
    with db.read() as session:
        return _described(session, actor)


def start(db: Database, llms: Llms, actor: Actor) -> PastLearning:
    """It covers what has been imported so far, whose cost was told."""
    if not llms:
        raise Unavailable(*NOT_CONFIGURED.parameters["parts"])
    with db.write(actor.workspace_id) as session:
        session.execute(sa.delete(Job).where(_jobs(actor)))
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
    if run:
        listen_to_past(db, llms, run)
        raise queue.NextTurn
