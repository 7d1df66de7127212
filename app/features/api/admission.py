"""Gives each workspace its own share of the service, and refuses what would only wait."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

import anyio
import prometheus_client

from app.kit.errors import TooManyRequests

RETRY_AFTER_SECONDS = 2
# A client that ignores Retry-After would otherwise spin, and take the others' time.
REFUSAL_PAUSE_SECONDS = 0.5
# Work that retrievals have left for after their replies.
MAX_LEFT_OVER = 1000
_SHED = prometheus_client.Counter("hindsight_shed", "Requests refused for lack of room.", ["lane"])


@dataclass(frozen=True)
class Lane:
    """How many of one workspace's requests may run and wait, and for how long they wait."""

    name: str
    running: int
    waiting: int
    seconds: float


# Dify gives a retrieval 3 to 5 seconds.
RETRIEVAL = Lane("retrieval", running=16, waiting=128, seconds=3)
# These spend their time waiting for a model.
MODEL = Lane("model", running=200, waiting=128, seconds=10)
GENERAL = Lane("general", running=8, waiting=128, seconds=10)


class Admission:
    """It lives on the event loop, where a request that waits holds no thread."""

    def __init__(self) -> None:
        self._places: dict[tuple[int, Lane], asyncio.Semaphore] = {}
        self._present: Counter[tuple[int, Lane]] = Counter()
        self._afterwards: dict[int, anyio.CapacityLimiter] = defaultdict(
            lambda: anyio.CapacityLimiter(1)
        )

    @asynccontextmanager
    async def place(self, workspace_id: int, lane: Lane) -> AsyncIterator[None]:
        key = workspace_id, lane
        left_over = self._afterwards[workspace_id].statistics().tasks_waiting
        is_behind = lane is RETRIEVAL and left_over >= MAX_LEFT_OVER
        if is_behind or self._present[key] >= lane.running + lane.waiting:
            await asyncio.sleep(REFUSAL_PAUSE_SECONDS)
            raise _no_room(lane)
        places = self._places.setdefault(key, asyncio.Semaphore(lane.running))
        self._present[key] += 1
        try:
            try:
                async with asyncio.timeout(lane.seconds):
                    await places.acquire()
            except TimeoutError:
                raise _no_room(lane) from None
            try:
                yield
            finally:
                places.release()
        finally:
            self._present[key] -= 1

    async def afterwards(self, workspace_id: int, work: Callable[[], None]) -> None:
        """For work that follows a reply and takes the workspace's lock: one thread waits for it."""
        await anyio.to_thread.run_sync(work, limiter=self._afterwards[workspace_id])


def _no_room(lane: Lane) -> TooManyRequests:
    _SHED.labels(lane.name).inc()
    return TooManyRequests(
        "This workspace has more requests under way than the service can take.",
        "Try again shortly.",
        retry_after=RETRY_AFTER_SECONDS,
    )
