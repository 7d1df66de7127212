import threading
from uuid import UUID

import numpy as np

from app.adapters.index.embedded import EdgeIndex
from app.adapters.index.interface import Point
from app.adapters.vectors import unit

FIELDS = {"partition": "1"}
WHERE = {name: [value] for name, value in FIELDS.items()}


def test_the_graph_finds_nearly_all_of_the_nearest(tmp_path):
    chance = np.random.default_rng(0)
    vectors = unit(chance.normal(size=(2050, 12)) @ chance.normal(size=(12, 384)))
    queries, stored = vectors[:50], vectors[50:]
    index = EdgeIndex(tmp_path / "index")
    index.upsert([Point(UUID(int=i).hex, 1, vector, FIELDS) for i, vector in enumerate(stored)])
    index.optimize(threading.Event())
    shared = [
        {int(id, 16) for id in index.search(query, WHERE, 9)} & set(np.argsort(-stored @ query)[:9])
        for query in queries
    ]
    assert np.mean(list(map(len, shared))) > 0.95 * 9
    index.close()


def test_disk_follows_the_points_and_not_what_is_set_aside(tmp_path):
    vectors = unit(np.random.default_rng(0).normal(size=(600, 384)))
    index = EdgeIndex(tmp_path / "index")
    index.upsert([Point(UUID(int=i).hex, 1, vector, FIELDS) for i, vector in enumerate(vectors)])
    index.optimize(threading.Event())
    assert index.search(vectors[7], WHERE, 1) == [UUID(int=7).hex]
    index.close()
    assert sum(path.stat().st_blocks * 512 for path in tmp_path.rglob("*")) < 4 * 2**20
