"""Opens the keyword index and the embedding model's index, and keeps them fed."""

import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import sqlalchemy as sa
import structlog
from sqlalchemy.exc import OperationalError

from app.access.models import Fact, Workspace
from app.db import STORE_LOCK, Database, new_id
from app.experiences import triggers
from app.providers import local_model
from app.providers.edge_index import EdgeIndex
from app.providers.embeddings import Embedder, EmbeddingsUnavailable, LocalEmbedder, RemoteEmbedder
from app.providers.index import Index, IndexUnavailable, Vector
from app.retrieval.follower import Follower
from app.retrieval.models import LessonVectors
from app.retrieval.space import Space
from app.retrieval.terms import keywords
from app.settings import Settings
from app.text import digest

log = structlog.get_logger()

POLL_SECONDS = 0.5
MODEL_WAIT_SECONDS = 90
OPTIMIZE_AFTER_CHANGES = 500
# Store-wide facts: the model whose index is whole, and a token that `reindex` changes.
SERVING_MODEL = "serving_model"
REINDEX_REQUEST = "reindex_request"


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


def vectors_name(model: str) -> str:
    return f"vectors-{digest(model)[:12]}"


def _keywords_of(lessons: Sequence[Any]) -> list[Vector]:
    return [keywords(" \n".join([*triggers.phrases(x), triggers.advice(x)])) for x in lessons]


def _origin(settings: Settings) -> str:
    return digest(settings.embedding_base_url)


class Indexer:
    def __init__(self, db: Database, settings: Settings) -> None:
        self._db = db
        self._settings = settings
        self._open = index_opener(db, settings)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep_up, daemon=True)
        self._resting_until: dict[Follower, float] = {}
        self._optimizing = False
        self._reindex_request = self._fact(REINDEX_REQUEST)
        self.keywords = Follower(db, self._open("keywords"), _keywords_of)
        self._target = self._open_space(settings.embedding_model)
        # Queries go to the earlier model until the new one's index is whole.
        self.space = self._earlier_space() or self._target
        self._switched = False
        self._probe: str | None = None

    def _fact(self, name: str) -> str | None:
        with self._db.read() as session:
            return session.scalar(sa.select(Fact.value).where(Fact.name == name))

    def _open_space(self, model: str) -> Space:
        return Space(
            self._db, open_embedder(self._settings, model), self._open(vectors_name(model))
        )

    def _earlier_space(self) -> Space | None:
        origin, _, model = (self._fact(SERVING_MODEL) or "").partition(" ")
        # An address that is no longer configured is not called, and no old model is downloaded.
        at_hand = self._settings.embedding_base_url or (
            model and local_model.cache_folder(model).exists()
        )
        if origin == _origin(self._settings) and at_hand and model != self._target.model:
            return self._open_space(model)
        return None

    @property
    def followers(self) -> list[Follower]:
        return list(dict.fromkeys([self.keywords, self.space.follower, self._target.follower]))

    @property
    def backlog(self) -> int:
        return sum(follower.backlog for follower in self.followers)

    @property
    def state(self) -> str:
        if not all(follower.is_reconciled for follower in self.followers):
            return "unavailable"
        untidy = any(f.changes_since_optimizing >= OPTIMIZE_AFTER_CHANGES for f in self.followers)
        return "building" if self.backlog or untidy or self._optimizing else "ok"

    def start(self) -> None:
        for follower in self.followers:
            with self._surviving(follower):
                follower.reconcile()
        if isinstance(self.space.embedder, LocalEmbedder):
            # A slow first download goes on behind a service that retrieves by keywords.
            self.space.embedder.first_attempt_over.wait(MODEL_WAIT_SECONDS)
        with self._surviving(self.space.follower):
            self.space.calibration()
        self._probe = self._fact(self.space.probe_fact)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()
        for follower in self.followers:
            follower.index.close()

    def refresh(self, workspace_id: int, ids: Sequence[str]) -> None:
        """Make a write retrievable before it is acknowledged. What fails is indexed later."""
        for follower in (self.keywords, self.space.follower):
            with self._surviving(follower):
                follower.refresh(workspace_id, ids)

    def catch_up(self, workspace_id: int, revision: int) -> None:
        for follower in (self.keywords, self.space.follower):
            with self._surviving(follower):
                follower.catch_up(workspace_id, revision)

    @contextmanager
    def _surviving(self, follower: Follower) -> Iterator[None]:
        try:
            yield
        except OperationalError:
            # A write that was committed must still be acknowledged.
            log.warning("indexing_delayed", cause="The database is unavailable.")
        except (EmbeddingsUnavailable, IndexUnavailable) as error:
            if isinstance(error, IndexUnavailable):
                follower.invalidate()
            if self._resting_until.get(follower, 0) < time.monotonic() - 60:
                log.warning("indexing_delayed", cause=str(error))
            self._resting_until[follower] = time.monotonic() + self._settings.retry_seconds

    def step(self) -> bool:
        """One batch for each workspace, in any order, so that one that keeps failing blocks none."""
        with self._db.read() as session:
            workspaces = session.execute(sa.select(Workspace.id, Workspace.revision)).all()
        worked = False
        for follower in self.followers:
            if self._resting_until.get(follower, 0) > time.monotonic():
                continue
            with self._surviving(follower):
                for workspace_id, revision in random.Random().sample(workspaces, len(workspaces)):
                    worked |= follower.step(workspace_id, revision)
        return worked

    def _switch_when_ready(self) -> None:
        if (
            self._switched
            or self._target.follower.backlog
            or not self._target.follower.is_reconciled
        ):
            return
        earlier, self.space = self.space, self._target
        self._probe = self._fact(self.space.probe_fact)
        serving = f"{_origin(self._settings)} {self.space.model}"
        with self._db.write(STORE_LOCK) as session:
            outdated = (self._fact(SERVING_MODEL) or serving).partition(" ")[2]
            session.merge(Fact(name=SERVING_MODEL, value=serving))
            if outdated != self.space.model:
                session.execute(sa.delete(LessonVectors).where(LessonVectors.model == outdated))
        self._switched = True
        if outdated != self.space.model:
            earlier.lessons.clear()
            log.info("embedding_model_switched", model=self.space.model)
            with suppress(IndexUnavailable):
                (
                    self._open(vectors_name(outdated))
                    if earlier is self.space
                    else earlier.follower.index
                ).drop()

    def rebuild(self) -> None:
        for follower in self.followers:
            with self._surviving(follower):
                follower.clear()

    def _tidy(self, reconcile: bool) -> None:
        if (request := self._fact(REINDEX_REQUEST)) != self._reindex_request:
            self._reindex_request = request
            self.rebuild()
        if (probe := self._fact(self.space.probe_fact)) != self._probe:
            # A replica has found another model behind the name, and replaces the stored vectors.
            self._probe = probe
            self.space.lessons.clear()
        for follower in self.followers:
            with self._surviving(follower):
                if reconcile:
                    follower.reconcile()
                if follower.changes_since_optimizing >= OPTIMIZE_AFTER_CHANGES:
                    self._optimizing, follower.changes_since_optimizing = True, 0
                    follower.index.optimize(self._stopping)
            self._optimizing = False

    def _keep_up(self) -> None:
        warming = self.space.lessons.warm_up()
        reconciled_at = time.monotonic()
        while not self._stopping.is_set():
            try:
                if self.step() or next(warming, False):
                    continue
                if is_due := time.monotonic() - reconciled_at > self._settings.reconcile_seconds:
                    reconciled_at = time.monotonic()
                self._tidy(reconcile=is_due)
                self._switch_when_ready()
                self._stopping.wait(POLL_SECONDS)
            except Exception:
                log.exception("indexing_crashed")
                self._stopping.wait(self._settings.retry_seconds)
