"""Threads for the gateway's own work, whose slowness or failure must never be the caller's."""

import asyncio
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import structlog
from prometheus_client import Counter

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

    async def within(self, seconds: float, work: Callable[[], T]) -> T | None:
        """The result, or None if it fails or is late. Late work that has not begun is dropped."""
        if future := self.start(work):
            try:
                return await asyncio.wait_for(asyncio.wrap_future(future), seconds)
            except TimeoutError:
                _MISSED.labels(self._step).inc()
        return None

    async def wait_for_all(self, seconds: float, steps: Iterable[Callable[[], None]]) -> None:
        """Late work goes on without being waited for."""
        if started := [asyncio.wrap_future(future) for future in map(self.start, steps) if future]:
            await asyncio.wait(started, timeout=seconds)

    def finish(self) -> None:
        self._pool.shutdown()
