"""Places a run in its conversation, and hears what the next message says of it."""

import re
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.lessons.triggers import as_trigger
from app.core.runs import conversations
from app.core.runs.models import Run
from app.core.runs.verdicts import Verdict
from app.core.workspaces.actor import Actor
from app.features.feedback import joining, service
from app.features.feedback.complaints import is_complaint
from app.features.feedback.joining import AT_ONCE
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.messages import say
from app.kit.redaction import redact
from app.kit.terms import keywords, wording_overlap
from app.kit.text import digest

COMPLAINT_WITHIN = timedelta(hours=12)
SAME_QUESTION = 0.7


@dataclass(frozen=True)
class Turn:
    run_id: str
    question: str
    asked_at: datetime = field(default_factory=now)
    conversation_id: str | None = None
    message_id: str | None = None
    answer: str = ""
    end_user: str | None = None
    by_gateway: bool = False


def end_user(name: str | None) -> str | None:
    """What is kept of the caller's name for a user, which may be a mail address."""
    return digest("end user", name) if name else None


def is_asked_again(earlier: str, later: str) -> bool:
    """Whether the later question repeats the earlier. "Yes" twice, or another order number, does not."""
    figures = [
        {word for word in text.split() if any(map(str.isdigit, word))} for text in (earlier, later)
    ]
    same = wording_overlap(earlier, later) >= SAME_QUESTION and not (
        figures[0] and figures[0] != figures[1]
    )
    return same and len(keywords(earlier)) >= 2


def note(session: Session, actor: Actor, turn: Turn) -> Run:
    """Record the turn on its run. The workspace's lock must be held."""
    run = service.run_of(session, actor, turn.run_id)
    run.conversation_id = run.conversation_id or turn.conversation_id
    run.message_id = run.message_id or turn.message_id
    run.end_user = run.end_user or turn.end_user
    if turn.by_gateway:
        # Feedback from another key may have come first.
        run.by_gateway, run.app = True, actor.name
    if turn.conversation_id and turn.question and turn.answer:
        conversations.remember(
            session,
            actor,
            turn.conversation_id,
            run.run_id,
            turn.question,
            turn.answer,
            turn.asked_at,
        )
    if run.question is None and turn.question:
        run.question, run.created_at = as_trigger(redact(turn.question)), turn.asked_at
        joining.claim_retrieval(session, actor, run)
    if run.conversation_id and run.question:
        _judge_by_next_message(session, actor, run)
    return run


def note_alone(db: Database, actor: Actor, turn: Turn) -> None:
    with db.write(actor.workspace_id) as session:
        note(session, actor, turn)


def beside(session: Session, run: Run, *, later: bool) -> Run | None:
    """The turn before this one in its conversation, or the one after it."""
    if not run.conversation_id:
        return None
    others = sa.select(Run).filter_by(
        workspace_id=run.workspace_id, app=run.app, conversation_id=run.conversation_id
    )
    side = Run.created_at > run.created_at if later else Run.created_at < run.created_at
    nearest_first = Run.created_at if later else Run.created_at.desc()
    return session.scalar(others.where(side).order_by(nearest_first).limit(1))


def _without_template(earlier: str, later: str) -> tuple[str, str]:
    """An app may wrap every message in one prompt, up to a colon. Only what follows is the user's."""
    colons = (found.end() for found in re.finditer("[:：]", earlier))
    start = max((end for end in colons if later.startswith(earlier[:end])), default=0)
    return earlier[start:].strip(), later[start:].strip()


def _judge_by_next_message(session: Session, actor: Actor, run: Run) -> None:
    """Turns may arrive out of order, so this run is also judged by the one after it."""
    pairs = [(beside(session, run, later=False), run), (run, beside(session, run, later=True))]
    for earlier, later in pairs:
        if not (earlier and later) or earlier.verdicts.keys() & {"follow_up", "complaint"}:
            continue
        pause = later.created_at - earlier.created_at
        asked, said = _without_template(earlier.question or "", later.question or "")
        if pause <= COMPLAINT_WITHIN and is_complaint(said):
            verdict = Verdict(outcome="failure", comment=say("The user complained of the answer."))
            service.judge(session, actor, earlier, "complaint", verdict)
        elif pause <= AT_ONCE and is_asked_again(asked, said):
            verdict = Verdict(
                outcome="failure", weak=True, comment=say("The user asked the same thing again.")
            )
            service.judge(session, actor, earlier, "follow_up", verdict)
