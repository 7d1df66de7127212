"""The index in process, on Qdrant Edge."""

import secrets
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any, cast
from uuid import UUID

import qdrant_edge as edge
import structlog

from app.providers.index import FILTER_FIELDS, Filter, IndexUnavailable, Point, Vector

log = structlog.get_logger()

VECTOR = "vector"
SEARCH_BREADTH = 36
# Every search names a workspace and a shelf, and one condition is checked sooner than two.
PLACE = "place"
# The graph is walked on 8-bit vectors, and the best are then compared in full.
_RESCORED = edge.QuantizationSearchParams(rescore=True, oversampling=1.5)


def _native(vector: Vector) -> Any:
    if isinstance(vector, dict):
        return edge.SparseVector(list(vector), list(vector.values()))
    return vector.tolist()


@lru_cache(maxsize=256)
def _filter(conditions: tuple[tuple[str, ...], ...], has_places: bool) -> edge.Filter:
    """Each condition is a field, then the values that it may have."""
    where = {field: values for field, *values in conditions}
    if has_places and {"workspace", "shelf"} <= where.keys():
        where[PLACE] = list(map(" ".join, product(where.pop("workspace"), where.pop("shelf"))))
    return edge.Filter(
        must=[
            edge.FieldCondition(field, match=edge.MatchAny(values))
            for field, values in where.items()
        ]
    )


def _payload(point: Point) -> dict[str, Any]:
    place = " ".join(point.fields.get(name, "") for name in ("workspace", "shelf"))
    return {**point.fields, PLACE: place, "revision": point.revision}


def _all_have_places(shard: edge.EdgeShard) -> bool:
    lacking = edge.CountRequest(filter=edge.Filter(must=[edge.IsEmptyCondition(PLACE)]), exact=True)
    return PLACE in shard.info().payload_schema and not shard.count(lacking)


def _build(folder: Path, cancelled: threading.Event) -> bool:
    script = "import sys, qdrant_edge as e; s = e.EdgeShard.load(sys.argv[1]); s.optimize(); s.flush(); s.close()"
    with subprocess.Popen(
        [sys.executable, "-c", script, folder], stderr=subprocess.DEVNULL
    ) as builder:
        while builder.poll() is None:
            if cancelled.wait(0.1):
                builder.kill()
    return builder.returncode == 0


class EdgeIndex:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._shard: edge.EdgeShard | None = None
        self._has_failed = False
        # Points that an earlier version wrote have none.
        self._has_places = True
        self._changing = threading.RLock()
        self._searching = threading.RLock()
        # While a copy is being optimized, the changes that it lacks.
        self._missed: list[edge.UpdateOperation] | None = None
        for abandoned in folder.parent.glob(f"{folder.name}.*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        if folder.exists():
            try:
                with self._reporting():
                    self._shard = edge.EdgeShard.load(str(folder))
                    self._has_places = _all_have_places(self._shard)
            except IndexUnavailable as error:
                log.warning("index_damaged", folder=folder.name, cause=str(error))
                self.drop()

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # A Rust panic is not an Exception.
            self._has_failed = True
            raise IndexUnavailable(f"The embedded index failed: {error}") from error

    def _create(self, sample: Vector) -> edge.EdgeShard:
        if isinstance(sample, dict):
            sparse = edge.EdgeSparseVectorParams(modifier=edge.Modifier.Idf)
            kind: dict[str, Any] = {"sparse_vectors": {VECTOR: sparse}}
        else:
            dense = edge.EdgeVectorParams(
                len(sample),
                edge.Distance.Dot,
                datatype=edge.VectorStorageDatatype.Float16,
                quantization_config=edge.ScalarQuantizationConfig(edge.ScalarType.Int8),
            )
            kind = {"vectors": {VECTOR: dense}}
        self._folder.mkdir(parents=True, exist_ok=True)
        # No write-ahead log: whatever a crash loses comes back from the database.
        config = edge.EdgeConfig(
            **kind,
            optimizers=edge.EdgeOptimizersConfig(default_segment_number=1, indexing_threshold=700),
            # Sizes are in kB. The default scans up to 6,000 vectors, which takes several milliseconds.
            hnsw_config=edge.HnswIndexConfig(
                m=16, ef_construct=80, full_scan_threshold=500, max_indexing_threads=1
            ),
            wal_enabled=False,
            max_search_threads=1,
        )
        shard = edge.EdgeShard.create(str(self._folder), config)
        self._has_places = True
        for field in (*FILTER_FIELDS, PLACE):
            shard.update(
                edge.UpdateOperation.create_field_index(field, edge.PayloadSchemaType.Keyword)
            )
        return shard

    def upsert(self, points: Sequence[Point]) -> None:
        native = [edge.Point(UUID(p.id), {VECTOR: _native(p.vector)}, _payload(p)) for p in points]
        with self._changing, self._reporting():
            self._shard = self._shard or self._create(points[0].vector)
            self._update(edge.UpdateOperation.upsert_points(native))

    def remove(self, ids: Sequence[str]) -> None:
        with self._changing, self._reporting():
            self._update(edge.UpdateOperation.delete_points([UUID(id) for id in ids]))

    def search(self, vector: Vector, where: Filter, limit: int) -> list[str]:
        request = edge.SearchRequest(
            edge.Query.Nearest(_native(vector), using=VECTOR),
            limit,
            filter=_filter(
                tuple((field, *values) for field, values in where.items()), self._has_places
            ),
            params=edge.SearchParams(hnsw_ef=max(SEARCH_BREADTH, limit), quantization=_RESCORED),
            with_payload=False,
        )
        with self._searching, self._reporting():
            hits = self._shard.search(request) if self._shard else []
        return [cast(UUID, hit.id).hex for hit in hits]

    def revisions(self) -> dict[str, int]:
        found: dict[str, int] = {}
        offset = None
        # No network is involved, so a failure means damage, and the cure is to start again.
        if self._has_failed:
            self.drop()
        with self._changing, self._reporting():
            while self._shard:
                request = edge.ScrollRequest(
                    offset, 5000, with_payload=["revision"], with_vector=False
                )
                records, offset = self._shard.scroll(request)
                found |= {
                    UUID(str(r.id)).hex: (r.payload or {}).get("revision", 0) for r in records
                }
                if offset is None:
                    break
        return found

    def optimize(self, cancelled: threading.Event) -> None:
        """Edge holds Python's lock while it builds, so another process builds on a copy."""
        copy = self._folder.with_name(f"{self._folder.name}.{secrets.token_hex(4)}")
        try:
            with self._changing, self._reporting():
                if (shard := self._shard) is None:
                    return
                shard.flush()
                shutil.copytree(self._folder, copy)
                self._missed = []
            if _build(copy, cancelled):
                with self._changing, self._searching, self._reporting():
                    if self._shard is shard:
                        self.drop()
                        self._shard = edge.EdgeShard.load(str(copy.rename(self._folder)))
                        for operation in self._missed:
                            self._shard.update(operation)
        finally:
            self._missed = None
            shutil.rmtree(copy, ignore_errors=True)

    def _update(self, operation: edge.UpdateOperation) -> None:
        if self._shard:
            self._shard.update(operation)
        if self._missed is not None:
            self._missed.append(operation)

    def drop(self) -> None:
        with self._changing:
            self.close()
            shutil.rmtree(self._folder, ignore_errors=True)
            self._has_failed = False

    def close(self) -> None:
        with self._changing, self._searching, suppress(IndexUnavailable), self._reporting():
            shard, self._shard = self._shard, None
            if shard:
                shard.flush()
                shard.close()
