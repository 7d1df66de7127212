"""A workspace's lessons by the tools that they guard, in memory since most calls may offer tools."""

import threading
import time
from collections import defaultdict
from datetime import timedelta
from typing import NamedTuple

import sqlalchemy as sa

from app.core.knowledge import tool_names
from app.core.knowledge.models import Item
from app.core.knowledge.prompt import cost_in_tokens
from app.core.knowledge.tool_names import Tools
from app.core.workspaces.actor import Actor
from app.kit.clock import now
from app.kit.database.engine import Database

# A larger store starts with its most trusted. The rest are served when they match.
MAX_LESSONS = 10_000
FRESH_SECONDS = 60


class Guard(NamedTuple):
    item: Item
    tools: list[str]
    cost: int

    @classmethod
    def of(cls, item: Item) -> "Guard":
        return cls(item, item.guarded_tools, cost_in_tokens(item))


class GuardStock:
    """Lessons are many, so after the first time it reads only those that have changed."""

    def __init__(self, db: Database) -> None:
        self._db, self._lock = db, threading.Lock()
        self._revision: int | None = None
        self._fresh_at, self._fresh_until = now(), time.monotonic() + FRESH_SECONDS
        self._by_id: dict[str, Guard] = {}
        self._by_tool: dict[str, dict[str, Guard]] = defaultdict(dict)

    def for_tools(self, actor: Actor, offered: Tools, *, fresh: bool = False) -> list[Guard]:
        """It has nothing that is for one user.

        Feedback raises no revision. With `fresh`, confidences and verdicts are a minute old at most.
        """
        with self._lock:
            self._catch_up(actor, fresh)
            named = (self._by_tool.get(name, {}) for name in offered.owners)
            found = {id: guard for guards in named for id, guard in guards.items()}
        return [guard for guard in found.values() if any(map(offered.has, guard.tools))]

    def _catch_up(self, actor: Actor, fresh: bool) -> None:
        ours = sa.select(Item).filter_by(workspace_id=actor.workspace_id)
        if self._revision is None or actor.revision > self._revision + MAX_LESSONS:
            self._by_id.clear()
            self._by_tool.clear()
            lessons = ours.filter_by(kind="lesson", status="active", for_user=None)
            self._read(lessons.order_by(Item.confidence.desc(), Item.id).limit(MAX_LESSONS))
        elif actor.revision > self._revision:
            self._read(ours.where(Item.revision > self._revision))
        self._revision = max(actor.revision, self._revision or 0)
        if fresh and time.monotonic() >= self._fresh_until:
            # The margin is for slow commits, and for other replicas' clocks.
            started, since = now(), self._fresh_at - timedelta(seconds=FRESH_SECONDS)
            self._read(ours.filter_by(kind="lesson").where(Item.updated_at >= since))
            self._fresh_at, self._fresh_until = started, time.monotonic() + FRESH_SECONDS

    def _read(self, query: sa.Select[Item]) -> None:
        with self._db.read() as session:
            items = session.scalars(query).all()
        for item in items:
            if old := self._by_id.pop(item.id, None):
                for name in old.tools:
                    self._by_tool[tool_names.parse(name).own].pop(item.id, None)
            is_on = item.kind == "lesson" and item.status == "active"
            if is_on and not item.for_user and item.guarded_tools:
                self._by_id[item.id] = guard = Guard.of(item)
                for name in guard.tools:
                    self._by_tool[tool_names.parse(name).own][item.id] = guard
