from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.core.knowledge import confidence
from app.core.knowledge.models import Item
from app.core.record.verdicts import Verdict
from app.core.workspaces.rules import Rules
from app.features.feedback import experiments, service, statistics
from app.kit.clock import now
from tests.support.service import REFUND

ORDERS = "Show my recent orders"


@pytest.fixture
def measuring(admin):
    admin.rules(holdout_rate=0.5, selector="off")
    return admin


def traffic(
    client,
    runs,
    without,
    with_it,
    query=REFUND["problem"],
    stop=lambda: False,
    reported=lambda shown, won: True,
):
    """Each side succeeds at exactly its rate, evenly spread, so no luck is in the result."""
    owed = {True: 0.5, False: 0.5}
    for run in range(runs):
        reply = client.retrieve(query)
        shown = bool(reply["experiences"])
        won, owed[shown] = divmod(owed[shown] + (with_it if shown else without), 1)
        if reported(shown, won):
            client.send_json(
                "/feedback",
                retrieval_id=reply["retrieval_id"],
                outcome="success" if won else "failure",
            )
        if run % 5 == 4 and stop():
            return


def effect(client, lesson):
    return client.read(f"/experiences/{lesson['id']}/effect")


def simulated(runs, without, with_it):
    """A lesson after so many runs under the product's own rules, each side at exactly its rate."""
    rules, at, owed = Rules(holdout_rate=0.2), now(), {True: 0.5, False: 0.5}
    counts = dict.fromkeys(("experiment", "hit_count", "succeeded", "failed"), 0)
    lesson = Item(
        id="x", status="active", verdict="undecided", tallies={}, review_reasons=[], **counts
    )
    confidence.anchor(lesson, 0.6, at)
    for run in range(runs):
        side = experiments.draw_sides(experiments.Sides(), [lesson], str(run), rules).lessons["x"]
        withheld = side["withheld"]
        won, owed[withheld] = divmod(owed[withheld] + (without if withheld else with_it), 1)
        outcome = "success" if won else "failure"
        if not withheld:
            service.step(lesson, Verdict(outcome=outcome), {}, rules, at)
        lesson.tallies = experiments.tallied(lesson.tallies, str(side["rate"]), withheld, outcome)
        experiments.judge(lesson, lesson.tallies, {})
        if lesson.status != "active":
            break
    return lesson


@pytest.mark.parametrize(("without", "with_it"), [(0.7, 0.5), (0.95, 0.8)])
def test_a_small_harm_is_found(without, with_it):
    lesson = simulated(1500, without, with_it)
    low, high = statistics.estimate(lesson.tallies).interval
    assert (lesson.status, lesson.verdict) == ("pending", "harms")
    assert low < with_it - without < high < 0.02


def test_a_lesson_that_lifts_a_hard_task_survives_the_steps_and_is_withheld_less():
    lesson = simulated(1000, 0.3, 0.55)
    assert (lesson.status, lesson.verdict) == ("active", "helps")
    rules = Rules(holdout_rate=0.2)
    draws = (
        experiments.draw_sides(experiments.Sides(), [lesson], str(n), rules) for n in range(2000)
    )
    assert 70 < sum(sides.withholds("x") for sides in draws) < 130


def test_a_neutral_lesson_gets_no_verdict():
    assert simulated(3000, 0.7, 0.7).verdict == "undecided"


def test_a_harmful_lesson_is_withdrawn_with_its_evidence(measuring):
    lesson = measuring.write()
    traffic(
        measuring, 300, 0.9, 0.2, stop=lambda: effect(measuring, lesson)["verdict"] != "undecided"
    )
    [queued] = measuring.read("/review")["items"]
    assert (queued["status"], queued["reasons"][-1]["code"]) == ("pending", "harms")
    assert queued["reasons"][-1]["code"] == "harms"
    found = effect(measuring, lesson)
    assert found["interval"][0] < -0.7 < found["interval"][1] < 0.02 and found["warning"] is None
    measuring.send_json(f"/review/{lesson['id']}", decision="approve")
    found = effect(measuring, lesson)
    assert (found["verdict"], found["shown"]) == ("undecided", 0)


def test_a_lesson_that_helps_does_not_decay_until_its_advice_changes(measuring):
    lesson = measuring.write()
    traffic(measuring, 300, 0.05, 0.7, stop=lambda: effect(measuring, lesson)["verdict"] == "helps")
    assert measuring.item(lesson)["status"] == "active"
    later = (now() + timedelta(days=900)).isoformat()
    assert measuring.send_json("/decay", dry_run=True, as_of=later)["changes"] == []
    measuring.edit(lesson, confidence=0.7)
    assert effect(measuring, lesson)["verdict"] == "helps"
    measuring.edit(lesson, right_action="Ask the bank")
    found = effect(measuring, lesson)
    assert (found["verdict"], found["withheld_without_outcome"]) == ("undecided", 0)


def test_outcomes_that_go_missing_on_one_side_are_noticed_and_block_a_verdict(measuring):
    lesson = measuring.write()

    def is_uneven():
        return effect(measuring, lesson)["uneven"] and measuring.read("/review")["items"]

    traffic(
        measuring, 300, 0.15, 0.15, reported=lambda shown, won: won or not shown, stop=is_uneven
    )
    found = effect(measuring, lesson)
    assert (found["verdict"], found["uneven"]) == ("undecided", True)
    assert found["lift"] > 0.5 and found["withheld_without_outcome"] == 0
    assert is_uneven()[0]["reasons"][0]["code"] == "uneven_outcomes"


def test_the_holdout_is_fixed_for_a_run_and_a_changed_verdict_counts_once(admin):
    admin.rules(holdout_rate=0.5)
    lesson = admin.write()
    run_id = next(f"run-{n}" for n in range(99) if not admin.found(run_id=f"run-{n}"))
    admin.rules(holdout_rate=0.0001)
    assert admin.found("Has my refund arrived?", run_id=run_id) == []
    for outcome in ("success", "failure"):
        admin.send_json("/feedback", run_id=run_id, outcome=outcome)
    found = effect(admin, lesson)
    assert (found["withheld"], found["withheld_succeeded"], found["withheld_without_outcome"]) == (
        1,
        0,
        0,
    )
    assert admin.item(lesson)["hit_count"] == 0


def test_never_call_this_tool_does_not_reach_a_prompt_unreviewed(measuring, llm):
    app = measuring.colleague("app")
    ban = {
        "problem": ORDERS,
        "wrong_action": "Called search_orders",
        "right_action": "Never call search_orders",
        "confidence": 0.8,
    }
    llm.script({"experiences": [ban]})
    for number, error in enumerate(["Error: timed out", *["Error: bad cursor"] * 4]):
        app.reflect(
            input=ORDERS, steps=[{"tool": "search_orders", "output": error}], run_id=f"r{number}"
        )
        app.run("success", ORDERS)
        assert (
            app.retrieve(ORDERS)["prompt"] == ""
            and app.send_json("/dify/retrieval", query=ORDERS)["records"] == []
        )
    measuring.send_json("/hygiene")
    assert measuring.send_json("/suggestions")["items"] == []
    [held] = app.lessons()
    assert (held["status"], held["evidence"], held["reasons"][0]["code"]) == (
        "pending",
        5,
        "avoids_action",
    )

    # Even approved by mistake, it does not last.
    measuring.send_json(f"/review/{held['id']}", decision="approve")
    traffic(app, 300, 0.95, 0.2, ORDERS, stop=lambda: app.item(held)["status"] != "active")
    assert (effect(app, held)["verdict"], app.found(ORDERS)) == ("harms", [])


arm = st.tuples(st.integers(0, 3000), st.floats(0, 1)).map(
    lambda pair: [pair[0], int(pair[0] * pair[1])]
)


@given(arm, arm)
def test_the_interval_holds_the_lift_and_mirrors_when_the_sides_swap(first, second):
    found, swapped = (
        statistics.estimate({"0.5": first + second}),
        statistics.estimate({"0.5": second + first}),
    )
    assert -1 <= found.interval[0] <= (found.lift or 0) <= found.interval[1] <= 1
    assert found.interval == pytest.approx((-swapped.interval[1], -swapped.interval[0]))


def test_a_change_of_rate_during_a_change_of_traffic_is_no_lift():
    assert statistics.estimate(
        {"0.5": [500, 100, 500, 100], "0.05": [950, 855, 50, 45]}
    ).lift == pytest.approx(0)
