"""One verdict on a workspace's lessons as a whole."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.core.knowledge.models import Item
from app.core.workspaces.rules import Rules
from app.features.feedback import experiments, statistics
from tests.support.service import REFUND, eventually

pytestmark = pytest.mark.database


@pytest.fixture
def store(admin):
    admin.rules(selector="off")
    admin.write()
    return admin


def headline(client):
    return client.read("/insights")["headline"]


def overall(client):
    return client.read("/insights")["measured"]["overall"]


def test_it_says_what_is_missing(store):
    assert "takes a holdout" in headline(store)
    store.rules(holdout_rate=0.2)
    assert "No conversation has matched" in headline(store)
    store.retrieve(REFUND["problem"])
    assert "no rating or complaint" in headline(store)
    store.run("failure", REFUND["problem"])
    assert "more conversations" in headline(store) and 300 < overall(store)["more_needed"] < 1500


def test_with_complaints_alone_it_finds_that_lessons_help(store):
    store.rules(holdout_rate=0.5)
    owed, complaints = {True: 0.5, False: 0.5}, 0
    for number in range(70):
        shown = bool(store.found(REFUND["problem"], conversation_id=str(number)))
        complains, owed[shown] = divmod(owed[shown] + (0.05 if shown else 0.85), 1)
        store.retrieve("That's wrong" if complains else "Thanks, bye", conversation_id=str(number))
        complaints += complains

    def counted():
        found = overall(store)
        return 70 - found["shown_succeeded"] - found["withheld_succeeded"] == complaints and found

    found = eventually(counted)
    assert (found["verdict"], found["shown"] + found["withheld"], found["counts_silence"]) == (
        "helps",
        70,
        True,
    )
    assert found["interval"][0] < 0.8 < found["interval"][1]
    assert headline(store).startswith("Lessons help: ") and store.read("/review")["items"] == []


def test_a_conversation_counts_once_and_fails_if_any_later_turn_does(store):
    store.rules(holdout_rate=1e-9)
    for turn, question in enumerate(
        ["How tall is a giraffe?", *[REFUND["problem"]] * 2, "And a zebra?"]
    ):
        store.retrieve(question + " " * turn, run_id=str(turn), conversation_id="c")
    seen = []
    for run_id, outcome in (
        ("0", "failure"),
        ("1", "success"),
        ("2", "success"),
        ("3", "failure"),
        ("3", "success"),
    ):
        store.send_json("/feedback", run_id=run_id, outcome=outcome)
        seen.append((overall(store)["shown"], overall(store)["shown_succeeded"]))
    assert seen[2:] == [(1, 1), (1, 0), (1, 1)]


@given(st.text(max_size=8), st.lists(st.lists(st.sampled_from("abcd"), unique=True), max_size=6))
def test_a_conversation_keeps_its_sides_and_one_without_lessons_gets_none(conversation, turns):
    sides, seen = experiments.Sides(), {}
    for ids in filter(None, turns):
        lessons = [Item(id=id, experiment=0, verdict="undecided") for id in ids]
        sides = experiments.draw_sides(sides, lessons, conversation, Rules(holdout_rate=0.4))
        for id in ids:
            assert seen.setdefault(id, sides.withholds(id)) == sides.withholds(id)
        assert all(seen.values()) or not sides.overall["withheld"]


def test_an_app_that_reports_only_when_it_got_lessons_gets_no_verdict():
    found = statistics.estimate({"0.2": [320, 240, 0, 0]}, {"0.2": (1600, 400)})
    assert (found.verdict, found.uneven) == ("undecided", True)


def test_a_first_lesson_is_not_blamed_for_a_turn_that_a_second_one_came_to(store):
    store.rules(holdout_rate=1e-9)
    first, second = (
        store.lessons()[0],
        store.write(problem="How tall is a giraffe?", right_action="Five metres"),
    )
    for lesson in (first, second):
        store.retrieve(lesson["problem"], run_id=lesson["id"], conversation_id="c")
    for lesson, outcome in ((first, "success"), (second, "failure")):
        store.send_json("/feedback", run_id=lesson["id"], outcome=outcome)
    effects = [store.read(f"/experiences/{x['id']}/effect") for x in (first, second)]
    assert [found["shown_succeeded"] for found in (*effects, overall(store))] == [1, 0, 0]


def test_a_conversation_counts_once_when_its_first_retrievals_run_side_by_side(store):
    store.rules(holdout_rate=0.5)

    def ask(number):
        store.retrieve(REFUND["problem"], run_id=str(number), conversation_id=str(number // 8))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(ask, range(40)))
    store.send_json("/feedback", run_id="0", outcome="failure")
    found = overall(store)
    assert found["counts_silence"] and found["shown"] + found["withheld"] == 5
