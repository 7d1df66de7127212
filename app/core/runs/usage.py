"""What each LLM call cost."""

from collections.abc import Iterable

import sqlalchemy as sa
from prometheus_client import Counter
from pydantic import BaseModel
from sqlalchemy.orm import Mapped, Session

from app.adapters.llm.client import Reply
from app.core.workspaces.actor import Actor
from app.kit.clock import now
from app.kit.database.columns import Base, Created, Id, WorkspaceId
from app.kit.database.engine import Database
from app.kit.messages import say

BUDGET_SPENT = say(
    "Today's token budget is spent. It waits for midnight UTC, or a higher `daily_token_budget`."
)
REFINE_BUDGET_SPENT = say(
    "Today's tokens for checking answers are spent. Wait for midnight UTC, or raise "
    "`daily_refine_budget`."
)
LEARNING = ("reflection", "hints", "selection", "trial", "reading", "past_reading", "comparison")
# Of the day's budget: the most for one end user, and for the reader.
PERSONS_SHARE, READERS_SHARE = 0.1, 0.4
BUDGET_RECHECK_SECONDS = 300
_TOKENS = Counter("hindsight_llm_tokens", "Tokens spent.", ["purpose"])


class LlmCall(Base):
    __tablename__ = "llm_calls"
    __table_args__ = (sa.Index(None, "workspace_id", "created_at"), sa.Index(None, "subject"))

    id: Mapped[Id]
    workspace_id: Mapped[WorkspaceId]
    app: Mapped[str]
    purpose: Mapped[str]
    # The reflection, refinement or lesson that the call served.
    subject: Mapped[str]
    # Whose share of the budget it was paid from.
    person: Mapped[str | None]
    model: Mapped[str]
    prompt_tokens: Mapped[int]
    completion_tokens: Mapped[int]
    seconds: Mapped[float]
    created_at: Mapped[Created]


class Usage(BaseModel):
    calls: int
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


def total(calls: Iterable[Reply | LlmCall]) -> Usage:
    calls = list(calls)
    prompt = sum(call.prompt_tokens for call in calls)
    completion = sum(call.completion_tokens for call in calls)
    return Usage(
        calls=len(calls),
        prompt_tokens=prompt,
        completion_tokens=completion,
        total_tokens=prompt + completion,
    )


def meter(
    db: Database,
    actor: Actor,
    purpose: str,
    subject: str,
    *replies: Reply,
    person: str | None = None,
) -> None:
    _TOKENS.labels(purpose).inc(total(replies).total_tokens)
    with db.write(None) as session:
        session.add_all(
            LlmCall(
                workspace_id=actor.workspace_id,
                app=actor.name,
                purpose=purpose,
                subject=subject,
                person=person,
                model=reply.model,
                prompt_tokens=reply.prompt_tokens,
                completion_tokens=reply.completion_tokens,
                seconds=reply.seconds,
            )
            for reply in replies
        )


def usage_of(session: Session, subject: str) -> Usage:
    return total(session.scalars(sa.select(LlmCall).where(LlmCall.subject == subject)))


def _spent_today(
    session: Session, actor: Actor, purposes: Iterable[str] = LEARNING, **whose: str
) -> int:
    spent = sa.select(sa.func.sum(LlmCall.prompt_tokens + LlmCall.completion_tokens)).where(
        LlmCall.workspace_id == actor.workspace_id,
        LlmCall.purpose.in_(purposes),
        LlmCall.created_at >= now().replace(hour=0, minute=0, second=0, microsecond=0),
    )
    return session.scalar(spent.filter_by(**whose)) or 0


def is_budget_spent(session: Session, actor: Actor) -> bool:
    """Whether the workspace's tokens for learning have been used up since midnight UTC."""
    return _spent_today(session, actor) >= actor.rules.daily_token_budget


def is_spare_budget_spent(session: Session, actor: Actor) -> bool:
    """Hints, the selector and runs that did not fail stop at half the budget, so that the rest is left for mistakes."""
    return 2 * _spent_today(session, actor) >= actor.rules.daily_token_budget


def is_share_spent(session: Session, actor: Actor, person: str | None) -> bool:
    share = PERSONS_SHARE * actor.rules.daily_token_budget
    return person is not None and _spent_today(session, actor, person=person) >= share


def is_reading_budget_spent(session: Session, actor: Actor, person: str | None) -> bool:
    share = READERS_SHARE * actor.rules.daily_token_budget
    return (
        _spent_today(session, actor, ["reading"]) >= share
        or is_budget_spent(session, actor)
        or is_share_spent(session, actor, person)
    )


def is_refine_budget_spent(session: Session, actor: Actor) -> bool:
    budget = actor.rules.daily_refine_budget
    return budget is not None and _spent_today(session, actor, ["refinement"]) >= budget
