"""Threads for the gateway's own work, whose slowness or failure must never be the caller's."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import TypeVar

import structlog
from prometheus_client import Counter

from app.kit import priority

log = structlog.get_logger()

T = TypeVar("T")
MAX_WAITING = 1000
_MISSED = Counter(
    "hindsight_gateway_missed", "Steps that failed, were late or found no room.", ["step"]
)


class SideWork:
    def __init__(self, step: str, threads: int) -> None:
        self._step = step
        self._pool = ThreadPoolExecutor(threads, f"gateway-{step}")
        self._room = threading.BoundedSemaphore(MAX_WAITING)
        # One workspace can fill the threads, but not the queue before them.
        self._shares: dict[int, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(threads))

    def start(self, work: Callable[[], T]) -> "Future[T | None] | None":
        """None if too much is waiting already."""
        if not self._room.acquire(blocking=False):
            _MISSED.labels(self._step).inc()
            return None
        future = self._pool.submit(self._attempt, work)
        future.add_done_callback(lambda _: self._room.release())
        return future

    def _attempt(self, work: Callable[[], T]) -> T | None:
        try:
            return work()
        except Exception:
            _MISSED.labels(self._step).inc()
            log.exception("gateway_step_failed", step=self._step)
            return None

    async def within(self, seconds: float, workspace_id: int, work: Callable[[], T]) -> T | None:
        """The result, or None if it fails or is late. Late work that has not begun is dropped."""
        try:
            async with asyncio.timeout(seconds), self._shares[workspace_id]:
                with priority.urgent():
                    future = self.start(partial(copy_context().run, work))
                    return await asyncio.wrap_future(future) if future else None
        except TimeoutError:
            _MISSED.labels(self._step).inc()
            return None

    def finish(self) -> None:
        self._pool.shutdown()
