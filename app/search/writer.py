"""The half of search that writes: it feeds the live indexes, and rebuilds beside them."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import cache, partial
from typing import Literal

import structlog
from sqlalchemy.exc import OperationalError

from app.adapters.embeddings.embedder import is_at_hand, open_embedder
from app.adapters.embeddings.interface import Embedder
from app.adapters.index.interface import IndexStore, IndexUnavailable, Vector
from app.core.workspaces.models import Workspace
from app.kit.database.engine import STORE_LOCK, Database
from app.kit.priority import yielding
from app.kit.settings import Settings
from app.search import backlog, generations, lookups, stored_vectors
from app.search.embedding_model import EmbeddingModel, revision_of
from app.search.generations import Generation, Recipe
from app.search.stored_vectors import EmbeddedItem
from app.search.sync import IndexSync, Vectorize

log = structlog.get_logger()

# How long a write waits for each batch of its lessons.
WRITE_WAIT_SECONDS = 3
MODEL_WAIT_SECONDS = 90
START_WAIT_SECONDS = 10
UPKEEP_SECONDS = 0.5
# Searches that began before a swap, and other replicas, get this long to leave the old indexes.
RETIRE_SECONDS = 10


def _keywords_of(items: Sequence[EmbeddedItem]) -> list[Vector]:
    return [
        lookups.lesson_keywords(lookups.as_candidate(embedded.item)) for embedded in yielding(items)
    ]


class IndexWriter:
    def __init__(self, db: Database, settings: Settings, store: IndexStore) -> None:
        self._db = db
        self._settings = settings
        self._store = store
        self._embedder: Callable[[str], Embedder] = cache(partial(open_embedder, settings))
        self._models: dict[tuple[str, str], EmbeddingModel] = {}
        self._syncs: dict[str, IndexSync] = {}
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep_up, daemon=True)
        self._audited_at = time.monotonic()
        self._retire_at = math.inf
        self._recorded: Recipe | None = None
        # Searches read `live`. `_next` is the same generation, or the one being built beside it.
        self.live = self._next = self._open(self._first_recipe())

    def start(self) -> None:
        """Return when the live indexes are whole, or else go on building behind the service."""
        self.live.model.embedder.wait_until_loaded(MODEL_WAIT_SECONDS)
        with self.live.vectors.tolerating_outages():
            self.live.model.calibration()
        self._follow_recipe()
        batches = [batch for sync in self.live.syncs for batch in sync.backlog.batches()]
        backlog.wait_for(batches, time.monotonic() + START_WAIT_SECONDS)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()
        for sync in self.live.syncs:
            sync.save_checkpoint()
        for sync in self._syncs.values():
            sync.stop()

    def wait_for(self, workspace_id: int, ids: Sequence[str]) -> None:
        """Give a committed write time to become retrievable. What is late is indexed afterwards."""
        seconds = WRITE_WAIT_SECONDS * math.ceil(len(ids) / backlog.BATCH_SIZE)
        deadline, written = time.monotonic() + seconds, set(ids)
        # The write is committed, so it is acknowledged even if the database has gone since.
        with suppress(OperationalError):
            with self._db.read() as session:
                revision = session.get_one(Workspace, workspace_id).revision
            pending = [b for sync in self.live.syncs for b in sync.pending(workspace_id, revision)]
            backlog.wait_for([b for b in pending if not written.isdisjoint(b.ids)], deadline)

    @property
    def backlog(self) -> int:
        return sum(len(sync.backlog.ids()) for sync in self._in_use())

    @property
    def state(self) -> Literal["ok", "building", "unavailable"]:
        if not all(sync.is_reconciled for sync in self.live.syncs):
            return "unavailable"
        is_busy = self._next is not self.live or any(
            sync.backlog.batches() or sync.needs_optimizing for sync in self.live.syncs
        )
        return "building" if is_busy else "ok"

    def _in_use(self) -> set[IndexSync]:
        return {*self.live.syncs, *self._next.syncs}

    def _wanted(self) -> Recipe:
        with self._db.read() as session:
            return generations.wanted_recipe(
                session, self._settings.embedding_base_url, self._settings.embedding_model
            )

    def _first_recipe(self) -> Recipe:
        """What served last, if its model can still be called: it serves until the new is whole."""
        wanted = self._wanted()
        with self._db.read() as session:
            last = generations.serving_recipe(session)
        if last and last.endpoint == wanted.endpoint and is_at_hand(self._settings, last.model):
            return last
        return wanted

    def _open(self, recipe: Recipe) -> Generation:
        model = self._models.setdefault(
            (recipe.model, recipe.model_revision),
            EmbeddingModel(self._db, self._embedder(recipe.model)),
        )
        return Generation(
            recipe,
            model,
            keywords=self._sync(recipe.keywords_name, _keywords_of, model=""),
            vectors=self._sync(recipe.vectors_name, model.lesson_vectors, model=model.name),
        )

    def _sync(self, name: str, vectorize: Vectorize, model: str) -> IndexSync:
        if name not in self._syncs:
            is_shared = self._store.is_shared
            self._syncs[name] = IndexSync(
                self._db,
                self._store.open(name),
                vectorize,
                kind=name.partition("-")[0],
                model=model,
                replica_lock=partial(self._db.exclusive, name) if is_shared else nullcontext,
                retry_seconds=self._settings.retry_seconds,
            )
        return self._syncs[name]

    def _keep_up(self) -> None:
        while not self._stopping.wait(UPKEEP_SECONDS):
            try:
                self._follow_recipe()
                self._tidy()
            except (OperationalError, IndexUnavailable):
                self._stopping.wait(self._settings.retry_seconds)
            except Exception:
                log.exception("indexing_crashed")
                self._stopping.wait(self._settings.retry_seconds)

    def _follow_recipe(self) -> None:
        """Start the generation that the settings and `reindex` ask for, and swap when it is whole."""
        if (wanted := self._wanted()) != self._next.recipe:
            self._next = self._open(wanted)
        for sync in self._in_use():
            if not sync.is_reconciled:
                sync.reconcile()
        with self._db.read() as session:
            revision = revision_of(session, self.live.recipe.model)
        # Vectors of a model that is gone can't be compared with any query.
        is_useless = revision != self.live.recipe.model_revision
        if self._next is not self.live and (is_useless or self._next.holds_all_of(self.live)):
            self.live = self._next
            log.info("index_swapped", model=self.live.model.name)
        if self._recorded != self.live.recipe and self._next is self.live:
            with self._db.write(STORE_LOCK) as session:
                generations.record_serving(session, self.live.recipe)
            self._recorded, self._retire_at = self.live.recipe, time.monotonic() + RETIRE_SECONDS

    def _tidy(self) -> None:
        if time.monotonic() - self._audited_at > self._settings.reconcile_seconds:
            self._audited_at = time.monotonic()
            for sync in self.live.syncs:
                sync.audit()
                sync.save_checkpoint()
        for sync in self.live.syncs:
            if sync.needs_optimizing and not sync.backlog.has_fresh_work():
                sync.optimize(self._stopping)
        if time.monotonic() > self._retire_at and self._next is self.live:
            self._delete_retired()
            self._retire_at = math.inf

    def _delete_retired(self) -> None:
        kept = {self.live.recipe.keywords_name, self.live.recipe.vectors_name}
        for name in self._syncs.keys() - kept:
            self._syncs.pop(name).stop()
        for name in self._store.names() - kept:
            self._store.delete(name)
        stored_vectors.keep_only(self._db, self.live.model.name)
