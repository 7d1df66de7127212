"""Calls that wait on an LLM get threads of their own, so that they can't hold up retrieval."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

import anyio

T = TypeVar("T")
MAX_AT_ONCE = 200
REMEMBER_SECONDS = 120


class SlowCalls:
    def __init__(self) -> None:
        self._limiter = anyio.CapacityLimiter(MAX_AT_ONCE)
        self._recent: dict[str, asyncio.Future[Any]] = {}

    async def run(self, call: Callable[[], T], key: str | None = None) -> T:
        """Calls with the same key share one result: Dify repeats a call that it tired of."""
        if key is None:
            return await anyio.to_thread.run_sync(call, limiter=self._limiter)
        if key not in self._recent:
            self._recent[key] = asyncio.ensure_future(self.run(call))
            self._recent[key].add_done_callback(lambda done: self._forget(key, done))
        result: T = await asyncio.shield(self._recent[key])
        return result

    def _forget(self, key: str, done: asyncio.Future[Any]) -> None:
        failed = done.cancelled() or done.exception()
        done.get_loop().call_later(0 if failed else REMEMBER_SECONDS, self._recent.pop, key)
