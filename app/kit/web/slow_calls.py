"""Calls that wait on an LLM get threads of their own, and are called off at shutdown."""

import asyncio
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import anyio

from app.kit.errors import KeyReused

T = TypeVar("T")
# Three workspaces' shares.
MAX_AT_ONCE = 600
REMEMBER_SECONDS = 120


class Shutdown(threading.Event):
    """Set once the service is stopping, when a request that still waits should answer as it can."""


class SlowCalls:
    def __init__(self) -> None:
        self._limiter = anyio.CapacityLimiter(MAX_AT_ONCE)
        # By key: the digest of the request, and its result.
        self._recent: dict[str, tuple[str, asyncio.Future[Any]]] = {}

    async def run(self, call: Callable[[], T]) -> T:
        return await anyio.to_thread.run_sync(call, limiter=self._limiter)

    async def run_once(self, call: Callable[[], T], key: str, request_digest: str) -> T:
        """Calls with the same key share one result: Dify repeats a call that takes too long."""
        if key not in self._recent:
            started = asyncio.ensure_future(self.run(call))
            started.add_done_callback(lambda done: self._forget(key, done))
            self._recent[key] = request_digest, started
        first_digest, future = self._recent[key]
        if first_digest != request_digest:
            raise KeyReused
        result: T = await asyncio.shield(future)
        return result

    def _forget(self, key: str, done: asyncio.Future[Any]) -> None:
        failed = done.cancelled() or done.exception()
        done.get_loop().call_later(0 if failed else REMEMBER_SECONDS, self._recent.pop, key)
