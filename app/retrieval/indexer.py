"""Opens the keyword index and the embedding model's index, and keeps them fed."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import sqlalchemy as sa
import structlog

from app.access.models import Fact, Workspace
from app.db import STORE_LOCK, Database, new_id
from app.experiences import triggers
from app.providers.edge_index import EdgeIndex
from app.providers.embeddings import Embedder, EmbeddingsUnavailable, LocalEmbedder, RemoteEmbedder
from app.providers.index import Index, IndexUnavailable, Vector
from app.retrieval.follower import Follower
from app.retrieval.space import Space
from app.retrieval.terms import keywords
from app.settings import Settings
from app.text import digest

log = structlog.get_logger()

POLL_SECONDS = 0.5
MODEL_WAIT_SECONDS = 90
OPTIMIZE_AFTER_CHANGES = 500


def open_embedder(settings: Settings, model: str) -> Embedder:
    if url := settings.embedding_base_url:
        return RemoteEmbedder(model, url, settings.embedding_api_key, 2 * settings.retry_seconds)
    return LocalEmbedder(model, settings.hub_url)


def index_opener(db: Database, settings: Settings) -> Callable[[str], Index]:
    if not settings.qdrant_url:
        return lambda name: EdgeIndex(settings.data_dir / "index" / name)
    # The client takes a second to import, and the default set-up has no use for it.
    from app.providers.server_index import ServerIndex, connect

    with db.write(STORE_LOCK) as session:
        store = session.get(Fact, "store_id") or session.merge(
            Fact(name="store_id", value=new_id())
        )
    collection = partial(ServerIndex, connect(settings.qdrant_url, settings.qdrant_api_key))
    # Two stores may share a server, and each removes the points that it doesn't know.
    return lambda name: collection(f"hindsight-{store.value[-8:]}-{name}")


def _keywords_of(lessons: Sequence[Any]) -> list[Vector]:
    return [keywords(" \n".join([*triggers.phrases(x), triggers.advice(x)])) for x in lessons]


class Indexer:
    def __init__(self, db: Database, settings: Settings) -> None:
        self._db = db
        self._settings = settings
        self._open = index_opener(db, settings)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep_up, daemon=True)
        self._resting_until: dict[Follower, float] = {}
        self.keywords = Follower(db, self._open("keywords"), _keywords_of)
        self.space = self._open_space(open_embedder(settings, settings.embedding_model))

    def _open_space(self, embedder: Embedder) -> Space:
        return Space(self._db, embedder, self._open(f"vectors-{digest(embedder.model)[:12]}"))

    @property
    def followers(self) -> list[Follower]:
        return [self.keywords, self.space.follower]

    def start(self) -> None:
        for follower in self.followers:
            with self._surviving(follower):
                follower.reconcile()
        if isinstance(self.space.embedder, LocalEmbedder):
            # A slow first download goes on behind a service that retrieves by keywords.
            self.space.embedder.first_attempt_over.wait(MODEL_WAIT_SECONDS)
        with self._surviving(self.space.follower):
            self.space.calibration()
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()
        for follower in self.followers:
            follower.index.close()

    def refresh(self, workspace_id: int, ids: Sequence[str]) -> None:
        """Make a write retrievable before it is acknowledged. What fails is indexed later."""
        for follower in self.followers:
            with self._surviving(follower):
                follower.refresh(workspace_id, ids)

    def catch_up(self, workspace_id: int, revision: int) -> None:
        for follower in self.followers:
            with self._surviving(follower):
                follower.catch_up(workspace_id, revision)

    @contextmanager
    def _surviving(self, follower: Follower) -> Iterator[None]:
        try:
            yield
        except (EmbeddingsUnavailable, IndexUnavailable) as error:
            if isinstance(error, IndexUnavailable):
                follower.invalidate()
            if self._resting_until.get(follower, 0) < time.monotonic() - 60:
                log.warning("indexing_delayed", cause=str(error))
            self._resting_until[follower] = time.monotonic() + self._settings.retry_seconds

    def step(self) -> bool:
        """One batch for each workspace in turn. Returns whether anything was indexed."""
        with self._db.read() as session:
            workspaces = session.execute(sa.select(Workspace.id, Workspace.revision)).all()
        worked = False
        for follower in self.followers:
            if self._resting_until.get(follower, 0) > time.monotonic():
                continue
            with self._surviving(follower):
                for workspace_id, revision in workspaces:
                    worked |= follower.step(workspace_id, revision)
        return worked

    def _optimize(self) -> None:
        for follower in self.followers:
            if follower.changes_since_optimizing >= OPTIMIZE_AFTER_CHANGES:
                follower.changes_since_optimizing = 0
                with self._surviving(follower):
                    follower.index.optimize()

    def _keep_up(self) -> None:
        while not self._stopping.is_set():
            try:
                if not self.step():
                    self._optimize()
                    self._stopping.wait(POLL_SECONDS)
            except Exception:
                log.exception("indexing_crashed")
                self._stopping.wait(self._settings.retry_seconds)
