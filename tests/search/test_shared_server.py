"""Two replicas on one Qdrant server, which qdrant-client's local mode stands in for."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from qdrant_client import QdrantClient

from app.adapters.index import server
from app.search import writer
from tests.support.service import POSTGRES_URL, command, eventually

pytestmark = [
    pytest.mark.database,
    pytest.mark.skipif(not POSTGRES_URL, reason="replicas need PostgreSQL"),
    pytest.mark.filterwarnings("ignore:Payload indexes"),
]


class SharedQdrant:
    """Local mode is not thread-safe, so calls take turns. It notes writes that overlap."""

    def __init__(self):
        self.client, self.lock = QdrantClient(":memory:"), threading.Lock()
        self.writing, self.overlaps = Counter(), 0

    def __getattr__(self, name):
        def call(*arguments, **options):
            with self.lock:
                return getattr(self.client, name)(*arguments, **options)

        return call

    def upsert(self, collection, points, wait):
        with self.lock:
            self.overlaps += self.writing[collection]
            self.writing[collection] += 1
        time.sleep(0.02)
        with self.lock:
            self.client.upsert(collection, points)
            self.writing[collection] -= 1


@pytest.fixture
def qdrant(monkeypatch):
    shared = SharedQdrant()
    monkeypatch.setattr(server, "connect", lambda url, api_key: shared)
    monkeypatch.setattr(writer, "RETIRE_SECONDS", 2)
    return shared


@pytest.fixture
def replicas(qdrant, start, remote_embeddings, tmp_path):
    settings = remote_embeddings | {"qdrant_url": "http://127.0.0.1:1"}
    return [start(settings, data_dir=tmp_path / name) for name in "ab"]


def test_one_replica_at_a_time_writes_a_collection(replicas, qdrant):
    def write_here_and_find_there(number):
        code = f"ERR_{4000 + number}"
        lesson = replicas[number % 2].operator.write(problem=f"The gateway returns {code}")
        return replicas[1 - number % 2].operator.found(code) == [lesson["id"]]

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(write_here_and_find_there, range(20)))
    assert qdrant.overlaps == 0


def test_both_move_to_a_rebuilt_index_and_the_old_one_goes(replicas, qdrant, remote_embeddings):
    def collections():
        return {collection.name for collection in qdrant.get_collections().collections}

    lesson = replicas[0].operator.write()
    old = collections()
    command(remote_embeddings | {"data_dir": replicas[0].rt.settings.data_dir}, "reindex")
    eventually(lambda: not old & collections())
    assert [r.operator.found(lesson["problem"]) for r in replicas] == [[lesson["id"]]] * 2
