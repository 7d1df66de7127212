"""Keeps one index in step with the database.

A write stamps its lesson with the workspace's next revision, in the same transaction. That
stamp is the indexing job: a follower indexes whatever is newer than what its index holds.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import sqlalchemy as sa

from app.access.models import Workspace
from app.db import Database
from app.experiences.models import Experience
from app.providers.index import Index, Point, Vector

BATCH_SIZE = 64
_CHANGED = sa.select(Experience.id, Experience.revision, Experience.status).order_by(
    Experience.revision
)

Vectorize = Callable[[Sequence[Any]], list[Vector]]


def shelf(kind: str, status: str) -> str:
    """One filter field for both, since a search is quicker with one condition fewer."""
    return f"{kind}:{status}"


class Follower:
    def __init__(self, db: Database, index: Index, vectorize: Vectorize) -> None:
        self.index = index
        self.changes_since_optimizing = 0
        self._db = db
        self._vectorize = vectorize
        self._held: dict[str, int] = {}
        self._seen: dict[int, int] = {}
        # Ordered sets of lesson ids, by workspace.
        self._todo: defaultdict[int, dict[str, None]] = defaultdict(dict)
        self._lock = threading.RLock()
        self._reconciled = False
        self._struggling = False

    @property
    def backlog(self) -> int:
        return sum(map(len, list(self._todo.values())))

    @property
    def is_reconciled(self) -> bool:
        return self._reconciled

    def reconcile(self) -> None:
        """Compare every point with the database, whatever we believed the index held."""
        with self._lock:
            self._held = self.index.revisions()
            strays = set(self._held)
            with self._db.read() as session:
                workspaces = session.scalars(sa.select(Workspace.id)).all()
            self._seen.clear()
            for workspace_id in workspaces:
                strays.difference_update(self._notice(workspace_id))
            self._remove(list(strays))
            self._reconciled = True

    def invalidate(self) -> None:
        """After a failure of the index, its content is unknown until it is reconciled."""
        self._reconciled = False

    def clear(self) -> None:
        with self._lock:
            self.invalidate()
            self.index.drop()
            self.reconcile()

    def _notice(self, workspace_id: int) -> list[str]:
        since = self._seen.get(workspace_id, 0)
        changed = _CHANGED.where(
            Experience.workspace_id == workspace_id, Experience.revision > since
        )
        with self._db.read() as session:
            rows = session.execute(changed).all()
        for id, revision, status in rows:
            if self._held.get(id) != (None if status == "deleted" else revision):
                self._todo[workspace_id][id] = None
        self._seen[workspace_id] = rows[-1].revision if rows else since
        return [row.id for row in rows]

    def catch_up(self, workspace_id: int, revision: int) -> None:
        """Before a search, index what is new, unless it is too much to wait for."""
        behind = revision - self._seen.get(workspace_id, 0) + len(self._todo.get(workspace_id, ()))
        is_well = self._reconciled and not self._struggling
        if is_well and 0 < behind <= BATCH_SIZE and self._lock.acquire(timeout=2):
            try:
                self.step(workspace_id, revision)
            finally:
                self._lock.release()

    def step(self, workspace_id: int, revision: int) -> bool:
        """Index one batch, and return whether there was any."""
        with self._lock:
            if not self._reconciled:
                self.reconcile()
            if revision > self._seen.get(workspace_id, 0):
                self._notice(workspace_id)
            # After a failure, one lesson at a time: a text that can't be embedded holds up no other.
            ids = list(islice(self._todo[workspace_id], 1 if self._struggling else BATCH_SIZE))
            if ids:
                self.refresh(workspace_id, ids)
            return bool(ids)

    def refresh(self, workspace_id: int, ids: Sequence[str]) -> None:
        with self._lock:
            todo = self._todo[workspace_id]
            try:
                self._index(ids)
            except Exception:
                self._struggling = True
                for id in ids:
                    todo.pop(id, None)
                    todo[id] = None
                raise
            self._struggling = False
            for id in ids:
                todo.pop(id, None)

    def _index(self, ids: Sequence[str]) -> None:
        with self._db.read() as session:
            lessons = session.execute(
                sa.select(Experience.__table__).where(Experience.id.in_(ids))
            ).all()
        self._remove([lesson.id for lesson in lessons if lesson.status == "deleted"])
        stale = [x for x in lessons if x.status != "deleted" and self._held.get(x.id) != x.revision]
        if stale:
            self.index.upsert(list(map(_point, stale, self._vectorize(stale))))
            self._held |= {lesson.id: lesson.revision for lesson in stale}
            self.changes_since_optimizing += len(stale)

    def _remove(self, ids: list[str]) -> None:
        if ids:
            self.index.remove(ids)
        for id in ids:
            self._held.pop(id, None)


def _point(lesson: Any, vector: Vector) -> Point:
    fields = {
        "workspace": str(lesson.workspace_id),
        "shelf": shelf(lesson.kind, lesson.status),
        "scene": lesson.scene,
        "domain": domain_field(lesson.domain),
    }
    return Point(lesson.id, lesson.revision, vector, fields)


def domain_field(domain: str | None) -> str:
    return f"domain:{domain}" if domain else "general"
