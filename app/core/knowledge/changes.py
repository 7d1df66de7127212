"""Every write to an item goes through `apply`. The workspace's lock must be held."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.knowledge import history, replacing
from app.core.knowledge.history import ChangeSet
from app.core.knowledge.models import Event, Item
from app.core.workspaces.actor import Actor
from app.kit.clock import new_id
from app.kit.errors import Conflict
from app.kit.jobs import queue
from app.kit.messages import say

# What an item says, and to whom.
STATEMENT = {*history.WORDING, "parameters", "kind", "domain", *history.REACH}
# What people decide. A colleague's change to one of these stands in another's way.
DECIDED = {*STATEMENT, *history.CONTENT, "guards", "check", "expires_at", "confidence", "status"}


@contextmanager
def apply(
    session: Session,
    actor: Actor,
    action: str,
    reason: str | None = None,
    *,
    run_id: str | None = None,
    id: str | None = None,
) -> Iterator[ChangeSet]:
    """Make what the block does one change. With an `id`, it goes on with that change."""
    change = ChangeSet(session, actor, action, reason, run_id, id or new_id())
    yield change
    _finish(change)


@contextmanager
def routine(
    session: Session,
    actor: Actor,
    item: Item,
    action: str,
    reason: str | None = None,
    *,
    run_id: str | None = None,
) -> Iterator[None]:
    """For feedback, decay and the like: a version of the item, but no change to list or undo."""
    change = ChangeSet(session, actor, action, reason, run_id)
    change.edit(item)
    yield
    _finish(change)


def _finish(change: ChangeSet) -> None:
    stated = [item for item in change.items if _is_stated(item, change.changed(item))]
    for item in stated:
        item.needs_comparing, item.stated_in = True, change.id or item.stated_in
    replacing.settle(change, stated)
    change.write()
    if stated:
        queue.enqueue(change.session, change.actor.workspace_id, "compare")
    if change.id and any(item.needs_hints for item in change.items):
        queue.enqueue(change.session, change.actor.workspace_id, "hints")


def _is_stated(item: Item, before: dict[str, Any] | None) -> bool:
    """Whether it is new, says something else, or is back among items that it has not met."""
    if item.status not in replacing.IN_PLAY:
        return False
    if before is None or before.keys() & {*STATEMENT, "said_at", "believed"}:
        return True
    return before.get("status", item.status) not in replacing.IN_PLAY


def require_unchanged(session: Session, item: Item, seen: int | None) -> None:
    if seen is None:
        return
    since = sa.select(Event).filter_by(item_id=item.id).order_by(Event.version.desc())
    for event in session.scalars(since.where(Event.version > seen, Event.change_id.is_not(None))):
        if (event.before or {}).keys() & {*DECIDED, "in_review"}:
            raise Conflict(
                say(
                    "It has been {action} by {name} since you saw it.",
                    action=say(event.action),
                    name=event.actor,
                ),
                "Nothing was saved. Look at it as it is now, and send your change again.",
                field="version",
            )
