"""Lets long work step aside for retrievals. Python runs one thread at a time, whatever the cores."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
SLICE_SECONDS = 0.003
# Under a constant stream of retrievals, long work still gets a quarter of its time.
REST_FOR_WORK = 3
MAX_REST_SECONDS = 1
# A workspace is busy beside another when it has this many times as many retrievals under way.
BUSIER = 4

_urgent_for: ContextVar[int | None] = ContextVar("urgent_for", default=None)
_may_rest = ContextVar("may_rest", default=True)
_changed = threading.Condition()
# By workspace, with no zeros.
_under_way: Counter[int] = Counter()


def _count(workspace_id: int | None, change: int) -> None:
    if workspace_id is None:
        return
    with _changed:
        _under_way[workspace_id] += change
        if not _under_way[workspace_id]:
            del _under_way[workspace_id]
            _changed.notify_all()


@contextmanager
def urgent(workspace_id: int) -> Iterator[None]:
    token = _urgent_for.set(workspace_id)
    _count(workspace_id, 1)
    try:
        yield
    finally:
        _count(workspace_id, -1)
        _urgent_for.reset(token)


@contextmanager
def waiting_for_long_work() -> Iterator[None]:
    """Urgent work must not hold up what it waits for."""
    _count(_urgent_for.get(), -1)
    try:
        yield
    finally:
        _count(_urgent_for.get(), 1)


@contextmanager
def without_rest() -> Iterator[None]:
    """For work under a lock, which urgent work may be waiting for."""
    token = _may_rest.set(False)
    try:
        yield
    finally:
        _may_rest.reset(token)


def yielding(items: Iterable[T]) -> Iterator[T]:
    """The items, with a rest between two of them while urgent work is under way."""
    return _resting(items, until=lambda: not _under_way)


def yielding_to_quieter(items: Iterable[T], workspace_id: int) -> Iterator[T]:
    """For a workspace's own urgent work, which rests only for a much less busy workspace's."""
    return _resting(
        items, until=lambda: all(BUSIER * n > _under_way[workspace_id] for n in _under_way.values())
    )


def _resting(items: Iterable[T], until: Callable[[], bool]) -> Iterator[T]:
    since = time.monotonic()
    for item in items:
        worked = time.monotonic() - since
        if worked > SLICE_SECONDS and _urgent_for.get() is None and _may_rest.get():
            with _changed:
                _changed.wait_for(until, min(REST_FOR_WORK * worked, MAX_REST_SECONDS))
            since = time.monotonic()
        yield item
