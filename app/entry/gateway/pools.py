"""Threads and deadlines for the gateway's own work, whose slowness must never be the caller's."""

import asyncio
import contextvars
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import TypeVar

import structlog
from prometheus_client import Counter

from app.kit import priority

log = structlog.get_logger()

T = TypeVar("T")
# Of what is left, the most for one step before the model. The rest is for the write.
STEP_SHARE = 0.8
MISSED = Counter(
    "hindsight_gateway_missed", "Steps that failed, were late or found no room.", ["step"]
)


class TimeBudget:
    """How long one call may still wait for us, in all. The model's time does not count."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds

    @contextmanager
    def spending(self, share: float = 1) -> Iterator[float]:
        """Gives that share of the seconds, and takes off those that the block uses."""
        started = time.monotonic()
        try:
            yield share * self.seconds
        finally:
            self.seconds = max(self.seconds - (time.monotonic() - started), 0)


class WorkerPool:
    """A fixed number of threads, of which one workspace gets a share. It queues no work."""

    def __init__(self, step: str, *, threads: int, share: int) -> None:
        self._step = step
        self._executor = ThreadPoolExecutor(threads, step)
        self._threads = asyncio.Semaphore(threads)
        self._shares: dict[object, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(share)
        )

    async def start(self, whose: object, work: Callable[[], T]) -> asyncio.Future[T]:
        """Waits for a free thread. Work that has begun goes on, whoever stops waiting for it."""
        with ExitStack() as held:
            for places in (self._shares[whose], self._threads):
                await places.acquire()
                held.callback(places.release)
            run = contextvars.copy_context().run
            future = asyncio.get_running_loop().run_in_executor(self._executor, run, work)
            release = held.pop_all().close
        future.add_done_callback(lambda _: release())
        return asyncio.shield(future)

    async def run(self, workspace_id: int, work: Callable[[], T], budget: TimeBudget) -> T | None:
        """The result, or None if it fails or is late."""
        try:
            with priority.urgent(workspace_id), budget.spending(STEP_SHARE) as seconds:
                async with asyncio.timeout(seconds):
                    return await (await self.start(workspace_id, work))
        except TimeoutError:
            pass
        except Exception:
            log.exception("gateway_step_failed", step=self._step)
        MISSED.labels(self._step).inc()
        return None
