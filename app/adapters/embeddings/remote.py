"""Embeddings from an OpenAI-compatible endpoint."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress

import httpx2
import numpy as np

from app.adapters import complaints
from app.adapters.embeddings.interface import EmbeddingsUnavailable
from app.adapters.http import TimedClient
from app.adapters.vectors import Matrix, unit
from app.kit.messages import say
from app.kit.text import shorten

# DashScope refuses more than 10 texts in one call.
BATCH_SIZE = 10
# Dify gives a knowledge query 5 seconds in all.
QUERY_SECONDS = 3
BATCH_SECONDS = 20
WARM_UP_SECONDS = 120
# A text this short fits any model, so a complaint about it has another cause.
LEAST_CHARS = 100
_FAULTS = (httpx2.HTTPError, ValueError, KeyError, TypeError)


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
