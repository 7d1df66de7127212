"""The index in process, on Qdrant Edge."""

import secrets
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast
from uuid import UUID

import qdrant_edge as edge
import structlog

from app.adapters.index import files
from app.adapters.index.interface import (
    FILTER_FIELDS,
    Filter,
    IndexUnavailable,
    Page,
    Point,
    Vector,
)

log = structlog.get_logger()

VECTOR = "vector"
SEARCH_BREADTH = 36
# Read from disk as it is needed, so that start-up and memory don't follow the size.
COLD = edge.Memory.Cold
# The graph is walked on 8-bit vectors, and the best are then compared in full.
_RESCORED = edge.QuantizationSearchParams(rescore=True, oversampling=1.5)


def _native(vector: Vector) -> Any:
    if isinstance(vector, dict):
        return edge.SparseVector(list(vector), list(vector.values()))
    return vector.tolist()


def _filter(where: Filter) -> edge.Filter:
    return edge.Filter(
        must=[
            edge.FieldCondition(field, match=edge.MatchAny(list(values)))
            for field, values in where.items()
        ]
    )


def _payload(point: Point) -> dict[str, Any]:
    return {**point.fields, "revision": point.revision}


def _revisions(records: Sequence[edge.Record]) -> dict[str, int]:
    return {UUID(str(r.id)).hex: (r.payload or {}).get("revision", 0) for r in records}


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
        self._mark = folder / "mark"
        self._shard: edge.EdgeShard | None = None
        self._has_failed = False
        self._changing = threading.RLock()
        self._searching = threading.RLock()
        # While a copy is being optimized, the changes that it lacks.
        self._missed: list[edge.UpdateOperation] | None = None
        folder.parent.mkdir(parents=True, exist_ok=True)
        for abandoned in folder.parent.glob(f"{folder.name}.*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        if folder.exists():
            try:
                with self._reporting():
                    self._shard = edge.EdgeShard.load(str(folder))
            except IndexUnavailable as error:
                log.warning("index_damaged", folder=folder.name, cause=str(error))
                self._discard()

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
            sparse = edge.EdgeSparseVectorParams(modifier=edge.Modifier.Idf, memory=COLD)
            kind: dict[str, Any] = {"sparse_vectors": {VECTOR: sparse}}
        else:
            dense = edge.EdgeVectorParams(
                len(sample),
                edge.Distance.Dot,
                datatype=edge.VectorStorageDatatype.Float16,
                quantization_config=edge.ScalarQuantizationConfig(
                    edge.ScalarType.Int8, memory=COLD
                ),
                memory=COLD,
            )
            kind = {"vectors": {VECTOR: dense}}
        # No write-ahead log: whatever a crash loses comes back from the database.
        config = edge.EdgeConfig(
            **kind,
            optimizers=edge.EdgeOptimizersConfig(default_segment_number=1, indexing_threshold=700),
            # Sizes are in kB. The default scans up to 6,000 vectors, which takes several milliseconds.
            hnsw_config=edge.HnswIndexConfig(
                m=16, ef_construct=80, full_scan_threshold=500, max_indexing_threads=1, memory=COLD
            ),
            wal_enabled=False,
            max_search_threads=1,
        )
        shard = edge.EdgeShard.create(str(self._folder), config)
        for field in FILTER_FIELDS:
            shard.update(
                edge.UpdateOperation.create_field_index(field, edge.PayloadSchemaType.Keyword)
            )
        return shard

    def _require_room(self) -> None:
        if not files.has_room(self._folder.parent):
            raise IndexUnavailable("The disk of HINDSIGHT_DATA_DIR is full.")

    def upsert(self, points: Sequence[Point]) -> None:
        native = [edge.Point(UUID(p.id), {VECTOR: _native(p.vector)}, _payload(p)) for p in points]
        self._require_room()
        with self._changing, self._reporting():
            self._folder.mkdir(exist_ok=True)
            self._shard = self._shard or self._create(points[0].vector)
            self._update(edge.UpdateOperation.upsert_points(native))

    def remove(self, ids: Sequence[str]) -> None:
        self._require_room()
        with self._changing, self._reporting():
            self._update(edge.UpdateOperation.delete_points([UUID(id) for id in ids]))

    def search(self, vector: Vector, where: Filter, limit: int) -> list[str]:
        request = edge.SearchRequest(
            edge.Query.Nearest(_native(vector), using=VECTOR),
            limit,
            filter=_filter(where),
            params=edge.SearchParams(hnsw_ef=max(SEARCH_BREADTH, limit), quantization=_RESCORED),
            with_payload=False,
        )
        with self._searching, self._reporting():
            hits = self._shard.search(request) if self._shard else []
        return [cast(UUID, hit.id).hex for hit in hits]

    def revisions(self, ids: Sequence[str]) -> dict[str, int]:
        wanted: list[Any] = [UUID(id) for id in ids]
        with self._changing, self._reporting():
            records = self._shard.retrieve(wanted, ["revision"], False) if self._shard else []
        return _revisions(records)

    def page(self, start: str, size: int) -> Page:
        # No network is involved, so a failure means damage, and the cure is to start again.
        if self._has_failed and not start:
            self._discard()
        request = edge.ScrollRequest(
            UUID(start) if start else None, size, with_payload=["revision"], with_vector=False
        )
        with self._changing, self._reporting():
            records, end = self._shard.scroll(request) if self._shard else ([], None)
        return Page(_revisions(records), cast(UUID, end).hex if end else "")

    def count(self) -> int:
        with self._changing, self._reporting():
            return self._shard.info().points_count if self._shard else 0

    def mark(self) -> str:
        with self._changing:
            return self._mark.read_text() if self._mark.exists() and not self._has_failed else ""

    def set_mark(self, mark: str) -> None:
        self._require_room()
        with self._changing, self._reporting():
            if self._shard:
                self._shard.flush()
                self._mark.write_text(mark)

    def optimize(self, cancelled: threading.Event) -> None:
        """Build the search graph. Edge would hold Python's lock, so another process does it on a copy."""
        scratch = self._folder.with_name(f"{self._folder.name}.{secrets.token_hex(4)}")
        try:
            with self._changing, self._reporting():
                if (shard := self._shard) is None:
                    return
                shard.flush()
                is_copied, self._missed = files.copy_to_build_on(self._folder, scratch / "new"), []
            if is_copied and _build(scratch / "new", cancelled):
                with self._changing, self._reporting():
                    if self._shard is shard:
                        self._swap_in(scratch / "new", scratch / "old")
            elif not cancelled.is_set():
                log.warning(
                    "index_not_optimized", advice="Searches are slower. Check disk and memory."
                )
        finally:
            self._missed = None
            shutil.rmtree(scratch, ignore_errors=True)

    def _swap_in(self, built: Path, aside: Path) -> None:
        (built / self._mark.name).unlink(missing_ok=True)
        shard = edge.EdgeShard.load(str(built))
        for operation in self._missed or ():
            shard.update(operation)
        shard.flush()
        shard.close()
        with self._searching:
            self.close()
            self._folder.rename(aside)
            self._shard = edge.EdgeShard.load(str(built.rename(self._folder)))

    def _update(self, operation: edge.UpdateOperation) -> None:
        if self._shard:
            # Without a log, a crash now could leave any point half written.
            self._mark.unlink(missing_ok=True)
            self._shard.update(operation)
        if self._missed is not None:
            self._missed.append(operation)

    def _discard(self) -> None:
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


class EdgeStore:
    """A folder that holds a subfolder for each index."""

    is_shared = False

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def open(self, name: str) -> EdgeIndex:
        return EdgeIndex(self._folder / name)

    def names(self) -> set[str]:
        return {path.name for path in self._folder.glob("*")}

    def delete(self, name: str) -> None:
        shutil.rmtree(self._folder / name, ignore_errors=True)
