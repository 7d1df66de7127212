"""The recent turns of each conversation, for callers that send only its id."""

from collections.abc import Sequence
from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.runs.models import RememberedTurn, Run
from app.core.traces.trace import Step
from app.core.workspaces.actor import Actor
from app.kit.clock import now
from app.kit.redaction import redact
from app.kit.text import shorten

RECENT_TURNS = 6
MAX_TEXT_CHARS = 2000


def _kept(text: str) -> str:
    # Cut generously first, since redacting megabytes takes seconds.
    return shorten(redact(shorten(text.strip(), 10 * MAX_TEXT_CHARS)), MAX_TEXT_CHARS)


def _newest_first(session: Session, actor: Actor, conversation_id: str) -> list[RememberedTurn]:
    query = sa.select(RememberedTurn).filter_by(
        workspace_id=actor.workspace_id, app=actor.name, conversation_id=conversation_id
    )
    latest = query.order_by(RememberedTurn.created_at.desc()).limit(RECENT_TURNS)
    return list(session.scalars(latest))


def before(
    session: Session, actor: Actor, conversation_id: str, run_id: str | None, question: str
) -> list[Step]:
    """What was said before this question. A turn may ask for lessons more than once."""
    turns = _newest_first(session, actor, conversation_id)
    if turns and _is_same(turns[0], run_id, _kept(question)):
        del turns[0]
    return as_steps(turns[::-1])


def turns_before(session: Session, run: Run) -> list[RememberedTurn]:
    """The turns that led to this run, oldest first."""
    query = sa.select(RememberedTurn).filter_by(
        workspace_id=run.workspace_id, app=run.app, conversation_id=run.conversation_id or ""
    )
    query = query.where(
        RememberedTurn.created_at < run.created_at, RememberedTurn.run_id != run.run_id
    )
    latest = query.order_by(RememberedTurn.created_at.desc()).limit(RECENT_TURNS)
    return list(session.scalars(latest))[::-1]


def as_steps(turns: Sequence[RememberedTurn]) -> list[Step]:
    return [
        step
        for turn in turns
        for step in (Step("user", turn.question), Step("assistant", turn.answer))
        if step.text
    ]


def _is_same(turn: RememberedTurn, run_id: str | None, question: str) -> bool:
    return turn.question == question and (turn.run_id == run_id or not turn.answer)


def remember(
    session: Session,
    actor: Actor,
    conversation_id: str,
    run_id: str,
    question: str,
    answer: str = "",
    asked_at: datetime | None = None,
) -> None:
    """Add the turn, or add the answer to it."""
    question, turns = _kept(question), _newest_first(session, actor, conversation_id)
    # An answer may be reported after the next question has come.
    same = (turn for turn in turns[: None if answer else 1] if _is_same(turn, run_id, question))
    if (turn := next(same, None)) is None:
        turn = RememberedTurn(
            workspace_id=actor.workspace_id,
            app=actor.name,
            conversation_id=conversation_id,
            run_id=run_id,
            question=question,
            answer="",
            created_at=asked_at or now(),
        )
        session.add(turn)
    if answer:
        turn.answer, turn.run_id = _kept(answer), run_id
