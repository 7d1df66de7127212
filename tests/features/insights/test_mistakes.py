import pytest

from tests.features.learning.hearing.conftest import NET, learns
from tests.support.service import REFUND, REFUND_QUESTION


@pytest.fixture(autouse=True)
def only_corrections_cost_calls(admin):
    admin.rules(reflect_sample_rate=0, selector="off", write_hints=False)


def mistakes(client, **params):
    return client.read("/insights", **params)["mistakes"]


def states(client):
    return [(x["people"], x["status"], x["why"]) for x in mistakes(client)]


@pytest.mark.database
def test_claims_count_by_people_in_whatever_words(admin, app, llm, talk):
    said = [
        *((user, NET) for user in ("ann", "ann", "bob")),
        ("cy", "Revenue is counted net of any refunds"),
        *((user, "The code for the north region is R03") for user in ("dee", "eve")),
        ("fay", "The code for the south region is R05"),
    ]
    for user, words in said:
        learns(llm, words)
        talk(app, words, user=user)
    first, *others = mistakes(admin)
    assert (first["title"], first["people"], first["runs"], first["status"]) == (NET, 3, 4, "open")
    assert [x["people"] for x in others] == [2, 1] and mistakes(admin, app="another") == []
    assert all(
        admin.read(f"/conversations/{id}")["outcome"] == "failure" for id in first["conversations"]
    )
    admin.send_json(f"/review/{first['experiences'][0]}", decision="approve")
    assert states(admin)[0] == (3, "unproven", None)


@pytest.mark.parametrize(("contradicts", "people"), [([], [2]), (["A"], [1, 1])])
def test_a_repeat_that_is_too_risky_to_merge_is_still_one_mistake(
    admin, app, llm, talk, contradicts, people
):
    learns(llm, "Returns are taken for 30 days")
    talk(app, "Returns are taken for 30 days", user="ann")
    learns(llm, "Returns are taken for 1 month", repeats=["A"], contradicts=contradicts)
    talk(app, "Returns are taken for 1 month", user="bob")
    assert len(admin.queue()) == 2 and [x["people"] for x in mistakes(admin)] == people


def test_a_fact_that_came_back_says_whether_it_was_served(admin, staff, app, llm, talk):
    learns(llm)
    talk(staff, NET, user="ann")
    assert states(admin) == [(1, "unproven", None)]
    talk(staff, NET, user="bob")
    assert states(admin) == [(2, "came_back", "not_followed")]
    [fact] = admin.lessons(kind="fact")
    admin.edit(fact, text=f"{NET}, always")
    assert states(admin) == [(2, "unproven", None)]
    talk(app, NET, user="cy")
    assert states(admin) == [(3, "came_back", "not_served")]


def test_a_lesson_that_was_served_to_no_avail_has_come_back(admin, app, llm):
    llm.script(
        {"experiences": [REFUND]}, {"experiences": [], "served": [{"lesson": 1, "relevant": True}]}
    )
    app.reflect(run_id="a")
    assert app.found(REFUND_QUESTION, run_id="b")
    app.reflect(run_id="b")
    assert states(admin) == [(2, "came_back", "not_followed")]
    assert mistakes(admin)[0]["title"] == REFUND["wrong_action"]
    assert [x["run_id"] for x in admin.read("/cases")["items"]] == ["b", "a"]
    admin.edit(admin.lessons()[0], status="active")
    assert states(admin) == [(2, "came_back", "not_followed")]


def test_a_taught_answer_is_a_mistake_and_a_confirmed_one_is_none(admin, app):
    for run, fields in (("a", {"answer": "On Friday."}), ("b", {"confirm": True})):
        app.reflect(run_id=run, input=f"Question {run}", outcome="unknown")
        admin.send_json(f"/runs/{run}/teach", **fields)
    assert [(x["title"], x["status"]) for x in mistakes(admin)] == [("Question a", "unproven")]
