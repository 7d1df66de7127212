"""The index on a Qdrant server."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast
from uuid import UUID

from qdrant_client import AsyncQdrantClient, QdrantClient, models
from qdrant_client.common.client_exceptions import QdrantException
from qdrant_client.http.exceptions import ApiException, UnexpectedResponse

from app.adapters import complaints
from app.adapters.http import within
from app.adapters.index.interface import (
    FILTER_FIELDS,
    Filter,
    IndexUnavailable,
    Page,
    Point,
    Vector,
)
from app.kit.inputs import fields_of
from app.kit.text import as_text

VECTOR = "vector"
CALL_SECONDS = 4


class _Timed:
    """Offers the asynchronous client's calls to threads, each with a deadline on the whole."""

    def __init__(self, client: AsyncQdrantClient) -> None:
        self._client = client

    def __getattr__(self, name: str) -> Callable[..., Any]:
        call = getattr(self._client, name)
        return lambda *arguments, **options: within(CALL_SECONDS, call(*arguments, **options))


def connect(url: str, api_key: str | None) -> QdrantClient:
    # Without port=None the client adds 6333 to an address such as https://qdrant.example.
    client = AsyncQdrantClient(url=url, port=None, api_key=api_key, check_compatibility=False)
    return cast(QdrantClient, _Timed(client))


def _native(vector: Vector) -> models.SparseVector | list[float]:
    if isinstance(vector, dict):
        return models.SparseVector(indices=list(vector), values=list(vector.values()))
    return list(vector.tolist())


@contextmanager
def _reporting_failures() -> Iterator[None]:
    try:
        yield
    except UnexpectedResponse as error:
        body = error.content.decode(errors="replace")
        words = complaints.words_in(as_text(fields_of(body).get("status") or body))
        advice = " Check HINDSIGHT_QDRANT_API_KEY." if error.status_code in (401, 403) else ""
        raise IndexUnavailable(f"Qdrant answered {error.status_code}: {words}{advice}") from error
    except (ApiException, QdrantException, TimeoutError) as error:
        raise IndexUnavailable(
            f"Qdrant failed ({type(error).__name__}). Check that it runs at "
            "HINDSIGHT_QDRANT_URL, and HINDSIGHT_QDRANT_API_KEY if it needs one."
        ) from error


def _revisions(records: Sequence[models.Record]) -> dict[str, int]:
    return {UUID(str(r.id)).hex: (r.payload or {}).get("revision", 0) for r in records}


class ServerIndex:
    def __init__(self, client: QdrantClient, collection: str) -> None:
        self._client = client
        self._collection = collection
        self._is_known_to_exist = False
        self._is_set_up = False

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            with _reporting_failures():
                yield
        except IndexUnavailable:
            # The collection may be what went missing.
            self._is_known_to_exist = self._is_set_up = False
            raise

    def _exists(self) -> bool:
        self._is_known_to_exist = self._is_known_to_exist or self._client.collection_exists(
            self._collection
        )
        return self._is_known_to_exist

    def _set_up(self, sample: Vector) -> None:
        if not self._exists():
            dense, sparse = {}, None
            if isinstance(sample, dict):
                sparse = {VECTOR: models.SparseVectorParams(modifier=models.Modifier.IDF)}
            else:
                dense = {
                    VECTOR: models.VectorParams(size=len(sample), distance=models.Distance.DOT)
                }
            self._client.create_collection(self._collection, dense, sparse_vectors_config=sparse)
        # Repeating these is harmless, and completes a creation that was cut short.
        for field in FILTER_FIELDS:
            self._client.create_payload_index(
                self._collection, field, models.PayloadSchemaType.KEYWORD
            )
        self._is_set_up = True

    def upsert(self, points: Sequence[Point]) -> None:
        native = [
            models.PointStruct(
                id=str(UUID(point.id)),
                vector={VECTOR: _native(point.vector)},
                payload={**point.fields, "revision": point.revision},
            )
            for point in points
        ]
        with self._reporting():
            if not self._is_set_up:
                self._set_up(points[0].vector)
            self._client.upsert(self._collection, native, wait=True)

    def remove(self, ids: Sequence[str]) -> None:
        with self._reporting():
            if self._exists():
                selector = models.PointIdsList(points=[str(UUID(id)) for id in ids])
                self._client.delete(self._collection, selector, wait=True)

    def search(self, vector: Vector, where: Filter, limit: int) -> list[str]:
        conditions: list[models.Condition] = [
            models.FieldCondition(key=field, match=models.MatchAny(any=list(values)))
            for field, values in where.items()
        ]
        with self._reporting():
            if not self._exists():
                return []
            reply = self._client.query_points(
                self._collection,
                _native(vector),
                using=VECTOR,
                query_filter=models.Filter(must=conditions),
                limit=limit,
                with_payload=False,
            )
        return [UUID(str(hit.id)).hex for hit in reply.points]

    def revisions(self, ids: Sequence[str]) -> dict[str, int]:
        with self._reporting():
            if not self._exists():
                return {}
            wanted = [str(UUID(id)) for id in ids]
            return _revisions(self._client.retrieve(self._collection, wanted, ["revision"]))

    def page(self, start: str, size: int) -> Page:
        offset = str(UUID(start)) if start else None
        with self._reporting():
            if not self._exists():
                return Page({})
            records, end = self._client.scroll(
                self._collection, limit=size, offset=offset, with_payload=["revision"]
            )
        return Page(_revisions(records), UUID(str(end)).hex if end else "")

    def count(self) -> int:
        with self._reporting():
            return self._client.count(self._collection, exact=False).count if self._exists() else 0

    def mark(self) -> str:
        with self._reporting():
            if not self._exists():
                return ""
            metadata = self._client.get_collection(self._collection).config.metadata
        return str((metadata or {}).get("mark", ""))

    def set_mark(self, mark: str) -> None:
        with self._reporting():
            if self._exists():
                self._client.update_collection(self._collection, metadata={"mark": mark})

    def optimize(self, cancelled: threading.Event) -> None:
        """The server optimizes by itself."""

    def close(self) -> None:
        """The client is shared by all collections and holds nothing that must be saved."""


class ServerStore:
    """The collections whose names start with one prefix. Several stores may share a server."""

    is_shared = True

    def __init__(self, client: QdrantClient, prefix: str) -> None:
        self._client = client
        self._prefix = prefix

    def open(self, name: str) -> ServerIndex:
        return ServerIndex(self._client, self._prefix + name)

    def names(self) -> set[str]:
        with _reporting_failures():
            found = [collection.name for collection in self._client.get_collections().collections]
        return {name.removeprefix(self._prefix) for name in found if name.startswith(self._prefix)}

    def delete(self, name: str) -> None:
        with _reporting_failures():
            self._client.delete_collection(self._prefix + name)
