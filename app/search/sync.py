"""Keeps one index in step with the database, on threads of its own.

A write stamps its lesson with the workspace's next revision, in the same transaction. That
stamp is the indexing job: whatever is newer than the index's copy is indexed again.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import sqlalchemy as sa
import structlog
from sqlalchemy.exc import OperationalError

from app.adapters.embeddings.interface import EmbeddingsUnavailable
from app.adapters.index.interface import Index, IndexUnavailable, Point, Vector
from app.core.lessons.models import Lesson
from app.core.workspaces.models import Workspace
from app.kit.database.engine import Database
from app.search import stored_vectors
from app.search.backlog import Backlog, Batch
from app.search.scope import filter_fields
from app.search.stored_vectors import EmbeddedLesson

log = structlog.get_logger()

# With two, a batch that waits on a slow embedder leaves room for the next write.
THREADS = 2
POLL_SECONDS = 0.5
WARN_EVERY_SECONDS = 60

Vectorize = Callable[[Sequence[EmbeddedLesson]], list[Vector]]


class IndexSync:
    def __init__(
        self,
        db: Database,
        index: Index,
        vectorize: Vectorize,
        *,
        model: str,
        replica_lock: Callable[[], AbstractContextManager[None]],
        retry_seconds: float,
    ) -> None:
        """`vectorize` gets each lesson with the vectors that are stored for `model`."""
        self.index = index
        self.backlog = Backlog(retry_seconds)
        # False until the first comparison with the database, and after the index has failed.
        self.is_reconciled = False
        self.changes_since_optimizing = 0
        self._db = db
        self._vectorize = vectorize
        self._model = model
        self._replica_lock = replica_lock
        # By workspace, the revision up to which its changes are indexed or in the backlog.
        self._queued_up_to: dict[int, int] = {}
        self._queueing = threading.Lock()
        self._writing = threading.Lock()
        self._warned_at = -float("inf")
        self._stopping = threading.Event()
        with db.read() as session:
            # Older changes are left to `reconcile`.
            self._queued_up_to |= session.execute(sa.select(Workspace.id, Workspace.revision)).all()
        for _ in range(THREADS):
            threading.Thread(target=self._work, daemon=True).start()

    def stop(self) -> None:
        """An embedding that is under way is not waited for. The next start indexes its lessons."""
        self._stopping.set()
        with self._writing:
            self.index.close()

    def pending(self, workspace_id: int, revision: int) -> list[Batch]:
        """The workspace's unfinished batches, with all its changes up to that revision queued."""
        if revision > self._queued_up_to.get(workspace_id, 0):
            self._queue_changes(workspace_id)
        return self.backlog.batches(workspace_id)

    def _queue_changes(self, workspace_id: int) -> None:
        with self._queueing, self._db.read() as session:
            since = self._queued_up_to.get(workspace_id, 0)
            changed = session.execute(
                sa.select(Lesson.id, Lesson.revision)
                .where(Lesson.workspace_id == workspace_id, Lesson.revision > since)
                .order_by(Lesson.revision)
            ).all()
            if changed:
                self.backlog.add(workspace_id, [row.id for row in changed])
                self._queued_up_to[workspace_id] = changed[-1].revision

    def reconcile(self) -> None:
        """Compare every point with the database, and queue or remove what differs."""
        with self.tolerating_outages():
            queued = self.backlog.ids()
            # The index is read first, so that a lesson written meanwhile is not taken for a stray.
            held, stale = self.index.revisions(), defaultdict(list)
            everything = sa.select(Lesson.id, Lesson.workspace_id, Lesson.revision, Lesson.status)
            with self._db.read() as session:
                for id, workspace_id, revision, status in session.execute(everything):
                    wanted = None if status == "deleted" else revision
                    if held.pop(id, None) != wanted and id not in queued:
                        stale[workspace_id].append(id)
            for workspace_id, ids in stale.items():
                self.backlog.add(workspace_id, ids)
            if held:
                with self._writing, self._replica_lock():
                    self.index.remove(list(held))
            self.is_reconciled = True

    @contextmanager
    def tolerating_outages(self) -> Iterator[None]:
        """Log a part that is down, at most once a minute, and go on."""
        try:
            yield
        except (EmbeddingsUnavailable, IndexUnavailable, OperationalError) as error:
            if isinstance(error, IndexUnavailable):
                self.is_reconciled = False
            if time.monotonic() - self._warned_at > WARN_EVERY_SECONDS:
                self._warned_at = time.monotonic()
                is_database = isinstance(error, OperationalError)
                cause = "The database is unavailable." if is_database else str(error)
                log.warning("indexing_delayed", cause=cause)

    def _work(self) -> None:
        while True:
            batch, indexed = self.backlog.take(POLL_SECONDS), False
            if self._stopping.is_set():
                return
            try:
                with self.tolerating_outages():
                    if batch:
                        self._index(batch.ids)
                        indexed = True
                    else:
                        self._poll()
            except Exception:
                log.exception("indexing_crashed")
            if batch:
                self.backlog.finish(batch, indexed=indexed)

    def _poll(self) -> None:
        """Find what jobs, commands and other replicas have written."""
        with self._db.read() as session:
            workspaces = session.execute(sa.select(Workspace.id, Workspace.revision)).all()
        for workspace_id, revision in workspaces:
            self.pending(workspace_id, revision)

    def _index(self, ids: Sequence[str]) -> None:
        held = self.index.revisions(ids)
        found = stored_vectors.load(self._db, self._model, ids).values()
        deleted = [item.lesson for item in found if item.lesson.status == "deleted"]
        stale = [
            item
            for item in found
            if item.lesson.status != "deleted" and held.get(item.lesson.id) != item.lesson.revision
        ]
        # The slow part, with no lock held.
        vectors = self._vectorize(stale) if stale else []
        points = [
            Point(item.lesson.id, item.lesson.revision, vector, filter_fields(item.lesson))
            for item, vector in zip(stale, vectors, strict=True)
        ]
        if points or deleted:
            self._write(points, deleted)

    def _write(self, points: Sequence[Point], deleted: Sequence[Lesson]) -> None:
        """A lesson that has changed again is skipped, or its older copy could overwrite the newer."""
        ids = [point.id for point in points] + [lesson.id for lesson in deleted]
        with self._writing, self._replica_lock():
            if self._stopping.is_set():
                return
            with self._db.read() as session:
                revisions = sa.select(Lesson.id, Lesson.revision).where(Lesson.id.in_(ids))
                latest = dict(session.execute(revisions).all())
            if gone := [lesson.id for lesson in deleted if latest[lesson.id] == lesson.revision]:
                self.index.remove(gone)
            if current := [point for point in points if latest[point.id] == point.revision]:
                self.index.upsert(current)
                self.changes_since_optimizing += len(current)
