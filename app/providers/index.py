"""What the service asks of a search index. It only proposes; the database decides."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from app.providers.vectors import Matrix

# A dense vector, or the weights of keyword ids.
Vector = Matrix | dict[int, float]
FILTER_FIELDS = ("workspace", "shelf", "scene", "domain")
Filter = Mapping[str, Sequence[str]]


class IndexUnavailable(Exception):
    pass


@dataclass(frozen=True)
class Point:
    id: str
    revision: int
    vector: Vector
    fields: dict[str, str]


class Index(Protocol):
    """One collection of points, all dense or all sparse. It comes to be with its first point.

    Every method raises IndexUnavailable when the engine fails.
    """

    def upsert(self, points: Sequence[Point]) -> None: ...

    def remove(self, ids: Sequence[str]) -> None: ...

    def search(self, vector: Vector, where: Filter, limit: int) -> list[str]:
        """Ids, nearest first, of points whose every named field has one of the given values."""

    def revisions(self) -> dict[str, int]:
        """The revision of every point."""

    def optimize(self, cancelled: threading.Event) -> None: ...

    def drop(self) -> None: ...

    def close(self) -> None: ...
