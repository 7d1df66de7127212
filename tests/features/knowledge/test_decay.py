from datetime import timedelta
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st

from app.core.knowledge import confidence
from app.core.knowledge.models import Item
from app.core.workspaces.rules import Rules
from app.entry.wiring.tasks import tasks_for
from app.kit.clock import now
from app.kit.jobs import schedule
from tests.support.service import eventually

pytestmark = pytest.mark.database


def age(service, lesson, days):
    service.sql(
        sa.update(Item).filter_by(id=lesson["id"]).values(anchored_at=now() - timedelta(days=days))
    )


def test_a_dry_run_shows_each_layers_half_life_and_changes_nothing(reviewer):
    general, domain = (
        reviewer.write(confidence=0.8),
        reviewer.write(confidence=0.8, domain="finance"),
    )
    report = reviewer.send_json(
        "/decay", dry_run=True, as_of=(now() + timedelta(days=365)).isoformat()
    )
    after = {change["id"]: change["after"] for change in report["changes"]}
    assert after == pytest.approx(
        {general["id"]: 0.4, domain["id"]: 0.8 * 0.5 ** (365 / 90)}, abs=1e-3
    )
    assert (report["decayed"], report["archived"], reviewer.item(domain)) == (2, 1, domain)
    assert reviewer.post("/decay", json={"as_of": "2040-01-01"}).json()["field"] == "as_of"


def test_running_it_again_changes_nothing(service, reviewer):
    lesson = reviewer.write(confidence=0.8, domain="finance")
    age(service, lesson, 90)
    assert [reviewer.ok("POST", "/decay")["decayed"] for _ in range(3)] == [1, 0, 0]
    assert reviewer.item(lesson)["confidence"] == 0.4


def test_adoption_restarts_the_clock(service, reviewer):
    lesson = reviewer.write(confidence=0.8, domain="finance")
    age(service, lesson, 90)
    reviewer.run("success")
    assert (reviewer.ok("POST", "/decay")["decayed"], reviewer.item(lesson)["confidence"]) == (
        0,
        0.42,
    )


def test_the_schedule_archives_a_faded_lesson_and_runs_once_a_period(service, reviewer):
    lesson = reviewer.write(domain="finance")
    age(service, lesson, 200)
    service.make_due("decay")
    assert schedule.enqueue_due(service.rt.db, tasks_for(service.rt), now()) == []
    eventually(lambda: reviewer.item(lesson)["status"] == "archived")
    assert reviewer.found() == []
    assert reviewer.edit(lesson, status="active")["confidence"] == 0.6


@given(st.floats(0, 1), st.floats(0, 2000), st.floats(0, 2000), st.sampled_from([None, "finance"]))
def test_decay_in_two_stretches_equals_decay_in_one(start, first, second, domain):
    began = now()
    lesson = SimpleNamespace(
        is_steady=False,
        verdict="undecided",
        domain=domain,
        anchor_confidence=start,
        anchored_at=began,
    )
    midway, end = began + timedelta(days=first), began + timedelta(days=first + second)
    at_once = confidence.decayed(lesson, Rules(), end)
    confidence.anchor(lesson, confidence.decayed(lesson, Rules(), midway), midway)
    assert confidence.decayed(lesson, Rules(), end) == pytest.approx(at_once, abs=2e-4)


@given(st.floats(0, 0.8), st.lists(st.sampled_from(["success", "failure", "unknown"]), max_size=80))
def test_steps_keep_an_unreviewed_lesson_between_zero_and_the_cap(value, outcomes):
    for outcome in outcomes:
        value = confidence.stepped(
            value, confidence.step_for(outcome, Rules()), Rules(), reviewed=False
        )
        assert 0 <= value <= 0.8
