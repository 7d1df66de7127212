"""Hears what the user's next message says of a run."""

import re
from datetime import datetime, timedelta

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.lessons.triggers import as_trigger
from app.core.runs import record, verdicts
from app.core.runs.models import Run
from app.core.runs.verdicts import Verdict
from app.core.workspaces.actor import Actor
from app.features.feedback import joining, service
from app.features.feedback.complaints import is_complaint
from app.features.feedback.joining import AT_ONCE
from app.kit.messages import say
from app.kit.terms import keywords, wording_overlap

COMPLAINT_WITHIN = timedelta(hours=12)
SAME_QUESTION = 0.7


def is_asked_again(earlier: str, later: str) -> bool:
    """Whether the later question repeats the earlier. "Yes" twice, or another order number, does not."""
    figures = [
        {word for word in text.split() if any(map(str.isdigit, word))} for text in (earlier, later)
    ]
    same = wording_overlap(earlier, later) >= SAME_QUESTION and not (
        figures[0] and figures[0] != figures[1]
    )
    return same and len(keywords(earlier)) >= 2


def note(session: Session, actor: Actor, run: Run, question: str, asked_at: datetime) -> None:
    """Take in the run's redacted question. The workspace's lock must be held."""
    question = run.question or as_trigger(question)
    if not question:
        return
    if not run.has_trace:
        # Feedback may have begun the run, and a trace comes after its question.
        record.backdate(run, asked_at)
        joining.claim_retrieval(session, actor, run, question)
    if actor.rules.keep_text == "all":
        run.question, run.has_text = question, True
    if earlier := beside(session, run, later=False):
        _judge_by_next_message(session, actor, earlier, run, earlier.question, question)
    # Turns may arrive out of order.
    if later := beside(session, run, later=True):
        _judge_by_next_message(session, actor, run, later, question, later.question)


def beside(session: Session, run: Run, *, later: bool) -> Run | None:
    """The turn before this one in its conversation, or the one after it."""
    others = sa.select(Run).filter_by(conversation_id=run.conversation_id)
    side = Run.created_at > run.created_at if later else Run.created_at < run.created_at
    nearest_first = Run.created_at if later else Run.created_at.desc()
    return session.scalar(others.where(side).order_by(nearest_first).limit(1))


def _without_template(earlier: str, later: str) -> tuple[str, str]:
    """An app may wrap every message in one prompt, up to a colon. Only what follows is the user's."""
    colons = (found.end() for found in re.finditer("[:：]", earlier))
    start = max((end for end in colons if later.startswith(earlier[:end])), default=0)
    return earlier[start:].strip(), later[start:].strip()


def _judge_by_next_message(
    session: Session, actor: Actor, earlier: Run, later: Run, first: str | None, second: str | None
) -> None:
    pause = later.created_at - earlier.created_at
    asked, said = _without_template(first or "", second or "")
    source: verdicts.Source
    if pause <= COMPLAINT_WITHIN and is_complaint(said):
        source, comment = "complaint", say("The user complained of the answer.")
    elif pause <= AT_ONCE and is_asked_again(asked, said):
        source, comment = "follow_up", say("The user asked the same thing again.")
    else:
        return
    if not verdicts.standing_on(session, earlier).keys() & {"follow_up", "complaint"}:
        verdict = Verdict(outcome="failure", weak=source == "follow_up", comment=comment)
        service.judge(session, actor, earlier, source, verdict)
