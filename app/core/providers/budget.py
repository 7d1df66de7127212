"""What a model is asked for, and how much of the day's tokens each purpose may spend."""

from collections.abc import Iterable
from enum import Enum
from typing import Literal

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.record.usage import LlmCall
from app.core.workspaces.actor import Actor
from app.kit.clock import now
from app.kit.messages import say

Role = Literal["drafter", "evaluator", "reflector", "reader", "selector"]

SPENT = say(
    "Today's token budget is spent. It waits for midnight UTC, or a higher `daily_token_budget`."
)
RECHECK_SECONDS = 300
# Of the day's budget: the most for one end user, and for the reader.
PERSONS_SHARE, READERS_SHARE = 0.1, 0.4
# What can wait stops here, so that the rest is left for mistakes.
SPARE = 0.5


class Purpose(Enum):
    """Its name in /insights, whose model answers, and at which share of the budget it stops."""

    REFLECTION = "reflection", "reflector", 1
    ROUTINE_REFLECTION = "reflection", "reflector", SPARE
    READING = "reading", "reader", 1
    SPARE_READING = "reading", "reader", SPARE
    PAST_READING = "past_reading", "reader", SPARE
    HINTS = "hints", "reflector", SPARE
    COMPARISON = "comparison", "reflector", 1
    IMPORT_COMPARISON = "comparison", "reflector", SPARE
    SELECTION = "selection", "selector", SPARE
    SUGGESTION = "suggestion", "reflector", 1
    TRIAL = "trial", "evaluator", 1
    # These have `daily_refine_budget` to themselves.
    DRAFTING = "refinement", "drafter", 1
    EVALUATION = "refinement", "evaluator", 1

    def __init__(self, account: str, role: Role, share: float) -> None:
        self.account, self.role, self.share = account, role, share


def shortage(
    session: Session, actor: Actor, purpose: Purpose, person: str | None = None
) -> str | None:
    """Why nothing more may be spent on that purpose today, if that is so."""
    refinement = Purpose.EVALUATION.account
    if purpose.account == refinement:
        limit = actor.rules.daily_refine_budget
        if limit is None or _spent(session, actor, [refinement]) < limit:
            return None
        return say(
            "Today's tokens for checking answers are spent. Wait for midnight UTC, or raise "
            "`daily_refine_budget`."
        )
    budget, learning = actor.rules.daily_token_budget, {x.account for x in Purpose} - {refinement}
    if (spent := _spent(session, actor, learning)) >= budget:
        return SPENT
    if spent >= purpose.share * budget:
        return say("What is left of today's token budget is kept for runs that went wrong.")
    if person and _spent(session, actor, learning, person=person) >= PERSONS_SHARE * budget:
        return say("This user's share of today's token budget is spent. It waits for midnight UTC.")
    # First messages and watching leave half of the reader's share to the messages that may correct.
    is_reader, share = purpose.account == Purpose.READING.account, READERS_SHARE * purpose.share
    if is_reader and _spent(session, actor, [purpose.account]) >= share * budget:
        return say("Its share of today's token budget is spent.")
    return None


def _spent(session: Session, actor: Actor, accounts: Iterable[str], **whose: str) -> int:
    spent = sa.select(sa.func.sum(LlmCall.prompt_tokens + LlmCall.completion_tokens)).where(
        LlmCall.workspace_id == actor.workspace_id,
        LlmCall.purpose.in_(accounts),
        LlmCall.created_at >= now().replace(hour=0, minute=0, second=0, microsecond=0),
    )
    return session.scalar(spent.filter_by(**whose)) or 0
