"""The gateway's own work, whose slowness or failure must never be the caller's."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import anyio
import structlog
from prometheus_client import Counter

from app.kit import priority

log = structlog.get_logger()

T = TypeVar("T")
MAX_WAITING = 1000
MISSED = Counter(
    "hindsight_gateway_missed", "Steps that failed, were late or found no room.", ["step"]
)


class Patience:
    """How long one call may still wait for us, in all. The model's time does not count."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds

    async def wait(
        self, tasks: Collection[asyncio.Task[Any]], at_most: float = float("inf")
    ) -> None:
        """What is late goes on without the call."""
        if tasks and self.seconds > 0:
            started = time.monotonic()
            await asyncio.wait(tasks, timeout=min(self.seconds, at_most))
            self.seconds -= time.monotonic() - started


class SideWork:
    """One kind of step. It has a fixed number of threads, of which one workspace gets a share."""

    def __init__(self, step: str, *, threads: int, share: int) -> None:
        self._step = step
        self._threads = anyio.CapacityLimiter(threads)
        self._shares: dict[int, anyio.CapacityLimiter] = defaultdict(
            lambda: anyio.CapacityLimiter(share)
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
                async with share:
                    return await anyio.to_thread.run_sync(work, limiter=self._threads)
        except Exception:
            log.exception("gateway_step_failed", step=self._step)
        MISSED.labels(self._step).inc()
        return None

    async def within(
        self, patience: Patience, workspace_id: int, work: Callable[[], T]
    ) -> T | None:
        """The result, or None if it fails or is late. Late work that has not begun is dropped."""
        # Some patience is left for storing the reply, which the caller's next call may need.
        seconds = 0.8 * patience.seconds
        deadline = time.monotonic() + seconds
        with priority.urgent(workspace_id):
            task = self.start(workspace_id, lambda: work() if time.monotonic() < deadline else None)
            await patience.wait([task], at_most=seconds)
        if task.done():
            return task.result()
        MISSED.labels(self._step).inc()
        return None

    async def finish(self) -> None:
        await asyncio.gather(*self._under_way)
