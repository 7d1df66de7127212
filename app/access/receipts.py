"""Makes a write that repeats an Idempotency-Key return what the first one made."""

from sqlalchemy.orm import Session

from app.access.actor import Actor
from app.access.models import Receipt
from app.text import digest


def _scoped(actor: Actor, route: str, key: str) -> str:
    return digest(actor.workspace_id, actor.app_id, route, key)


def find(session: Session, actor: Actor, route: str, key: str | None) -> str | None:
    receipt = session.get(Receipt, _scoped(actor, route, key)) if key else None
    return receipt.result_id if receipt else None


def keep(session: Session, actor: Actor, route: str, key: str | None, result_id: str) -> None:
    if key:
        scoped = _scoped(actor, route, key)
        session.merge(Receipt(key=scoped, workspace_id=actor.workspace_id, result_id=result_id))
