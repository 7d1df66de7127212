"""A list shows why a conversation is in it, is sorted as it shows, and opens at that turn."""

import json
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa
from playwright.sync_api import expect

from app.core.record.models import Conversation
from app.features.learning.models import Reflection
from tests.entry.console.steps import fill, follow, go, press, report
from tests.support.service import chat

pytestmark = pytest.mark.database


def long_conversation(admin):
    said = [text for n in range(1, 41) for text in (f"Question {n} on the hat?", f"Answer {n}.")]
    said[62] = "Well now. " * 40 + "Are the <b>parcels</b> insured? " + "Just so. " * 40
    said[65] = "发票抬头可以在订单页修改。"
    said[68] = "Which companies take ＶＩＳＡ?"
    line = json.dumps({"conversation_id": "c", "messages": chat(*said)})
    admin.ok("POST", "/conversations/import", content=line)


def test_a_search_shows_the_line_and_opens_at_its_turn(visit, admin):
    long_conversation(admin)
    page = visit(admin, "/conversations")
    for typed, line, marks in (
        ("the parcel", "Are the <b>parcels</b> insured?", ["the", "parcels"]),
        ("抬頭", "发票抬头可以", ["抬头"]),
        ("company visa", "Which companies", ["companies", "ＶＩＳＡ"]),
        ("visa 发票抬头", "在订单页", ["发票抬头"]),
    ):
        fill(page, q=typed)
        press(page, "Search")
        expect(page.locator(".match")).to_contain_text(line)
        expect(page.locator(".match mark")).to_have_text(marks)
        assert len(page.locator(".match").inner_text()) < 200
        go(page.locator(".rows a"))
        expect(page.locator(".turn:target")).to_contain_text(line)
        expect(page.locator(".turn:target mark", has_text=marks[-1])).to_be_in_viewport()
        page.go_back()


def test_a_word_in_a_tools_result_is_unfolded(visit, admin, app):
    report(app, steps=[{"tool": "track", "input": {"id": 7}, "output": "Held at customs"}])
    page = visit(admin, "/conversations?q=customs")
    go(page.locator(".rows a", has_text="Held at customs"))
    expect(page.locator("pre mark")).to_be_visible()


def test_a_filtered_list_opens_at_the_mistake_or_where_the_item_was_given(visit, admin, app):
    admin.rules(daily_token_budget=0)
    lesson = admin.write()
    report(app, "Any hats?", conversation_id="c")
    report(app, "Any coats?", conversation_id="c", outcome="failure")
    app.retrieve(conversation_id="c", run_id="r")
    page = visit(admin)
    for query, words in (("outcome=failure", "Any coats?"), (f"given={lesson['id']}", "refund")):
        page.goto(f"/console/conversations?{query}")
        go(page.locator(".rows a"))
        expect(page.locator(".turn:target .bubble").first).to_contain_text(words)


def test_the_pages_are_in_the_order_of_their_times_and_the_api_keeps_its_own(
    visit, service, admin, app
):
    admin.rules(daily_token_budget=0)
    for n in range(7):
        report(app, f"Hat {n}?", outcome=("failure", "success", "unknown")[n % 3])
    made = admin.read("/conversations")["items"]
    for one, days in zip(reversed(made), (9, 1, 5, 5, 5, 7, 0), strict=True):
        at = datetime(2026, 3, 1, tzinfo=UTC) + timedelta(days)
        service.sql(sa.update(Conversation).filter_by(id=one["id"]).values(updated_at=at))
    for query in ("", "&q=hat"):
        page, shown = visit(admin, f"/conversations?limit=3{query}"), []
        for is_last in (False, False, True):
            shown += page.locator(".rows .title").all_inner_texts()
            if not is_last:
                follow(page, "Next page")
        assert shown == [f"Hat {n}?" for n in (0, 5, 4, 3, 2, 1, 6)]
    rest = admin.read("/conversations", cursor=made[2]["id"])["items"]
    assert [x["question"] for x in rest] == [f"Hat {n}?" for n in (3, 2, 1, 0)]


def test_the_learning_log_names_each_turn_and_links_to_it(visit, service, admin, app):
    asked = ["Do you sell any hats at all?", "When does my parcel come?", "Is it insured?"]
    said = []
    for question, outcome in zip(asked, ("success", "failure", "success"), strict=True):
        said += [question, f"Answer {len(said)}."]
        app.send_json("/reflect", messages=chat(*said), conversation_id="c", outcome=outcome)
    service.finish_learning()
    # Learning may begin long after the answer came, as it does for an import.
    service.sql(sa.update(Reflection).values(created_at=datetime.now(UTC) + timedelta(hours=1)))
    page = visit(admin, "/conversations/learning")
    expect(page.locator("article .item b")).to_have_text(asked[::-1])
    times = page.locator("article time").all_inner_texts()
    assert times == sorted(times, reverse=True)
    for number, question in enumerate(reversed(asked)):
        follow(page.locator("article").nth(number), "Open the conversation")
        expect(page.locator(".turn:target .bubble").first).to_contain_text(question)
        page.go_back()
