"""Makes a write that repeats an Idempotency-Key return what the first one made."""

from dataclasses import dataclass

from pydantic import BaseModel
from sqlalchemy.orm import Session

from app.core.workspaces.actor import Actor
from app.core.workspaces.models import Receipt
from app.kit.errors import KeyReused
from app.kit.text import digest

# These say how to answer, so a retry may change them.
_NOT_CONTENT = {"wait", "force"}


@dataclass(frozen=True)
class KeyedRequest:
    """A request that came with an Idempotency-Key."""

    workspace_id: int
    # The caller's key, made unique to its app and route.
    key: str
    request_digest: str


def keyed(actor: Actor, route: str, key: str | None, request: BaseModel) -> KeyedRequest | None:
    if not key:
        return None
    # Without the defaults, a field that a later version adds does not change the digest.
    content = request.model_dump(exclude_defaults=True, exclude=_NOT_CONTENT)
    scoped = digest(actor.workspace_id, actor.app_id, route, key)
    return KeyedRequest(actor.workspace_id, scoped, digest(content))


def find(session: Session, request: KeyedRequest | None) -> str | None:
    """The id of what this request made before. Raises if the key was used for another."""
    if request is None or (receipt := session.get(Receipt, request.key)) is None:
        return None
    if receipt.request_digest != request.request_digest:
        raise KeyReused
    return receipt.result_id


def keep(session: Session, request: KeyedRequest | None, result_id: str) -> None:
    if request:
        session.merge(Receipt(**vars(request), result_id=result_id))
