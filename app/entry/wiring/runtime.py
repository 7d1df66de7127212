"""The parts that services work with, opened once for each process."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property

from anyio.from_thread import start_blocking_portal
from filelock import FileLock, Timeout

from app.adapters.index import files
from app.adapters.index.embedded import EdgeStore
from app.adapters.index.interface import IndexStore
from app.adapters.reranker import Reranker
from app.core.providers.llms import Llms
from app.core.record.gateway_usage import UsageMeter
from app.core.workspaces.keys import DEFAULT_WORKSPACE
from app.core.workspaces.repository import ensure_workspace
from app.entry.gateway.pending import PendingCalls
from app.features.serving.selector import Selector
from app.features.serving.service import Retriever
from app.kit.clock import new_id
from app.kit.database import migrations, properties
from app.kit.database.engine import STORE_LOCK, Database
from app.kit.errors import Conflict, Unavailable
from app.kit.settings import Settings
from app.search.searcher import Searcher
from app.search.stock import Stocks
from app.search.writer import IndexWriter


@dataclass(frozen=True)
class Runtime:
    """Every part of the service. Only the wiring and the commands see it whole."""

    settings: Settings
    db: Database
    searcher: Searcher
    writer: IndexWriter
    llms: Llms
    meter: UsageMeter = field(default_factory=UsageMeter)

    @cached_property
    def pending_calls(self) -> PendingCalls:
        return PendingCalls(self.db, self.meter, self.settings.span_patience_seconds)

    @cached_property
    def retriever(self) -> Retriever:
        selector = Selector(self.llms)
        return Retriever(self.db, self.searcher, selector)


@contextmanager
def open_database(settings: Settings) -> Iterator[Database]:
    """Open and migrate the database. It touches no index, so it is safe beside a running service."""
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    db = Database(settings.effective_database_url, settings.database_timeout_seconds)
    try:
        migrations.migrate(db)
        with db.write(STORE_LOCK) as session:
            ensure_workspace(session, DEFAULT_WORKSPACE)
        yield db
    finally:
        db.close()


@contextmanager
def own_data_folder(settings: Settings) -> Iterator[None]:
    """Lock the data folder, since the embedded index can be open in one process only."""
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = FileLock(settings.data_dir / "service.lock", thread_local=False)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise Conflict(
            f"Another Hindsight Store is running on the data folder {settings.data_dir}.",
            "Stop it, or give this one its own HINDSIGHT_DATA_DIR. Replicas need PostgreSQL.",
        ) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def open_llms(db: Database | None, settings: Settings) -> Iterator[Llms]:
    with start_blocking_portal() as portal:
        yield Llms(portal, settings, db)
        portal.call(portal.stop, True)


def open_index_store(db: Database, settings: Settings) -> IndexStore:
    if not settings.qdrant_url:
        return EdgeStore(settings.data_dir / "index")
    # The client takes a second to import, and the default set-up has no use for it.
    from app.adapters.index import server

    with db.write(STORE_LOCK) as session:
        store_id = properties.get(session, "store_id") or new_id()
        properties.put(session, "store_id", store_id)
    client = server.connect(settings.qdrant_url, settings.qdrant_api_key)
    return server.ServerStore(client, prefix=f"hindsight-{store_id[-8:]}-")


def _require_room(settings: Settings) -> None:
    """Opening the index writes to mapped files, which on a full disk kills the process."""
    if not files.has_room(settings.data_dir):
        raise Unavailable(
            f"The disk of the data folder {settings.data_dir} is full.",
            f"Free at least {files.LEAST_FREE_BYTES // 2**20} MB, then start again. Nothing is lost.",
        )


@contextmanager
def open_runtime(settings: Settings) -> Iterator[Runtime]:
    with ExitStack() as stack:
        if not settings.qdrant_url or settings.effective_database_url.startswith("sqlite"):
            stack.enter_context(own_data_folder(settings))
            _require_room(settings)
        db = stack.enter_context(open_database(settings))
        writer = IndexWriter(db, settings, open_index_store(db, settings))
        stack.callback(writer.stop)
        # Opened while the embedding model loads.
        llms = stack.enter_context(open_llms(db, settings))
        writer.start()
        reranker = None
        if url := settings.rerank_base_url:
            reranker = Reranker(
                url, settings.rerank_api_key, settings.rerank_model, 2 * settings.retry_seconds
            )
        searcher = Searcher(db, lambda: writer.live, Stocks(db), reranker)
        yield Runtime(settings, db, searcher, writer, llms)
