"""The parts that services work with, opened once for each process."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Literal

from anyio.from_thread import start_blocking_portal
from filelock import FileLock, Timeout

from app.access.keys import DEFAULT_WORKSPACE
from app.access.service import ensure_workspace
from app.db import STORE_LOCK, Database
from app.errors import Conflict
from app.providers.llm import Llm
from app.providers.reranker import Reranker
from app.retrieval.indexer import Indexer
from app.settings import Settings

LlmRole = Literal["drafter", "evaluator", "reflector"]


@dataclass
class Runtime:
    settings: Settings
    db: Database
    indexer: Indexer
    llms: dict[LlmRole, Llm]
    reranker: Reranker | None
    work_arrived: threading.Event = field(default_factory=threading.Event)

    def llm(self, role: LlmRole) -> Llm | None:
        return self.llms.get(role)


@contextmanager
def open_database(settings: Settings) -> Iterator[Database]:
    """Safe beside a running service: it touches no index."""
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    db = Database(settings.effective_database_url)
    try:
        db.migrate()
        with db.write(STORE_LOCK) as session:
            ensure_workspace(session, DEFAULT_WORKSPACE)
        yield db
    finally:
        db.close()


@contextmanager
def own_data_folder(settings: Settings) -> Iterator[None]:
    """The embedded index can be open in one process only."""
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
def open_llms(settings: Settings) -> Iterator[dict[LlmRole, Llm]]:
    if not (settings.llm_base_url and settings.llm_model):
        yield {}
        return
    with start_blocking_portal() as portal:
        models: dict[LlmRole, str] = {
            "drafter": settings.drafter_model or settings.llm_model,
            "evaluator": settings.evaluator_model or settings.llm_model,
            "reflector": settings.reflector_model or settings.llm_model,
        }
        # Roles with the same model share what was learned about its options.
        llms = {
            m: Llm(portal, settings.llm_base_url, settings.llm_api_key, m)
            for m in set(models.values())
        }
        yield {role: llms[model] for role, model in models.items()}
        portal.call(portal.stop, True)


@contextmanager
def open_runtime(settings: Settings) -> Iterator[Runtime]:
    with ExitStack() as stack:
        if not settings.qdrant_url or settings.effective_database_url.startswith("sqlite"):
            stack.enter_context(own_data_folder(settings))
        db = stack.enter_context(open_database(settings))
        indexer = Indexer(db, settings)
        stack.callback(indexer.stop)
        # Opened while the embedding model loads.
        llms = stack.enter_context(open_llms(settings))
        indexer.start()
        reranker = None
        if url := settings.rerank_base_url:
            reranker = Reranker(
                url, settings.rerank_api_key, settings.rerank_model, 2 * settings.retry_seconds
            )
        yield Runtime(settings, db, indexer, llms, reranker)
