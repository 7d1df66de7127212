"""Keeps one index in step with the database, and notes how far it is whole, so that a start need not compare."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import sqlalchemy as sa
import structlog
from pydantic import BaseModel
from sqlalchemy.exc import OperationalError

from app.adapters.embeddings.interface import EmbeddingsUnavailable
from app.adapters.index.interface import Index, IndexUnavailable, Point, Vector
from app.core.knowledge.models import Item
from app.core.workspaces.models import Workspace
from app.kit.clock import new_id
from app.kit.database import properties
from app.kit.database.engine import STORE_LOCK, Database
from app.kit.priority import yielding
from app.search import stored_vectors
from app.search.backlog import Backlog, Batch
from app.search.scope import filter_fields
from app.search.stored_vectors import EmbeddedItem

log = structlog.get_logger()

# With two, a batch that waits on a slow embedder leaves room for the next write.
THREADS = 2
# A search and a write queue their own changes, so this only spares the first search a wait.
POLL_SECONDS = 2
WARN_EVERY_SECONDS = 60
PAGE_SIZE = 2000
AUDIT_PAGES = 5
# Optimizing rewrites the index, so a large one waits for more changes.
OPTIMIZE_AFTER_CHANGES = 500
OPTIMIZE_AFTER_SHARE = 0.02

Vectorize = Callable[[Sequence[EmbeddedItem]], list[Vector]]


class Checkpoint(BaseModel):
    # By workspace: every change up to this revision is indexed.
    revisions: dict[int, int]
    audit_from: str
    changes_since_optimizing: int


def save(db: Database, index: Index, kind: str, checkpoint: Checkpoint) -> None:
    mark = new_id()
    with db.write(STORE_LOCK) as session:
        properties.put(session, f"checkpoint:{kind}", f"{mark} {checkpoint.model_dump_json()}")
    index.set_mark(mark)


def load(db: Database, index: Index, kind: str) -> Checkpoint | None:
    with db.read() as session:
        mark, _, stored = properties.get(session, f"checkpoint:{kind}").partition(" ")
    return Checkpoint.model_validate_json(stored) if mark and mark == index.mark() else None


class IndexSync:
    def __init__(
        self,
        db: Database,
        index: Index,
        vectorize: Vectorize,
        *,
        kind: str,
        model: str,
        replica_lock: Callable[[], AbstractContextManager[None]],
        retry_seconds: float,
    ) -> None:
        """`vectorize` gets each lesson with the vectors that are stored for `model`."""
        self.index = index
        self.backlog = Backlog(retry_seconds)
        # False until the first comparison with the database, and after the index has failed.
        self.is_reconciled = False
        self._changes_since_optimizing = 0
        self._size = 0
        self._db = db
        self._vectorize = vectorize
        self._kind = kind
        self._model = model
        self._audit_from = ""
        self._saved: Checkpoint | None = None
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
                sa.select(Item.id, Item.revision)
                .where(Item.workspace_id == workspace_id, Item.revision > since)
                .order_by(Item.revision)
            ).all()
            if changed:
                self.backlog.add(workspace_id, [row.id for row in changed])
                self._queued_up_to[workspace_id] = changed[-1].revision

    def reconcile(self) -> None:
        """Queue what the index lacks: the changes since its checkpoint, or else all that differs."""
        with self.tolerating_outages():
            self._saved = load(self._db, self.index, self._kind)
            if self._saved:
                with self._queueing:
                    self._queued_up_to = dict(self._saved.revisions)
                self._audit_from = self._saved.audit_from
                self._changes_since_optimizing = self._saved.changes_since_optimizing
                self._poll()
            else:
                start = self._compare_page("")
                while start:
                    start = self._compare_page(start)
            self._size = self.index.count()
            self.is_reconciled = True

    def audit(self) -> None:
        """Compare a few pages, from where the last audit ended, whatever the size of the store."""
        with self.tolerating_outages():
            for _ in yielding(range(AUDIT_PAGES)):
                self._audit_from = self._compare_page(self._audit_from)
                if not self._audit_from:
                    return

    @property
    def needs_optimizing(self) -> bool:
        enough = max(OPTIMIZE_AFTER_CHANGES, OPTIMIZE_AFTER_SHARE * self._size)
        return self._changes_since_optimizing >= enough

    def optimize(self, cancelled: threading.Event) -> None:
        changes = self._changes_since_optimizing
        with self.tolerating_outages():
            self.index.optimize(cancelled)
            self._size = self.index.count()
        if not cancelled.is_set():
            self._changes_since_optimizing -= changes

    def save_checkpoint(self) -> None:
        with self._queueing:
            if not self.is_reconciled or self.backlog.batches():
                return
            checkpoint = Checkpoint(
                revisions=self._queued_up_to,
                audit_from=self._audit_from,
                changes_since_optimizing=self._changes_since_optimizing,
            )
        with self.tolerating_outages():
            if checkpoint != self._saved or not self.index.mark():
                save(self._db, self.index, self._kind, checkpoint)
                self._saved = checkpoint

    def _compare_page(self, start: str) -> str:
        """Queue or remove what differs from the database. Returns where the next page starts."""
        queued, stale = self.backlog.ids(), defaultdict(list)
        # The index is read first, so that a lesson written meanwhile is not taken for a stray.
        held, end = self.index.page(start, PAGE_SIZE)
        items = sa.select(Item.id, Item.workspace_id, Item.revision, Item.status).where(
            Item.id >= start, Item.id < end if end else sa.true()
        )
        with self._db.read() as session:
            rows = session.execute(items.execution_options(yield_per=PAGE_SIZE))
            for id, workspace_id, revision, status in rows:
                wanted = None if status == "deleted" else revision
                if held.pop(id, None) != wanted and id not in queued:
                    stale[workspace_id].append(id)
        for workspace_id, ids in stale.items():
            self.backlog.add(workspace_id, ids)
        if held:
            with self._writing, self._replica_lock():
                self.index.remove(list(held))
        return end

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
        deleted = [embedded.item for embedded in found if embedded.item.status == "deleted"]
        stale = [
            embedded
            for embedded in found
            if embedded.item.status != "deleted"
            and held.get(embedded.item.id) != embedded.item.revision
        ]
        # The slow part, with no lock held.
        vectors = self._vectorize(stale) if stale else []
        points = [
            Point(embedded.item.id, embedded.item.revision, vector, filter_fields(embedded.item))
            for embedded, vector in zip(stale, vectors, strict=True)
        ]
        if points or deleted:
            self._write(points, deleted)

    def _write(self, points: Sequence[Point], deleted: Sequence[Item]) -> None:
        """A lesson that has changed again is skipped, or its older copy could overwrite the newer."""
        ids = [point.id for point in points] + [item.id for item in deleted]
        with self._writing, self._replica_lock():
            if self._stopping.is_set():
                return
            with self._db.read() as session:
                revisions = sa.select(Item.id, Item.revision).where(Item.id.in_(ids))
                latest = dict(session.execute(revisions).all())
            if gone := [item.id for item in deleted if latest[item.id] == item.revision]:
                self.index.remove(gone)
            if current := [point for point in points if latest[point.id] == point.revision]:
                self.index.upsert(current)
                self._changes_since_optimizing += len(current)
