"""What the service asks of a search index. It only proposes; the database decides."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from app.adapters.vectors import Matrix

# A dense vector, or the weights of keyword ids.
Vector = Matrix | dict[int, float]
FILTER_FIELDS = ("partition", "scene", "domain")
Filter = Mapping[str, Sequence[str]]


class IndexUnavailable(Exception):
    pass


@dataclass(frozen=True)
class Point:
    id: str
    revision: int
    vector: Vector
    # A field with several values matches a filter on any of them.
    fields: Mapping[str, str | list[str]]


class Page(NamedTuple):
    revisions: dict[str, int]
    # Where the next page starts. Empty after the last.
    end: str = ""


class Index(Protocol):
    """A collection of points, all dense or all sparse. The first upsert creates it.

    Every method raises IndexUnavailable when the engine fails.
    """

    def upsert(self, points: Sequence[Point]) -> None: ...

    def remove(self, ids: Sequence[str]) -> None: ...

    def search(self, vector: Vector, where: Filter, limit: int) -> list[str]:
        """Ids, nearest first, of points whose every named field has one of the given values."""

    def revisions(self, ids: Sequence[str]) -> dict[str, int]:
        """The revision of each of these points that exists."""

    def page(self, start: str, size: int) -> Page:
        """The points from that id on, in order. An empty `start` is the beginning."""

    def count(self) -> int: ...

    def mark(self) -> str:
        """What was last set, or nothing if the index may have lost a point since."""

    def set_mark(self, mark: str) -> None: ...

    def optimize(self, cancelled: threading.Event) -> None: ...

    def close(self) -> None: ...


class IndexStore(Protocol):
    """Where a store's indexes are kept: a folder, or a Qdrant server."""

    # Whether other replicas write to the same indexes.
    is_shared: bool

    def open(self, name: str) -> Index: ...

    def names(self) -> set[str]: ...

    def delete(self, name: str) -> None:
        """Remove an index that is not open."""
