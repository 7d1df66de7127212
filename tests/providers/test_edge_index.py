import threading
from uuid import UUID

import numpy as np
import pytest
import qdrant_edge as edge

from app.providers.edge_index import PLACE, VECTOR, EdgeIndex
from app.providers.index import FILTER_FIELDS, Point
from app.providers.vectors import unit

FIELDS = {"workspace": "1", "shelf": "open"}
WHERE = {name: [value] for name, value in FIELDS.items()}


@pytest.mark.parametrize("indexed", [FILTER_FIELDS, (*FILTER_FIELDS, PLACE)])
def test_points_that_an_earlier_version_wrote_without_places_are_found(tmp_path, indexed):
    config = edge.EdgeConfig(
        vectors={VECTOR: edge.EdgeVectorParams(2, edge.Distance.Dot)}, wal_enabled=False
    )
    shard, old, new = edge.EdgeShard.create(str(tmp_path), config), UUID(int=1), UUID(int=2)
    for field in indexed:
        shard.update(edge.UpdateOperation.create_field_index(field, edge.PayloadSchemaType.Keyword))
    shard.update(edge.UpdateOperation.upsert_points([edge.Point(old, {VECTOR: [1, 0]}, FIELDS)]))
    shard.flush()
    shard.close()
    index = EdgeIndex(tmp_path)
    index.upsert([Point(new.hex, 1, np.array([0, 1], np.float32), FIELDS)])
    assert index.search(np.array([1, 0], np.float32), WHERE, 5) == [old.hex, new.hex]
    index.close()


def test_the_graph_finds_nearly_all_of_the_nearest(tmp_path):
    chance = np.random.default_rng(0)
    vectors = unit(chance.normal(size=(2050, 12)) @ chance.normal(size=(12, 384)))
    queries, stored = vectors[:50], vectors[50:]
    index = EdgeIndex(tmp_path / "index")
    index.upsert([Point(UUID(int=i).hex, 1, vector, FIELDS) for i, vector in enumerate(stored)])
    index.optimize(threading.Event())
    assert index._shard.info().indexed_vectors_count == len(stored)
    shared = [
        {int(id, 16) for id in index.search(query, WHERE, 9)} & set(np.argsort(-stored @ query)[:9])
        for query in queries
    ]
    assert np.mean(list(map(len, shared))) > 0.95 * 9
    index.close()
