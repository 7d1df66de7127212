"""Hears what the user's next message says of a run."""

from datetime import datetime, timedelta

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.knowledge.triggers import as_trigger
from app.core.record import record, verdicts
from app.core.record.models import Run
from app.core.record.verdicts import Verdict
from app.core.traces.trace import NOT_KEPT
from app.core.workspaces.actor import Actor
from app.features.feedback import joining, service
from app.features.feedback.joining import AT_ONCE
from app.features.feedback.reader import is_complaint, is_courtesy, is_repeat
from app.kit.jobs import queue
from app.kit.messages import say
from app.kit.text import draw
from app.kit.wrappers import own_words

COMPLAINT_WITHIN = timedelta(hours=12)
# A message may be edited, and a front end may ask something of its own in between.
MAX_BRANCHES = 6
ASKED_AGAIN = say("The user asked the same thing again.")
_OTHERS = sa.select(Run).filter_by(conversation_id=sa.bindparam("id"))
_BEFORE = (
    _OTHERS.where(Run.created_at < sa.bindparam("at")).order_by(Run.created_at.desc()).limit(1)
)
_AFTER = (
    _OTHERS.where(Run.created_at > sa.bindparam("at")).order_by(Run.created_at).limit(MAX_BRANCHES)
)


def note(session: Session, actor: Actor, run: Run, question: str, asked_at: datetime) -> None:
    """Take in the run's redacted question. The workspace's lock must be held."""
    question = run.question or as_trigger(own_words(question))
    if not question:
        return
    if not run.has_trace:
        # Feedback may have begun the run, and a trace comes after its question.
        record.backdate(run, asked_at)
        if not run.by_gateway:
            joining.claim_retrieval(session, actor, run, question)
    if actor.rules.keep_text == "all":
        run.question, run.has_text = question, True
    if earlier := beside(session, run, later=False):
        _judge_by_next_message(session, actor, earlier, run, earlier.question, question)
    # Turns may arrive out of order.
    if later := beside(session, run, later=True):
        _judge_by_next_message(session, actor, run, later, question, later.question)


def beside(session: Session, run: Run, *, later: bool) -> Run | None:
    """The turn before this one in its conversation, or the one after it.

    A call's history says which that is. Only without one does the order in time count.
    """
    if not later and run.follows_id:
        return session.get(Run, run.follows_id)
    here = {"id": run.conversation_id, "at": run.created_at}
    if not later:
        is_first = run.created_at <= run.conversation.created_at
        return None if is_first else session.scalar(_BEFORE, here)
    if run.created_at >= run.conversation.updated_at:
        return None
    nearest = session.scalars(_AFTER, here).all()
    following = (other for other in reversed(nearest) if other.follows_id == run.id)
    return next(following, None) or next((x for x in nearest[:1] if not x.follows_id), None)


def _without_template(earlier: str, later: str) -> tuple[str, str]:
    """An app may wrap every message in one prompt, up to a colon. Only what follows is the user's."""
    pairs = enumerate(zip(earlier, later, strict=False))
    shared = next((at for at, (ours, theirs) in pairs if ours != theirs), len(later))
    start = max(earlier.rfind(colon, 0, shared) for colon in ":：") + 1
    return earlier[start:].strip(), later[start:].strip()


def _judge_by_next_message(
    session: Session, actor: Actor, earlier: Run, later: Run, first: str | None, second: str | None
) -> None:
    pause = later.created_at - earlier.created_at
    asked, said = _without_template(first or "", second or "")
    if pause > COMPLAINT_WITHIN:
        return
    if is_complaint(said):
        fail(session, actor, earlier, "complaint")
    # A program may send one notice twice, so the reader says whether a person asked again.
    is_again = pause <= AT_ONCE and is_repeat(asked, said)
    have_read(session, actor, later, said, is_reply=True, always=is_again)


def asks_again(earlier: Run, later: Run) -> bool:
    asked, said = _without_template(earlier.question or "", later.question or "")
    return later.created_at - earlier.created_at <= AT_ONCE and is_repeat(asked, said)


def is_drawn(actor: Actor, run: Run) -> bool:
    return draw("reader", run.conversation_id) < actor.rules.reader_sample_rate


def have_read(
    session: Session, actor: Actor, run: Run, message: str, *, is_reply: bool, always: bool = False
) -> None:
    """Queue the reader for the run's message, unless that plainly says nothing."""
    if (
        (always or is_drawn(actor, run))
        and run.has_text
        and not (run.is_read or message == NOT_KEPT or is_courtesy(message))
    ):
        queue.enqueue(session, run.workspace_id, "read" if is_reply else "read_opening", run.id)


def fail(session: Session, actor: Actor, run: Run, source: verdicts.Source) -> None:
    """The user's next message has corrected the run's answer, or asked the same again."""
    if not verdicts.standing_on(session, run).keys() & {"follow_up", "complaint"}:
        is_weak = source == "follow_up"
        comment = ASKED_AGAIN if is_weak else say("The user complained of the answer.")
        verdict = Verdict(outcome="failure", weak=is_weak, comment=comment)
        service.judge(session, actor, run, source, verdict)
