"""Finds the run for an app's further calls about one message: a classifier's, say, or a formatter's.

Such a call does not show the run's reply as its history. It repeats the question, or it has
another prompt than the run's calls and quotes the question or a reply.
"""

import re
from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy.orm import Session

from app.core.record import addresses, record, transcripts
from app.core.record.models import Conversation, Run
from app.core.traces.trace import Step, hidden, in_turns
from app.entry.gateway.auth import Caller
from app.entry.gateway.dialogue import Dialogue, letters
from app.kit.clock import now

WITHIN = timedelta(minutes=2)
MAX_CALLS = 6
OPENING_CHARS = 100
# Anything shorter may stand in another message by chance.
TELLING_BYTES = 10


def _latest_run(session: Session, caller: Caller) -> Run | None:
    theirs = addresses.in_reach(caller.actor, Run).join(Conversation)
    theirs = theirs.where(
        Conversation.workspace_id == caller.actor.workspace_id,
        Conversation.name == caller.conversation_id,
        Conversation.end_user == addresses.end_user(caller.user),
        Conversation.updated_at > now() - timedelta(hours=1),
        Run.app == caller.actor.name,
        Run.by_gateway,
    )
    run = session.scalar(theirs.order_by(Run.created_at.desc()).limit(1))
    return run if run and run.updated_at > now() - WITHIN else None


def _opening(steps: Sequence[Step]) -> str:
    """How a prompt begins tells its job. Digits are left out, since it may begin with the time."""
    return re.sub(r"[\W\d_]", "", hidden(steps[0].text[:2000]))[:OPENING_CHARS] if steps else ""


def _quotes(text: str, quoted: str) -> bool:
    return len(quoted.encode()) >= TELLING_BYTES and quoted[:OPENING_CHARS] in text


def run_under_way(
    session: Session, caller: Caller, dialogue: Dialogue, shown_run: str | None
) -> Run | None:
    """`shown_run` is the name of the run whose reply the call's history ends in."""
    if (run := _latest_run(session, caller)) is None or run.name == shown_run:
        return None
    calls = record.calls_of(session, run)[-MAX_CALLS:]
    traces = [x for call in calls if (x := transcripts.trace_of(session, call, context=0))]
    questions = {letters(x.question) for x in traces}
    *before, asked = (letters(hidden(turn.question)) for turn in dialogue.turns[-2:])
    if not shown_run and questions & set(before):
        return None  # It does follow the run, though its app has reworded the reply.
    own = [step for step in dialogue.steps if step.role == "system"] or in_turns(dialogue.steps)[-1]
    opening, openings = _opening(own), [_opening(x.steps) for x in traces]
    is_other_job = not any(x.startswith(opening) or opening.startswith(x) for x in openings)
    if asked and asked in questions:
        # Without a conversation's id, the same prompt and question may open a new one.
        return run if is_other_job or caller.conversation_id else None
    said = [*questions, *(letters(x.answer) for x in traces)]
    whole = "".join(filter(str.isalnum, hidden(dialogue.turns[-1].question)))
    is_quoting = any(_quotes(whole, x) for x in said) or any(_quotes(x, asked) for x in questions)
    return run if is_other_job and is_quoting else None
