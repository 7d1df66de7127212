"""Has the reader judge each run's message, and acts on what it finds."""

from dataclasses import replace
from typing import NamedTuple

from sqlalchemy.orm import Session

from app.adapters.llm.errors import BudgetSpent, LlmRefused, LlmTimeout, UnreadableReply
from app.core.providers.llms import Llms
from app.core.record import record, transcripts
from app.core.record.models import Run
from app.core.traces.trace import Trace, in_turns
from app.core.workspaces.actor import Actor, background_actor
from app.features.feedback import reader, turns
from app.features.feedback.reader import Exchange, Reading
from app.features.learning import reactions
from app.kit.database.engine import Database
from app.kit.jobs import queue
from app.kit.jobs.models import Job

# Enough to reach back to the question of the turn before.
CONTEXT_STEPS = 200
BEHIND_SECONDS = 0.2
MAX_RESULTS = 2
RETRIES = 2


class Turn(NamedTuple):
    exchange: Exchange
    # The run that gave the answer. None where there is none, or only the call's history has it.
    earlier_id: str | None
    is_asked_again: bool


def turn_of(session: Session, run: Run) -> Turn | None:
    """None while its answer is awaited, which has it read in its turn."""
    calls = record.calls_of(session, run)
    if (calls and calls[-1].is_open) or not (message := transcripts.question_of(session, run)):
        return None
    earlier = turns.beside(session, run, later=False)
    if (
        earlier
        and not run.imported
        and run.created_at - earlier.created_at > turns.COMPLAINT_WITHIN
    ):
        earlier = None
    call = transcripts.answering_call(session, calls)
    trace = (call and transcripts.trace_of(session, call, CONTEXT_STEPS)) or Trace()
    *before, own = in_turns(trace.steps) or [[]]
    results = [step for step in own if step.tool]
    # The last one, and those that were refused or failed.
    results = [step for step in results if step.error or step is results[-1]][-MAX_RESULTS:]
    exchange = Exchange(
        message, reply=transcripts.answer_of(session, run), tool_results=[x.text for x in results]
    )
    is_again = bool(earlier and turns.asks_again(earlier, run))
    if earlier and (answer := transcripts.answer_of(session, earlier)):
        question = transcripts.question_of(session, earlier)
        return Turn(replace(exchange, question=question, answer=answer), earlier.id, is_again)
    past = Trace(before[-1] if before else [])
    last_call = next((f"{x.tool}({x.arguments})" for x in reversed(past.steps) if x.tool), "")
    return Turn(
        replace(exchange, question=past.question, answer=past.answer or last_call), None, is_again
    )


def listen(db: Database, llms: Llms, job: Job) -> None:
    with db.read() as session:
        run = session.get(Run, job.subject)
        if run is None or run.is_read:
            return
        if job.kind == "read_opening" and llms and queue.is_due(session, job.workspace_id, "read"):
            raise queue.Postpone(BEHIND_SECONDS)
        actor = background_actor(session, job.workspace_id, run.app)
        is_wanted = bool(llms) and turns.is_drawn(actor, run)
        turn = turn_of(session, run) if is_wanted or job.kind == "read" else None
    reading = _read(llms, actor, run, turn.exchange, job) if turn and is_wanted else None
    with db.write(job.workspace_id) as session:
        # Either run may have been erased while the model was reading.
        run = session.get(Run, job.subject)
        if run and is_wanted and not turn and turn_of(session, run):
            # The answer has come meanwhile, and could not queue a job that was under way.
            raise queue.Postpone(0.01)
        queue.finish(session, job)
        if run and turn and not run.is_read:
            act_on(session, actor, run, turn, reading)


def _read(llms: Llms, actor: Actor, run: Run, exchange: Exchange, job: Job) -> Reading | None:
    """None if it stays unread. Traffic past the budget must not spend the next day's."""
    try:
        return reader.read(llms, actor, run, exchange)
    except BudgetSpent:
        return None
    except (UnreadableReply, LlmRefused, LlmTimeout):
        if job.postponed < RETRIES:
            raise queue.Postpone() from None
        return None


def act_on(session: Session, actor: Actor, run: Run, turn: Turn, reading: Reading | None) -> None:
    run.is_read = reading is not None
    if reading and reading.by_person is False and not reading.teaches:
        return
    if turn.is_asked_again and (before := turns.beside(session, run, later=False)):
        turns.fail(session, actor, before, "follow_up")
    if reading is None:
        return
    earlier = session.get(Run, turn.earlier_id) if turn.earlier_id else None
    if unanswered := {"question": earlier, "next_message": run}.get(str(reading.unanswered)):
        unanswered.unanswered = True
    if reading.by_person is False and not turn.exchange.tool_results:
        return
    corrects = reading.corrects and turn.exchange.answer and not reading.takes_back
    if corrects and earlier:
        turns.fail(session, actor, earlier, "complaint")
    elif corrects and not (turn.earlier_id or reading.teaches):
        reactions.reflect_on_correction(session, run)
    elif reading.teaches or reading.takes_back or (reading.corrects and turn.exchange.tool_results):
        reactions.reflect_on_what_was_told(session, run)
