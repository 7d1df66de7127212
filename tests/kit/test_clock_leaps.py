from datetime import timedelta

import pytest

from app.entry.wiring.tasks import tasks_for
from app.kit.clock import now
from app.kit.jobs import leaps, schedule

YEAR = timedelta(days=365)


@pytest.fixture
def store(start, remote_embeddings):
    service = start(remote_embeddings)
    service.make_due("decay")
    return service


def due(service, at):
    return schedule.enqueue_due(service.rt.db, tasks_for(service.rt), at)


def test_a_clock_a_year_ahead_decays_nothing_and_the_timers_recover(store):
    ahead = due(store, now() + YEAR)
    assert "hygiene" in ahead and not {"decay", "expire", "lapse"} & {*ahead}
    assert "hygiene" in due(store, now())
    assert {"decay", "hygiene"} <= {*due(store, now() + timedelta(days=2))}


def test_a_new_time_is_believed_after_a_day(store):
    later = now() + YEAR
    assert "decay" not in due(store, later) + due(store, later + timedelta(hours=23))
    assert "decay" in due(store, later + timedelta(hours=25))


def test_readyz_names_a_leap(store, monkeypatch):
    monkeypatch.setattr(leaps, "now", lambda: now() + YEAR)
    ready = store.operator.read("/readyz")
    assert ready["status"] == "degraded" and "clock" in ready["reasons"][0]
