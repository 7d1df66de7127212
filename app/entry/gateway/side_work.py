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
    """Each workspace has threads and a queue of its own."""

    def __init__(self, step: str, threads: int) -> None:
        self._step = step
        self._shares: dict[int, tuple[ThreadPoolExecutor, threading.Semaphore]] = defaultdict(
            lambda: (
                ThreadPoolExecutor(threads, f"gateway-{step}"),
                threading.Semaphore(MAX_WAITING),
            )
        )

    def start(self, workspace_id: int, work: Callable[[], T]) -> "Future[T | None] | None":
        """None if too much is waiting already."""
        pool, room = self._shares[workspace_id]
        if not room.acquire(blocking=False):
            _MISSED.labels(self._step).inc()
            return None
        future = pool.submit(self._attempt, work)
        future.add_done_callback(lambda _: room.release())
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
        with priority.urgent(workspace_id):
            if future := self.start(workspace_id, partial(copy_context().run, work)):
                try:
                    return await asyncio.wait_for(asyncio.wrap_future(future), seconds)
                except TimeoutError:
                    _MISSED.labels(self._step).inc()
        return None

    def finish(self) -> None:
        for pool, _ in self._shares.values():
            pool.shutdown()
