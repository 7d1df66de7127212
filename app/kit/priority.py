"""Lets long work step aside for retrievals. Python runs one thread at a time, whatever the cores."""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
SLICE_SECONDS = 0.003
# Under a constant stream of retrievals, long work still gets a quarter of its time.
REST_FOR_WORK = 3
MAX_REST_SECONDS = 1

_is_urgent = ContextVar("is_urgent", default=False)
_changed = threading.Condition()
_under_way = 0


def _count(change: int) -> None:
    global _under_way
    with _changed:
        _under_way += change
        if not _under_way:
            _changed.notify_all()


@contextmanager
def urgent() -> Iterator[None]:
    token = _is_urgent.set(True)
    _count(1)
    try:
        yield
    finally:
        _count(-1)
        _is_urgent.reset(token)


@contextmanager
def waiting_for_long_work() -> Iterator[None]:
    """Urgent work must not hold up what it waits for."""
    _count(-_is_urgent.get())
    try:
        yield
    finally:
        _count(_is_urgent.get())


def yielding(items: Iterable[T]) -> Iterator[T]:
    """The items, with a rest between two of them while urgent work is under way. Hold no lock."""
    since = time.monotonic()
    for item in items:
        worked = time.monotonic() - since
        if worked > SLICE_SECONDS and not _is_urgent.get():
            with _changed:
                rest = min(REST_FOR_WORK * worked, MAX_REST_SECONDS)
                _changed.wait_for(lambda: not _under_way, rest)
            since = time.monotonic()
        yield item
