"""A workspace's facts and pinned lessons, kept in memory since every prompt may hold them."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass

import sqlalchemy as sa
from cachetools import LRUCache

from app.core.knowledge import audience, links
from app.core.knowledge.audience import Audience
from app.core.knowledge.models import IS_WATCHED, Item
from app.core.knowledge.prompt import cost_in_tokens
from app.core.workspaces.actor import Actor
from app.kit.clock import now
from app.kit.database.engine import Database
from app.search.guard_stock import GuardStock

# More than this never fit a budget, and are found through the index.
MAX_FACTS = 3000
MAX_WORKSPACES = 200


@dataclass(frozen=True)
class Stock:
    """As of one revision. Its facts have nothing that is for one user."""

    revision: int
    facts: list[Item]
    costs: dict[str, int]
    has_examples: bool
    has_personal: bool
    is_empty: bool
    # Those with a check and the enforced ones, whoever they are for, and by id what replaces them.
    checked: list[Item]
    enforced: list[Item]
    replacing: dict[str, Item]

    def holding(self, items: Iterable[Item], asker: Audience) -> list[Item]:
        """Of `checked` and `enforced`. It needs no database."""
        return [x for x in items if audience.holds(x, asker, now(), self.replacing.get)]


def _active(actor: Actor) -> sa.Select[Item]:
    return sa.select(Item).filter_by(workspace_id=actor.workspace_id, status="active")


class Stocks:
    """Every change to an item raises its workspace's revision, so a stock is never stale."""

    def __init__(self, db: Database) -> None:
        self._db, self._lock = db, threading.Lock()
        self._kept: LRUCache[int, Stock] = LRUCache(MAX_WORKSPACES)
        self._guards: LRUCache[int, GuardStock] = LRUCache(MAX_WORKSPACES)

    def last_read(self, actor: Actor) -> Stock | None:
        """It may be stale."""
        with self._lock:
            return self._kept.get(actor.workspace_id)

    def shared(self, actor: Actor) -> Stock:
        stock = self.last_read(actor)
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
            has = sa.select(examples.exists(), personal.exists(), ~_active(actor).exists())
            has_examples, has_personal, is_empty = session.execute(has).one()
            watched = session.scalars(_active(actor).where(IS_WATCHED).order_by(Item.id)).all()
            newer = {id for item in watched for id in links.of_kind(item, "superseded_by")}
            replacing = session.scalars(_active(actor).where(Item.id.in_(newer))).all()
        return Stock(
            actor.revision,
            facts,
            {x.id: cost_in_tokens(x) for x in facts},
            has_examples,
            has_personal,
            is_empty,
            checked=[x for x in watched if x.check],
            enforced=[x for x in watched if x.enforced],
            replacing={x.id: x for x in replacing},
        )

    def personal(self, actor: Actor, user: str) -> list[Item]:
        """One user's facts and lessons, newest first. Users are many, so none are cached."""
        theirs = _active(actor).filter_by(for_user=user, only_for=actor.name)
        theirs = theirs.where(Item.kind.in_(("fact", "lesson")) | Item.pinned | Item.replaces_fact)
        theirs = theirs.order_by(Item.said_at.desc(), Item.id.desc())
        with self._db.read() as session:
            return list(session.scalars(theirs.limit(MAX_FACTS)))
