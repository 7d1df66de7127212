"""The gateway's own work, whose slowness or failure must never be the caller's."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

import anyio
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
    """One kind of step. It runs on the server's threads, of which each workspace gets a few."""

    def __init__(self, step: str, threads: int) -> None:
        self._step = step
        self._shares: dict[int, anyio.CapacityLimiter] = defaultdict(
            lambda: anyio.CapacityLimiter(threads)
        )
        self._under_way: set[asyncio.Task[Any]] = set()

    def start(self, workspace_id: int, work: Callable[[], T]) -> asyncio.Task[T | None]:
        """Its result is None if it fails, or if too much is waiting already."""
        task = asyncio.create_task(self._attempt(self._shares[workspace_id], work))
        self._under_way.add(task)
        task.add_done_callback(self._under_way.discard)
        return task

    async def _attempt(self, share: anyio.CapacityLimiter, work: Callable[[], T]) -> T | None:
        try:
            if share.statistics().tasks_waiting < MAX_WAITING:
                return await anyio.to_thread.run_sync(work, limiter=share)
        except Exception:
            log.exception("gateway_step_failed", step=self._step)
        _MISSED.labels(self._step).inc()
        return None

    async def within(self, seconds: float, workspace_id: int, work: Callable[[], T]) -> T | None:
        """The result, or None if it fails or is late. Late work that has not begun is dropped."""
        deadline = time.monotonic() + seconds
        with priority.urgent(workspace_id):
            task = self.start(workspace_id, lambda: work() if time.monotonic() < deadline else None)
            await asyncio.wait([task], timeout=seconds)
        if task.done():
            return task.result()
        _MISSED.labels(self._step).inc()
        return None

    async def finish(self) -> None:
        await asyncio.gather(*self._under_way)
