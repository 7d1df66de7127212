"""The lessons that one index still lacks, in batches that worker threads take."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

BATCH_SIZE = 64


@dataclass(eq=False)
class Batch:
    workspace_id: int
    ids: Sequence[str]
    is_retry: bool = False
    is_taken: bool = False
    is_indexed: bool = False
    queued_at: float = field(default_factory=time.monotonic)
    # Set when its one attempt is over, whether or not it worked.
    attempted: threading.Event = field(default_factory=threading.Event)


class Backlog:
    def __init__(self, retry_seconds: float) -> None:
        self._retry_seconds = retry_seconds
        self._retry_at = 0.0
        self._batches: list[Batch] = []
        self._changed = threading.Condition()

    def add(self, workspace_id: int, ids: Sequence[str]) -> None:
        with self._changed:
            for start in range(0, len(ids), BATCH_SIZE):
                self._batches.append(Batch(workspace_id, ids[start : start + BATCH_SIZE]))
                self._changed.notify()

    def batches(self, workspace_id: int | None = None) -> list[Batch]:
        with self._changed:
            return [b for b in self._batches if workspace_id in (None, b.workspace_id)]

    def ids(self) -> set[str]:
        return {id for batch in self.batches() for id in batch.ids}

    def has_fresh_work(self) -> bool:
        return not all(batch.is_retry for batch in self.batches())

    def take(self, seconds: float) -> Batch | None:
        """The next batch, or None if there is none within that time."""
        with self._changed:
            if batch := self._changed.wait_for(self._next, seconds):
                batch.is_taken = True
            return batch

    def _next(self) -> Batch | None:
        """The newest first, since its writer is waiting. Failed ones come last, and in turn."""
        free = [batch for batch in self._batches if not batch.is_taken]
        if fresh := [batch for batch in free if not batch.is_retry]:
            return fresh[-1]
        return free[0] if free and time.monotonic() >= self._retry_at else None

    def finish(self, batch: Batch, *, indexed: bool) -> None:
        """A batch that failed comes back in halves, so that one bad text holds up no other."""
        with self._changed:
            self._batches.remove(batch)
            if not indexed:
                middle = len(batch.ids) // 2
                halves = filter(None, (batch.ids[:middle], batch.ids[middle:]))
                self._batches += [Batch(batch.workspace_id, ids, is_retry=True) for ids in halves]
                self._retry_at = time.monotonic() + self._retry_seconds
        batch.is_indexed = indexed
        batch.attempted.set()


def wait_for(batches: Sequence[Batch], deadline: float) -> bool:
    """Whether all were indexed in time. Nobody waits for a batch that has failed before."""
    for batch in batches:
        if not batch.is_retry:
            batch.attempted.wait(max(deadline - time.monotonic(), 0))
    return all(batch.is_indexed for batch in batches)
