"""Does what arrives together in one go. What arrives alone waits for nothing."""

import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from queue import Full
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")
MAX_WAITING = 2000
THREADS = 6


class Batcher(Generic[T, R]):
    """Groups take turns. Each runs one batch at a time, of what has arrived meanwhile."""

    def __init__(self, run: Callable[[Sequence[T]], Sequence[R]], size: int) -> None:
        self._run = run
        self._size = size
        self._lock = threading.Lock()
        self._threads = ThreadPoolExecutor(THREADS)
        # A group is listed for as long as it has a turn, or waits for one.
        self._waiting: dict[Hashable, list[tuple[T, Future[R]]]] = {}

    def submit(self, item: T, group: Hashable = None) -> Future[R]:
        future, is_idle = self._add(item, group)
        if is_idle:
            self._threads.submit(self._take_turn, group)
        return future

    def result(self, item: T, group: Hashable = None) -> R:
        """For a caller that would only wait: if no batch is under way, its own thread does the work."""
        future, is_idle = self._add(item, group)
        if is_idle:
            self._take_turn(group)
        return future.result()

    def _add(self, item: T, group: Hashable) -> tuple[Future[R], bool]:
        future: Future[R] = Future()
        with self._lock:
            is_idle = group not in self._waiting
            waiting = self._waiting.setdefault(group, [])
            if len(waiting) >= MAX_WAITING:
                raise Full
            waiting.append((item, future))
        return future, is_idle

    def _take_turn(self, group: Hashable) -> None:
        with self._lock:
            waiting = self._waiting[group]
            batch, waiting[:] = waiting[: self._size], waiting[self._size :]
        try:
            results = self._run([item for item, _ in batch])
        except Exception as error:
            for _, future in batch:
                future.set_exception(error)
        else:
            for (_, future), result in zip(batch, results, strict=True):
                future.set_result(result)
        with self._lock:
            if waiting:
                self._threads.submit(self._take_turn, group)
            else:
                del self._waiting[group]
