"""The job that has the reader judge a run's message, as a reply to the turn before it."""

from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.adapters.llm.errors import LlmUnavailable
from app.core.providers.llms import Llms
from app.core.runs import record, transcripts
from app.core.runs.models import Run
from app.core.traces.trace import Trace, in_turns
from app.core.workspaces.actor import background_actor
from app.features.feedback import reader, turns
from app.features.feedback.complaints import is_complaint, is_courtesy
from app.features.reflection import intake
from app.kit.database.engine import Database
from app.kit.jobs import queue
from app.kit.jobs.models import Job

# Enough to reach back to the question of the turn before.
CONTEXT_STEPS = 200
PAST_RETRY_SECONDS = 30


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
