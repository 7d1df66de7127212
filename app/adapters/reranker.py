"""A reranker behind the /rerank API that Cohere, Jina, SiliconFlow, vLLM and llama.cpp share."""

import math
import time
from collections.abc import Sequence

import httpx2

from app.adapters.http import TimedClient
from app.kit.messages import say

TIMEOUT_SECONDS = 1.5


class RerankerUnavailable(Exception):
    def __str__(self) -> str:
        return say("The reranker failed, so our own order stands. Check HINDSIGHT_RERANK_BASE_URL.")


class Reranker:
    def __init__(self, base_url: str, api_key: str | None, model: str | None, pause: float) -> None:
        self._client = TimedClient(base_url.removesuffix("/rerank"), api_key)
        self._model = {"model": model} if model else {}
        self._pause = pause
        self._paused_until = 0.0

    def scores(self, query: str, documents: Sequence[str]) -> list[float]:
        """From 0 to 1, in the documents' order."""
        if time.monotonic() < self._paused_until:
            raise RerankerUnavailable
        body = {**self._model, "query": query, "documents": documents, "top_n": len(documents)}
        try:
            results = self._client.request("POST", "/rerank", TIMEOUT_SECONDS, json=body).json()[
                "results"
            ]
            by_index = {item["index"]: float(item["relevance_score"]) for item in results}
            scores = [by_index[index] for index in range(len(documents))]
        except (httpx2.HTTPError, ValueError, LookupError, TypeError) as error:
            if isinstance(error, httpx2.TimeoutException):
                self._paused_until = time.monotonic() + self._pause
            raise RerankerUnavailable from error
        if not all(map(math.isfinite, scores)):
            raise RerankerUnavailable
        # Some servers give logits.
        return (
            scores
            if all(0 <= s <= 1 for s in scores)
            else [(1 + math.tanh(s / 2)) / 2 for s in scores]
        )
