"""Turns texts into vectors, in process or through an OpenAI-compatible endpoint."""

import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import httpx2
import numpy as np
import structlog

from app.adapters import complaints
from app.adapters.embeddings import local_model
from app.adapters.embeddings.interface import Embedder, EmbeddingsUnavailable
from app.adapters.http import TimedClient
from app.adapters.vectors import Matrix, unit
from app.kit.messages import say
from app.kit.settings import Settings
from app.kit.text import shorten

log = structlog.get_logger()

# DashScope refuses more than 10 texts in one call.
BATCH_SIZE = 10
# Dify gives a knowledge query 5 seconds in all.
QUERY_SECONDS = 3
BATCH_SECONDS = 20
WARM_UP_SECONDS = 120
# A text this short fits any model, so a complaint about it has another cause.
LEAST_CHARS = 100
_FAULTS = (httpx2.HTTPError, ValueError, KeyError, TypeError)
LOAD_RETRY_SECONDS = 60


class RemoteEmbedder:
    def __init__(self, model: str, base_url: str, api_key: str | None, pause: float) -> None:
        self.model = model
        self.trouble = ""
        self._client = TimedClient(base_url, api_key)
        self._pause = pause
        self._paused_until = 0.0
        self._warming = threading.Lock()

    def wait_until_loaded(self, seconds: float | None = None) -> None:
        """The endpoint loads its own model."""

    def embed(self, texts: Sequence[str], *, asker: int | None = None) -> Matrix:
        if time.monotonic() < self._paused_until:
            raise EmbeddingsUnavailable(self.trouble)
        seconds = BATCH_SECONDS if asker is None else QUERY_SECONDS
        batches = (texts[i : i + BATCH_SIZE] for i in range(0, len(texts), BATCH_SIZE))
        try:
            vectors = np.vstack([self._fitted(b, time.monotonic() + seconds) for b in batches])
        except _FAULTS as error:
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
                if self._warming.acquire(blocking=False):
                    threading.Thread(target=self._warm_up, daemon=True).start()
            raise EmbeddingsUnavailable(self.trouble) from error
        self.trouble = ""
        return unit(vectors)

    def _warm_up(self) -> None:
        """Ollama gives up loading a model when its caller hangs up, so one call waits it out."""
        with suppress(*_FAULTS):
            self._call(["warm-up"], time.monotonic() + WARM_UP_SECONDS)
            self.trouble, self._paused_until = "", 0.0
        self._warming.release()

    def _fitted(self, texts: Sequence[str], deadline: float) -> Matrix:
        """Cut the longest texts until the model takes them. We can't count its tokens."""
        while True:
            try:
                return self._call(texts, deadline)
            except httpx2.HTTPStatusError as error:
                longest, reply = max(map(len, texts)), error.response
                is_too_long = complaints.is_too_long(reply.status_code, reply.text)
                if longest <= LEAST_CHARS or not is_too_long:
                    raise
                texts = [shorten(text, longest * 3 // 5) for text in texts]

    def _call(self, texts: Sequence[str], deadline: float) -> Matrix:
        body = {"model": self.model, "input": list(texts), "encoding_format": "float"}
        reply = self._client.request("POST", "/embeddings", deadline - time.monotonic(), json=body)
        rows = sorted(reply.json()["data"], key=lambda row: row.get("index", 0))
        vectors = np.array([row["embedding"] for row in rows], dtype=np.float32)
        if vectors.ndim != 2 or len(vectors) != len(texts) or not np.isfinite(vectors).all():
            raise ValueError("the reply does not hold one vector for each text")
        return vectors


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
