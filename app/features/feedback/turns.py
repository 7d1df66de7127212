"""Places a run in its conversation, and notices a question that is asked again at once."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.lessons.triggers import as_trigger
from app.core.runs import conversations, retrievals
from app.core.runs.models import Retrieval, Run
from app.core.runs.verdicts import Verdict
from app.core.workspaces.actor import Actor
from app.features.feedback import service
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.redaction import redact
from app.kit.terms import keywords, wording_overlap
from app.kit.text import digest

AT_ONCE = timedelta(minutes=3)
SAME_QUESTION = 0.7
MAX_CLAIM_CANDIDATES = 500


@dataclass(frozen=True)
class Turn:
    run_id: str
    question: str
    asked_at: datetime = field(default_factory=now)
    conversation_id: str | None = None
    message_id: str | None = None
    answer: str = ""
    end_user: str | None = None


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
        _claim_retrieval(session, actor, run)
    if run.conversation_id and run.question:
        _judge_repeats(session, actor, run)
    return run


def note_alone(db: Database, actor: Actor, turn: Turn) -> None:
    with db.write(actor.workspace_id) as session:
        note(session, actor, turn)


def _judge_repeats(session: Session, actor: Actor, run: Run) -> None:
    """Mark a question that was asked again. Turns may arrive out of order, so both neighbours count."""
    near = sa.select(Run).filter_by(
        workspace_id=actor.workspace_id, conversation_id=run.conversation_id
    )
    near = near.where(Run.created_at.between(run.created_at - AT_ONCE, run.created_at + AT_ONCE))
    turns = session.scalars(near.order_by(Run.created_at)).all()
    at = turns.index(run)
    for earlier, later in zip(
        turns[max(at - 1, 0) : at + 1], turns[max(at, 1) : at + 2], strict=False
    ):
        if not earlier.asked_again and is_asked_again(earlier.question or "", later.question or ""):
            verdict = Verdict(
                outcome="failure", weak=True, comment="The user asked the same thing again."
            )
            service.judge(session, actor, earlier, "follow_up", verdict)


def _claim_retrieval(session: Session, actor: Actor, run: Run) -> None:
    """Join the run to its retrieval by query and time: Dify's knowledge node can't send a run id."""
    if retrievals.of_run(session, actor.workspace_id, run.run_id):
        return
    unclaimed = sa.select(Retrieval).where(
        Retrieval.workspace_id == actor.workspace_id,
        Retrieval.created_at.between(run.created_at - AT_ONCE, run.created_at + AT_ONCE),
        Retrieval.run_id == Retrieval.id,
        Retrieval.by_knowledge_api,
    )
    candidates = session.scalars(unclaimed.limit(MAX_CLAIM_CANDIDATES))
    same = [retrieval for retrieval in candidates if as_trigger(retrieval.query) == run.question]
    if same:
        min(
            same, key=lambda retrieval: abs(retrieval.created_at - run.created_at)
        ).run_id = run.run_id
