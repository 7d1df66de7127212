"""What is suggested follows the lessons behind it, and is offered once."""

import pytest

from tests.features.insights.test_insights import ONE_MISTAKE
from tests.support.service import REFUND

pytestmark = pytest.mark.database


@pytest.fixture
def lessons(admin, app, llm):
    admin.rules(write_hints=False)
    llm.script({"title": "Today's rate", "text": "The old advice"})
    return [
        app.write(problem=f"Case {n}", wrong_action=wrong, right_action=right)
        for n, (wrong, right) in enumerate(ONE_MISTAKE[:5])
    ]


def look(client, **fields):
    return client.send_json("/suggestions", **fields)["items"]


def offered(client):
    return [(x["app"], x["status"]) for x in client.read("/suggestions")["items"]]


def decide(client, suggestion, status):
    client.ok("PATCH", f"/suggestions/{suggestion['id']}", json={"status": status})


@pytest.mark.parametrize(
    "change",
    [
        {"right_action": "Use the exchange rate on the payment date"},
        {"status": "archived"},
        {"expires_at": "2020-01-01"},
    ],
)
def test_a_change_to_one_of_its_lessons_withdraws_it_until_it_is_written_anew(
    admin, llm, lessons, change
):
    assert [x["text"] for x in look(admin)] == ["The old advice"]
    admin.edit(lessons[0], **change)
    assert offered(admin) == []
    llm.script({"title": "Today's rate", "text": "The new advice"})
    assert (
        [x["text"] for x in look(admin)] == [x["text"] for x in look(admin)] == ["The new advice"]
    )
    [prompt] = llm.prompts()
    assert lessons[0]["right_action"] not in prompt


def test_past_the_budget_it_is_worded_without_the_model(admin, llm, lessons):
    admin.rules(daily_token_budget=0)
    [suggestion] = look(admin)
    assert suggestion["text"] in [x["right_action"] for x in lessons] and llm.chats == []


def test_it_outlasts_what_leaves_the_advice_as_it_was(admin, lessons):
    first, second, third, *_ = lessons
    look(admin)
    admin.edit(first, confidence=0.7, right_action="Never mind")
    admin.send_json(f"/experiences/{first['id']}/restore", version=1, wording_only=True)
    admin.send_json(f"/experiences/{second['id']}/links", kind="merge", other_id=third["id"])
    assert offered(admin) == [(None, "open")]


def test_an_applied_one_stays_whatever_becomes_of_its_lessons(admin, lessons):
    decide(admin, *look(admin), "applied")
    admin.edit(lessons[0], right_action=REFUND["right_action"])
    look(admin, app="shop")
    assert offered(admin) == [(None, "applied")]


@pytest.mark.parametrize("apps", [(None, "shop", None), ("shop", None, "shop")])
@pytest.mark.parametrize("status", ["open", "applied", "dismissed"])
def test_naming_an_app_offers_the_advice_once_and_a_decision_holds(admin, lessons, apps, status):
    for name in apps:
        [suggestion] = look(admin, app=name)
    decide(admin, suggestion, status)
    look(admin)
    assert offered(admin) == ([] if status == "dismissed" else [("shop", status)])
