"""Turns texts into vectors, in process or through an OpenAI-compatible endpoint."""

import os
import threading
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Protocol

import httpx2
import numpy as np
import structlog

from app.adapters.embeddings import local_model
from app.adapters.vectors import Matrix, unit
from app.kit.messages import say
from app.kit.settings import Settings

log = structlog.get_logger()

# DashScope refuses more than 10 texts in one call.
REMOTE_BATCH_SIZE = 10
# Dify gives a knowledge query 5 seconds in all.
REMOTE_QUERY_SECONDS = 3
REMOTE_BATCH_SECONDS = 20
LOAD_RETRY_SECONDS = 60


class EmbeddingsUnavailable(Exception):
    pass


class Embedder(Protocol):
    model: str
    # Why the last attempt failed; empty if it worked.
    trouble: str

    def embed(self, texts: Sequence[str]) -> Matrix:
        """One unit vector for each text. Raises EmbeddingsUnavailable."""

    def wait_until_loaded(self, seconds: float | None = None) -> None:
        """Wait for the first attempt to load the model, whether or not it works."""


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

    def embed(self, texts: Sequence[str]) -> Matrix:
        if self._loaded is None:
            raise EmbeddingsUnavailable(self.trouble)
        return self._loaded.embed(texts)


class RemoteEmbedder:
    def __init__(self, model: str, base_url: str, api_key: str | None, pause: float) -> None:
        self.model = model
        headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._client = httpx2.Client(base_url=base_url, headers=headers)
        self._pause = pause
        self._paused_until = 0.0
        self.trouble = ""

    def wait_until_loaded(self, seconds: float | None = None) -> None:
        """The endpoint loads its own model."""

    def embed(self, texts: Sequence[str]) -> Matrix:
        if time.monotonic() < self._paused_until:
            raise EmbeddingsUnavailable(self.trouble)
        starts = range(0, len(texts), REMOTE_BATCH_SIZE)
        try:
            vectors = unit(
                np.vstack([self._call(texts[i : i + REMOTE_BATCH_SIZE]) for i in starts])
            )
        except (httpx2.HTTPError, ValueError, KeyError, TypeError) as error:
            refused = isinstance(error, httpx2.HTTPStatusError)
            cause = error.response.status_code if refused else type(error).__name__  # type: ignore[union-attr]
            self.trouble = say(
                "The embedding endpoint failed ({cause}). Check HINDSIGHT_EMBEDDING_BASE_URL, "
                "HINDSIGHT_EMBEDDING_MODEL and HINDSIGHT_EMBEDDING_API_KEY.",
                cause=cause,
            )
            if isinstance(error, httpx2.TimeoutException):
                # Otherwise every retrieval would wait for the same time-out.
                self._paused_until = time.monotonic() + self._pause
            raise EmbeddingsUnavailable(self.trouble) from error
        self.trouble = ""
        return vectors

    def _call(self, texts: Sequence[str]) -> Matrix:
        reply = self._client.post(
            "/embeddings",
            json={"model": self.model, "input": list(texts), "encoding_format": "float"},
            timeout=REMOTE_QUERY_SECONDS if len(texts) == 1 else REMOTE_BATCH_SECONDS,
        )
        rows = sorted(reply.raise_for_status().json()["data"], key=lambda row: row.get("index", 0))
        vectors = np.array([row["embedding"] for row in rows], dtype=np.float32)
        if vectors.ndim != 2 or len(vectors) != len(texts) or not np.isfinite(vectors).all():
            raise ValueError("the reply does not hold one vector for each text")
        return vectors


def open_embedder(settings: Settings, model: str) -> Embedder:
    if url := settings.embedding_base_url:
        return RemoteEmbedder(model, url, settings.embedding_api_key, 2 * settings.retry_seconds)
    return LocalEmbedder(model, settings.hub_url)


def is_at_hand(settings: Settings, model: str) -> bool:
    """Whether the model can be used without downloading it."""
    return bool(settings.embedding_base_url) or local_model.cache_folder(model).exists()
