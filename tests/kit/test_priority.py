from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack

import pytest

from app.kit import priority

BUSY, OTHER = 1, 2


@pytest.fixture(autouse=True)
def endless_rests(monkeypatch):
    monkeypatch.setattr(priority, "SLICE_SECONDS", -1)
    monkeypatch.setattr(priority, "REST_FOR_WORK", 1e12)
    monkeypatch.setattr(priority, "MAX_REST_SECONDS", 60)


def under_way(workspace_id, count):
    retrievals = ExitStack()
    for _ in range(count):
        retrievals.enter_context(priority.urgent(workspace_id))
    return retrievals


def test_long_work_waits_for_any_retrieval():
    with ThreadPoolExecutor(1) as pool:
        with under_way(OTHER, 1):
            work = pool.submit(list, priority.yielding("ab"))
            assert not wait([work], 0.1).done
        assert work.result(30) == ["a", "b"]


def test_a_busy_workspace_waits_for_a_quiet_one():
    with ThreadPoolExecutor(1) as pool, under_way(BUSY, 16):
        with under_way(OTHER, 1):
            work = pool.submit(list, priority.yielding_to_quieter("ab", BUSY))
            assert not wait([work], 0.1).done
        assert work.result(30) == ["a", "b"]


@pytest.mark.parametrize(("own", "others"), [(16, 0), (16, 16), (2, 1), (1, 16)])
def test_no_workspace_waits_for_itself_or_for_one_about_as_busy_or_busier(own, others):
    with ThreadPoolExecutor(1) as pool, under_way(BUSY, own), under_way(OTHER, others):
        assert pool.submit(list, priority.yielding_to_quieter("ab", BUSY)).result(30) == ["a", "b"]
