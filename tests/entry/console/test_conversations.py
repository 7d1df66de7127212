"""Finding a conversation, and reading it."""

import json
from datetime import UTC, datetime

import sqlalchemy as sa
from playwright.sync_api import expect

from app.core.record.models import Conversation
from app.entry.console.pages.conversations import TURNS_A_PAGE
from tests.entry.console.steps import (
    RIGHT,
    as_file,
    button,
    fill,
    follow,
    held_by,
    latest_conversation,
    press,
    report,
    told,
    unfold,
)
from tests.support.service import REFUND, REFUND_QUESTION, chat


def listed(page):
    return page.locator(".rows .title").all_inner_texts()


def test_words_and_filters_narrow_the_list_together(visit, admin, app):
    admin.rules(daily_token_budget=0)
    report(app, "Any hats?", user="ann", outcome="failure")
    report(app, "Red hats?", user="bob")
    report(app, "发票抬头可以改吗？", outcome="failure")
    report(admin.colleague("app", "till"), "Blue hats?", outcome="failure")
    page = visit(admin, "/conversations")
    for typed, found in (
        ({"q": "抬頭"}, ["发票抬头可以改吗？"]),
        ({"q": "hats", "user": "bob"}, ["Red hats?"]),
        ({"user": ""}, ["Blue hats?", "Red hats?", "Any hats?"]),
    ):
        fill(page, **typed)
        press(page, "Search")
        assert listed(page) == found
    for chosen in ({"outcome": "failure"}, {"app": "shop"}):
        with page.expect_navigation():
            fill(page, **chosen)
    assert listed(page) == ["Any hats?"]

    fill(page, q="zebra")
    press(page, "Search")
    expect(page.get_by_text("Nothing matches")).to_be_visible()
    page.go_back()
    assert (listed(page), held_by(page.get_by_role("search"))["q"]) == (["Any hats?"], "hats")


def test_days_and_times_are_those_of_the_readers_zone(visit, service, admin, app):
    report(app)
    evening = datetime(2026, 3, 1, 20, 30, tzinfo=UTC)
    ours = sa.update(Conversation).filter_by(workspace_id=service.workspace_id(admin.workspace))
    service.sql(ours.values(created_at=evening, updated_at=evening))
    page = visit(admin, "/conversations", by_form=True, timezone_id="Asia/Shanghai")
    expect(page.locator("time")).to_have_text("2026-03-02 04:30")
    for day, found in (("2026-03-01", []), ("2026-03-02", [REFUND_QUESTION])):
        fill(page, since=day, until=day)
        press(page, "Search")
        assert listed(page) == found


def test_a_mistyped_day_is_marked_and_the_search_is_kept(visit, admin, app):
    report(app)
    page = visit(admin, "/conversations")
    fill(page, q="refund", since="20261-03-01")
    button(page, "Search").click()
    expect(page.locator("[name=since]:invalid")).to_be_focused()
    fill(page, since="2026-03-01")
    press(page, "Search")
    assert (listed(page), held_by(page.get_by_role("search"))["q"]) == ([REFUND_QUESTION], "refund")


def test_it_reads_like_a_chat_beside_what_it_was_given_and_taught(visit, admin, app, llm):
    admin.write(), admin.fact("Refunds go to the card"), admin.example(REFUND_QUESTION, RIGHT)
    llm.script({"experiences": [{"problem": "A jacket came back", "right_action": "Ask the bank"}]})
    app.retrieve(run_id="r")
    app.reflect(run_id="r")
    page = visit(admin, latest_conversation(admin))
    expect(page.locator(".bubble")).to_contain_text(["Where is my refund?", "within 30 days"])
    expect(page.get_by_text("See also get_refund_status")).to_be_hidden()
    unfold(page, "Used a tool: get_return_policy")
    expect(page.get_by_text("See also get_refund_status")).to_be_visible()
    given, taught = page.locator("aside section").all()
    expect(given.locator("li")).to_contain_text([RIGHT, REFUND["right_action"], "to the card"])
    expect(taught).to_contain_text("Ask the bank")

    follow(given, REFUND["right_action"])
    follow(page, "Conversations that were given it")
    assert len(listed(page)) == 1


def test_a_long_conversation_has_pages_and_a_correction_stays_on_its_own(visit, admin):
    said = [text for n in range(TURNS_A_PAGE + 2) for text in (f"Question {n}?", f"Answer {n}.")]
    line = json.dumps({"conversation_id": "c", "messages": chat(*said)})
    page = visit(admin, "/conversations/import")
    fill(page, file=as_file(line, "a.jsonl"))
    press(page, "Import")
    page.goto(f"/console{latest_conversation(admin)}")
    expect(page.locator(".turn")).to_have_count(TURNS_A_PAGE)
    follow(page, "Later")
    last = page.locator(".turn").last
    fill(last, answer=RIGHT)
    press(last, "Save the correction")
    told(page, "Your correction is saved")
    expect(page.locator(".turn")).to_have_count(2)
    expect(last.locator("aside")).to_contain_text(RIGHT)

    follow(last, "Edit")
    unfold(page, "What was said")
    follow(page, "Open the conversation")
    expect(page.locator(".bubble", has_text=said[-1])).to_be_in_viewport()
    follow(page, "Earlier")
    expect(page.locator(".bubble").first).to_contain_text(said[0])


def test_an_old_conversation_shows_what_it_was_given_then(visit, admin, app):
    fact, lesson = admin.fact("Refunds take 7 days"), admin.write()
    app.retrieve(run_id="r")
    admin.edit(fact, text="Refunds take 15 days")
    admin.ok("DELETE", f"/experiences/{lesson['id']}")
    page = visit(admin, f"/conversations/{admin.read('/runs/r')['conversation_id']}")
    expect(page.locator("ul.given li")).to_contain_text([REFUND["right_action"], "take 7 days"])
