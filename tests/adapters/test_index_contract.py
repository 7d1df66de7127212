"""One contract for both adapters. The server's runs on qdrant-client's local mode."""

import threading

import numpy as np
import pytest
from qdrant_client import QdrantClient

from app.adapters.index.embedded import EdgeIndex, EdgeStore
from app.adapters.index.interface import IndexUnavailable, Point
from app.adapters.index.server import ServerIndex, ServerStore, connect
from app.kit.clock import new_id
from tests.support.indexes import points_in
from tests.support.service import free_port

pytestmark = pytest.mark.filterwarnings("ignore:Payload indexes")
A, B, C = sorted(new_id() for _ in range(3))


def dense(*values):
    return np.array(values, np.float32)


def point(id, vector, revision=1, **fields):
    return Point(id, revision, vector, {"partition": "1", "scene": "other"} | fields)


@pytest.fixture(params=["edge", "server"])
def reopen(request, tmp_path):
    client, opened = QdrantClient(":memory:"), []

    def open_again():
        if opened:
            opened[-1].close()
        opened.append(
            EdgeIndex(tmp_path / "index")
            if request.param == "edge"
            else ServerIndex(client, "test")
        )
        return opened[-1]

    yield open_again
    opened[-1].close()


def test_a_new_index_is_empty(reopen):
    index = reopen()
    index.remove([A])
    assert (index.search(dense(1, 0), {}, 3), points_in(index)) == ([], {})


def test_dense_search_orders_filters_and_limits(reopen):
    index = reopen()
    index.upsert(
        [
            point(A, dense(1, 0), partition="2"),
            point(B, dense(0.8, 0.6), scene="工具"),
            point(C, dense(0, 1)),
        ]
    )
    assert index.search(dense(1, 0), {}, 2) == [A, B]
    assert index.search(dense(1, 0), {"partition": ["1"], "scene": ["other", "工具"]}, 5) == [B, C]
    assert index.search(dense(1, 0), {"partition": ["2"], "scene": ["工具"]}, 5) == []


def test_keyword_search_favours_the_rare_word_and_needs_a_shared_one(reopen):
    index = reopen()
    index.upsert(
        [
            point(A, {1: 1.0}),
            point(B, {4_000_000_000: 1.0}),
            point(C, {1: 1.0}),
            point(new_id(), {}),
        ]
    )
    assert index.search({4_000_000_000: 1.0, 1: 1.0}, {"partition": ["1"]}, 9)[0] == B
    assert index.search({7: 1.0}, {}, 9) == []


def test_points_are_replaced_removed_and_kept(reopen):
    index = reopen()
    index.upsert([point(A, dense(1, 0)), point(B, dense(0.8, 0.6)), point(C, dense(0.6, 0.8))])
    index.upsert([point(A, dense(0, 1), revision=7)])
    index.remove([B])
    index.optimize(threading.Event())
    index = reopen()
    assert (points_in(index), index.search(dense(1, 0), {}, 5)) == ({A: 7, C: 1}, [C, A])
    assert index.revisions([A, B]) == {A: 7}


@pytest.mark.parametrize("kind", ["edge", "server"])
def test_a_store_lists_and_deletes_its_own_indexes(kind, tmp_path):
    client = QdrantClient(":memory:")
    ours, theirs = (
        EdgeStore(tmp_path / name) if kind == "edge" else ServerStore(client, f"{name}-")
        for name in ("ours", "theirs")
    )
    for store, name in ((ours, "old"), (ours, "new"), (theirs, "old")):
        index = store.open(name)
        index.upsert([point(A, dense(1, 0))])
        index.close()
    ours.delete("old")
    assert (ours.names(), theirs.names()) == ({"new"}, {"old"})


def test_pages_follow_one_another_in_the_order_of_the_ids(reopen):
    index = reopen()
    index.upsert([point(id, dense(1, n), revision=n) for n, id in enumerate([C, A, B])])
    assert (index.page("", 2), index.page(C, 2)) == (({A: 1, B: 2}, C), ({C: 0}, ""))
    assert index.count() == 3


def test_a_mark_outlasts_a_restart(reopen):
    index = reopen()
    assert index.mark() == ""
    index.upsert([point(A, dense(1, 0))])
    index.set_mark("one")
    assert reopen().mark() == "one"


def test_the_embedded_index_drops_its_mark_while_a_crash_could_lose_a_point(tmp_path):
    index = EdgeIndex(tmp_path / "index")
    index.upsert([point(A, dense(1, 0))])
    index.set_mark("one")
    index.upsert([point(B, dense(1, 0))])
    assert index.mark() == ""
    index.close()


def test_a_server_that_is_down_is_reported_with_the_setting():
    index = ServerIndex(connect(f"http://127.0.0.1:{free_port()}", None), "test")
    with pytest.raises(IndexUnavailable, match="HINDSIGHT_QDRANT_URL"):
        index.search(dense(1, 0), {}, 1)


def test_the_embedded_index_serves_and_takes_changes_while_it_is_optimized(tmp_path):
    index = EdgeIndex(tmp_path / "index")
    index.upsert([point(A, dense(1, 0)), point(B, dense(0, 1))])

    class Meanwhile(threading.Event):
        def wait(self, seconds):
            index.upsert([point(C, dense(1, 0))])
            index.remove([A])
            assert index.search(dense(1, 0), {}, 1) == [C]
            return super().wait(seconds)

    index.optimize(Meanwhile())
    assert (points_in(index).keys(), [path.name for path in tmp_path.iterdir()]) == (
        {B, C},
        ["index"],
    )
    index.close()
