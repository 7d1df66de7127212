"""The queue: its order, its keys, and each kind of decision."""

import pytest
import sqlalchemy as sa
from playwright.sync_api import expect

from app.core.knowledge.models import Item
from tests.entry.console.steps import (
    button,
    fill,
    follow,
    history,
    posts_of,
    press,
    refused,
    told,
    unfold,
)
from tests.features.learning.hearing.conftest import NET, learns
from tests.support.policies import knows_policies
from tests.support.service import REFUND, REWORDED, chat


def waiting(app, names):
    return [app.write(problem=f"Case {name}", confidence=0.9) for name in names]


def statuses(client, items):
    return [client.item(item)["status"] for item in items]


def decide_by(page, keys):
    with page.expect_navigation():
        page.keyboard.type(keys)


def test_claims_stand_by_how_many_said_them(visit, service, admin, app, llm):
    north = "The code for the north region is R03"
    for user, words in (("ann", NET), ("bob", NET), ("cy", north)):
        learns(llm, words)
        app.send_json("/reflect", messages=chat("Revenue?", "120.", words, "Noted."), user=user)
        service.finish_learning()
    page = visit(admin, "/review")
    expect(page.locator(".queued")).to_contain_text(["Said by 2 people", "Said by one person"])
    press(page, "Approve")
    told(page, f"It is on now: Fact {NET}")
    assert app.facts_for() == [NET]


def test_keys_move_decide_edit_and_tick(visit, app, reviewer):
    items = waiting(app, "abcde")
    page = visit(reviewer, "/review")
    decide_by(page, "ja")
    decide_by(page, "r")
    page.keyboard.type("eRare ")
    page.keyboard.press("Escape")
    decide_by(page, "a")
    page.keyboard.type("xkx")
    press(page, "Reject ticked")
    expect(page.get_by_text("Nothing waits for review")).to_be_visible()
    assert statuses(app, items) == ["rejected", "active", "rejected", "active", "rejected"]
    assert app.item(items[1])["problem"] == "Rare Case b"


@pytest.mark.parametrize("act", ["Save, and decide later", "Test it"])
def test_after_saving_or_testing_the_fifth_card_a_approves_that_one(visit, app, reviewer, act):
    items = waiting(app, "abcdef")
    page = visit(reviewer, "/review")
    fifth = page.locator(".queued").nth(4)
    if act != "Test it":
        fill(fifth, right_action="Ask the bank")
    press(fifth, act)
    decide_by(page, "a")
    assert statuses(app, items) == ["pending", "active", *["pending"] * 4]


def test_only_a_card_that_was_seen_is_approved_and_a_double_click_counts_once(visit, app, reviewer):
    waiting(app, "abcdef")
    page = visit(reviewer, "/review")
    posts = posts_of(page)
    page.locator(".queued").last.scroll_into_view_if_needed()
    page.keyboard.press("a")
    expect(page.locator(".queued").first).to_be_in_viewport()
    button(page, "Approve").dispatch_event("click", {"detail": 2})
    assert posts == []

    with page.expect_navigation():
        page.evaluate("""() => {
            const press = () => document.querySelector("[data-key=a]").click();
            document.addEventListener("submit", (event) => {
                sessionStorage.sent = (sessionStorage.sent ?? "") + (event.defaultPrevented ? "-" : "+");
            });
            press(), press();
        }""")
    expect(button(page, "Undo")).to_be_visible()
    assert (page.evaluate("sessionStorage.sent"), len(reviewer.queue())) == ("+-", 5)


def test_a_decision_is_named_keeps_the_place_and_is_undone(visit, app, reviewer):
    items = waiting(app, "abcdef")
    page = visit(reviewer, "/review")
    card = page.locator(f"#card-{items[1]['id']}")
    fill(card, note="Checked with finance", right_action="Ask the bank")
    press(card, "Approve")
    told(page, "It is on now: Lesson Ask the bank")
    expect(page.get_by_role("status")).to_be_in_viewport()
    expect(page.locator(f"#card-{items[0]['id']}.current")).to_be_in_viewport()

    press(page, "Undo")
    expect(card).to_contain_text(REFUND["right_action"])
    assert history(reviewer, items[1])[:2] == [
        ("undone", "reviewer", None),
        ("approved", "reviewer", "Checked with finance"),
    ]
    button(page, "Close").click()
    expect(page.get_by_role("status")).to_have_count(0)


def test_a_bulk_decision_says_what_happened_to_each(visit, app, admin):
    kept, deleted, edited = waiting(app, "abc")
    page = visit(admin, "/review")
    press(page, "Approve ticked")
    told(page, "Tick at least one first.")
    admin.ok("DELETE", f"/experiences/{deleted['id']}")
    admin.edit(edited, right_action="Refund it twice")
    page.get_by_label("All", exact=True).check()
    press(page, "Approve ticked")
    expect(page.get_by_role("status").locator("p")).to_contain_text(
        ["On", "says the same: Lesson Refund it twice", "since it is in the bin"]
    )
    assert statuses(admin, [kept, edited]) == ["active", "pending"]
    page.go_back()
    expect(page.locator(".queued")).to_have_count(1)


def test_what_is_typed_is_not_left_unasked_and_enter_decides_nothing(visit, app, reviewer):
    items = waiting(app, "ab")
    page = visit(reviewer, "/review")
    page.agrees, posts = False, posts_of(page)
    fill(page.locator(".queued").first, note="Too vague")
    page.locator(".queued [name=note]").first.press("Enter")
    page.get_by_label("All", exact=True).check()
    page.locator("[data-key=x]").first.press("Enter")
    assert page.asked == []
    button(page, "Approve ticked").click()
    page.get_by_role("link", name="History").first.click()
    assert page.asked == ["What you have typed on this page is not saved. Go on?"] * 2
    assert (posts, statuses(app, items)) == ([], ["pending"] * 2)


def test_approving_what_a_colleague_has_decided_or_changed_is_refused(visit, app, admin, reviewer):
    edited, rejected = waiting(app, "ab")
    page = visit(reviewer, "/review")
    admin.send_json(f"/review/{rejected['id']}", decision="reject")
    fill(page, right_action="Ask the bank")
    press(page, "Approve")
    refused(page, "boss")
    expect(page.locator(".written", has_text="You typed")).to_contain_text("Ask the bank")

    admin.edit(edited, right_action="Refund it twice")
    press(page, "Approve")
    refused(page, "boss")
    expect(page.locator(".queued .wording")).to_contain_text("Refund it twice")
    assert statuses(admin, [edited, rejected]) == ["pending", "rejected"]


def test_a_version_is_overtaken_by_a_person_but_not_by_feedback(admin):
    item = admin.write()
    admin.run("success")
    assert admin.edit(item, tool="ledger", version=1)["version"] == 3
    late = {"decision": "reject", "version": 1}
    assert admin.post(f"/review/{item['id']}", json=late).status_code == 409


def test_clearing_the_second_page_leads_to_what_still_waits(visit, app, reviewer):
    waiting(app, range(21))
    page = visit(reviewer, "/review")
    follow(page, "Next page")
    press(page, "Reject")
    told(page, "It is off now:")
    expect(page.locator(".queued")).to_have_count(20)


@pytest.mark.parametrize(
    ("choice", "old_and_new"),
    [
        ("Use the new one", ["rejected", "active"]),
        ("Keep the old one", ["active", "rejected"]),
        ("Both are right", ["active", "active"]),
    ],
)
def test_a_conflict_is_one_decision_and_is_undone(
    visit, service, llm, app, admin, choice, old_and_new
):
    llm.compare = knows_policies
    items = [
        client.write(problem="Returns", right_action=f"Say that returns are taken for {days} days")
        for client, days in ((admin, 7), (app, 15))
    ]
    service.finish_jobs("compare")
    page = visit(admin, "/review")
    expect(page.locator(".queued .columns .panel")).to_contain_text(["15 days", "7 days"])
    press(page, choice)
    expect(page.get_by_text("Nothing waits for review")).to_be_visible()
    assert (statuses(admin, items), admin.read("/conflicts")["items"]) == (old_and_new, [])
    press(page, "Undo")
    expect(page.get_by_text("These contradict each other")).to_be_visible()
    assert statuses(admin, items) == ["active", "pending"]


def test_rewording_the_winner_of_a_conflict_can_keep_its_measurement(
    visit, service, llm, app, admin
):
    llm.compare = knows_policies
    admin.write(problem="Returns", right_action="Say that returns are taken for 7 days")
    new = app.write(problem="Returns", right_action="Say that returns are taken for 15 days")
    service.finish_jobs("compare")
    service.sql(sa.update(Item).filter_by(id=new["id"]).values(has_tallies=True))
    experiment = sa.select(Item.experiment).filter_by(id=new["id"])
    before = service.sql(experiment)
    page = visit(admin, "/review")
    fill(page, right_action="Say that we take returns for 15 days", keep_measurement=True)
    press(page, "Save, and use it")
    assert admin.item(new)["right_action"] == "Say that we take returns for 15 days"
    assert service.sql(experiment) == before


def test_undoing_the_refusal_of_a_replacement_leaves_one_fact(service, admin, llm, visit):
    staff = admin.colleague("app", "analyst", trusted=True)
    admin.fact("Revenue is gross of refunds", only_for="analyst")
    learns(llm, contradicts=["A"])
    staff.send_json("/reflect", messages=chat("Revenue?", "120.", NET, "Noted."))
    service.finish_learning()
    page = visit(admin, "/review")
    press(page, "Keep the old one")
    assert staff.facts_for() == ["Revenue is gross of refunds"]
    press(page, "Undo")
    expect(page.locator(".queued")).to_contain_text("gross of refunds")
    assert staff.facts_for() == [NET]


def test_a_card_has_its_evidence_its_test_and_its_proposed_scene(visit, admin, llm):
    admin.rules(review_all=True)
    steps = [{"tool": "get_refund_status", "output": "filler " * 200 + "Dates are in the ledger."}]
    taught = REFUND | {"quote": "dates are in the ledger", "scene": "报表生成"}
    llm.script({"experiences": [taught]}, "Soon.")
    [item] = admin.reflect(steps=steps, output="Soon.")["experiences"]
    page = visit(admin, "/review")
    expect(page.locator(".steps mark")).to_have_text("Dates are in the ledger")
    press(page, "Test it")
    unfold(page, "Its own mistake")
    expect(page.locator(".panel .tag.bad")).to_have_count(8)

    page.locator("main > .advanced > summary").click()
    press(page, "Add the scene")
    assert admin.item(item)["scene"] == "报表生成"


def test_look_alikes_are_merged(visit, admin):
    admin.write(), admin.write(**REWORDED), admin.send_json("/hygiene")
    page = visit(admin, "/review")
    boxes = page.locator("[name=ids]")
    boxes.last.check()
    press(page, "Merge ticked")
    refused(page)
    expect(boxes.last).to_be_checked()
    boxes.first.check()
    press(page, "Merge ticked")
    assert len(admin.lessons(status="active")) == 1
    page.go_back()
    expect(page.get_by_text("Nothing waits for review")).to_be_visible()
