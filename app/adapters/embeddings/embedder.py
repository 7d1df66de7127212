"""Turns texts into vectors, in process or through an OpenAI-compatible endpoint."""

import os
import threading
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import structlog

from app.adapters.embeddings import local_model
from app.adapters.embeddings.interface import Embedder, EmbeddingsUnavailable
from app.adapters.embeddings.remote import RemoteEmbedder
from app.adapters.vectors import Matrix
from app.kit.messages import say
from app.kit.settings import Settings

log = structlog.get_logger()

LOAD_RETRY_SECONDS = 60


@cache
def _load(folder: Path) -> local_model.LocalModel:
    return local_model.LocalModel(folder, workers=min(os.cpu_count() or 1, 8))


class LocalEmbedder:
    """Loads in the background, and keeps trying while the hub is out of reach."""

    def __init__(self, model: str, hub_url: str) -> None:
        self.model = model
        self._hub_url = hub_url
        self._first_attempt_over = threading.Event()
        self._loaded: local_model.LocalModel | None = None
        self.trouble: str = say("The embedding model is still being downloaded.")
        threading.Thread(target=self._keep_loading, daemon=True).start()

    def _keep_loading(self) -> None:
        while True:
            try:
                self._loaded = _load(local_model.prepare(self.model, self._hub_url))
                self.trouble = ""
                return
            except Exception as error:
                self.trouble = say(
                    "The embedding model did not load ({cause}). Set HF_ENDPOINT "
                    "to a mirror, or HINDSIGHT_EMBEDDING_MODEL to a folder that holds the model.",
                    cause=type(error).__name__,
                )
                log.warning("embedding_model_missing", advice=self.trouble, cause=str(error))
            finally:
                self._first_attempt_over.set()
            time.sleep(LOAD_RETRY_SECONDS)

    def wait_until_loaded(self, seconds: float | None = None) -> None:
        self._first_attempt_over.wait(seconds)

    def embed(self, texts: Sequence[str], *, asker: int | None = None) -> Matrix:
        if self._loaded is None:
            raise EmbeddingsUnavailable(self.trouble)
        if asker is None:
            return self._loaded.embed(texts)
        return self._loaded.requests.result(texts, asker)


def open_embedder(settings: Settings, model: str) -> Embedder:
    if url := settings.embedding_base_url:
        return RemoteEmbedder(model, url, settings.embedding_api_key, 2 * settings.retry_seconds)
    return LocalEmbedder(model, settings.hub_url)


def is_at_hand(settings: Settings, model: str) -> bool:
    """Whether the model can be used without downloading it."""
    return bool(settings.embedding_base_url) or local_model.cache_folder(model).exists()
