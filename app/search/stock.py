"""A workspace's facts and pinned lessons, kept in memory since every prompt may hold them."""

import threading
from dataclasses import dataclass

import sqlalchemy as sa
from cachetools import LRUCache

from app.core.knowledge.models import Item
from app.core.knowledge.prompt import cost_in_tokens
from app.core.workspaces.actor import Actor
from app.kit.database.engine import Database
from app.search.guard_stock import GuardStock

# More than this never fit a budget, and are found through the index.
MAX_FACTS = 3000
MAX_WORKSPACES = 200


@dataclass(frozen=True)
class Stock:
    """As of one revision. It has nothing that is for one user."""

    revision: int
    facts: list[Item]
    costs: dict[str, int]
    has_examples: bool
    has_personal: bool


def _active(actor: Actor) -> sa.Select[Item]:
    return sa.select(Item).filter_by(workspace_id=actor.workspace_id, status="active")


class Stocks:
    """Every change to an item raises its workspace's revision, so a stock is never stale."""

    def __init__(self, db: Database) -> None:
        self._db, self._lock = db, threading.Lock()
        self._kept: LRUCache[int, Stock] = LRUCache(MAX_WORKSPACES)
        self._guards: LRUCache[int, GuardStock] = LRUCache(MAX_WORKSPACES)

    def shared(self, actor: Actor) -> Stock:
        with self._lock:
            stock = self._kept.get(actor.workspace_id)
        if stock is None or stock.revision != actor.revision:
            stock = self._read(actor)
            with self._lock:
                self._kept[actor.workspace_id] = stock
        return stock

    def guards(self, actor: Actor) -> GuardStock:
        with self._lock:
            return self._guards.setdefault(actor.workspace_id, GuardStock(self._db))

    def _read(self, actor: Actor) -> Stock:
        shared = _active(actor).filter_by(for_user=None)
        newest = shared.filter_by(kind="fact").order_by(Item.id.desc()).limit(MAX_FACTS)
        examples = _active(actor).filter_by(kind="example")
        personal = _active(actor).where(Item.for_user.is_not(None))
        with self._db.read() as session:
            others = (shared.filter_by(**{name: True}) for name in ("pinned", "replaces_fact"))
            facts = list({x: None for query in (*others, newest) for x in session.scalars(query)})
            has = session.execute(sa.select(examples.exists(), personal.exists())).one()
        return Stock(actor.revision, facts, {x.id: cost_in_tokens(x) for x in facts}, *has)

    def personal(self, actor: Actor, user: str) -> list[Item]:
        """One user's facts and lessons, newest first. Users are many, so none are cached."""
        theirs = _active(actor).filter_by(for_user=user, only_for=actor.name)
        theirs = theirs.where(Item.kind.in_(("fact", "lesson")) | Item.pinned | Item.replaces_fact)
        theirs = theirs.order_by(Item.said_at.desc(), Item.id.desc())
        with self._db.read() as session:
            return list(session.scalars(theirs.limit(MAX_FACTS)))
