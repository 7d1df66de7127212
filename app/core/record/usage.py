"""What each LLM call cost."""

from collections.abc import Iterable

import sqlalchemy as sa
from prometheus_client import Counter
from pydantic import BaseModel
from sqlalchemy.orm import Mapped, Session

from app.adapters.llm.protocols import Reply
from app.core.workspaces.actor import Actor
from app.kit.database.columns import Base, Created, Id, WorkspaceId
from app.kit.database.engine import Database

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
    db: Database, actor: Actor, purpose: str, subject: str, person: str | None, reply: Reply
) -> None:
    _TOKENS.labels(purpose).inc(reply.prompt_tokens + reply.completion_tokens)
    with db.write(None) as session:
        session.add(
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
        )


def usage_of(session: Session, subject: str) -> Usage:
    return total(session.scalars(sa.select(LlmCall).where(LlmCall.subject == subject)))
