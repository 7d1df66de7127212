"""Facts, examples, trust and claims, in a browser."""

from playwright.sync_api import expect

from tests.features.hearing.conftest import NET, learns
from tests.support.service import REFUND_QUESTION, chat


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def test_a_fact_and_an_example_are_written_found_and_edited(admin, app, visit):
    lesson, page = admin.write(), visit(admin, "/library")
    page.get_by_role("link", name="Write a fact").click()
    page.get_by_role("textbox", name="Fact").fill("The password: hunter22")
    page.get_by_label("Served to").select_option("shop")
    press(page, "Save")
    expect(page.get_by_role("status")).to_contain_text("placeholder")
    page.get_by_text("Edit", exact=True).click()
    page.get_by_role("textbox", name="Fact").fill(NET)
    page.get_by_label("Served to").select_option("")
    press(page, "Save")
    expect(page.locator("dd.do")).to_have_text(NET)
    assert admin.facts_for() == [NET]

    page.goto("/console/library/new?kind=example")
    page.get_by_label("Question").fill(REFUND_QUESTION)
    page.get_by_label("Answer").fill("In five days.")
    press(page, "Save")
    page.goto("/console/library")
    page.get_by_role("link", name="Examples (1)").click()
    expect(page.locator(".list")).to_contain_text("In five days.")

    page.goto(f"/console/lessons/{lesson['id']}")
    page.get_by_text("Edit", exact=True).click()
    page.get_by_label("In every prompt").select_option("true")
    press(page, "Save")
    expect(page.get_by_role("status")).to_contain_text("Saved")
    assert len(app.facts_for("Hello there")) == 2


def test_a_claim_shows_how_many_said_it_and_an_app_can_be_trusted(service, admin, app, llm, visit):
    learns(llm)
    for user in ("ann", "bob"):
        app.send_json("/reflect", messages=chat("Revenue?", "120.", NET, "Noted."), user=user)
    service.finish_learning()
    page = visit(admin, "/review")
    expect(page.locator(".queued")).to_contain_text("Said by 2 people")
    press(page, "Approve")
    expect(page.get_by_role("status")).to_contain_text("Approved")
    assert app.facts_for() == [NET]

    page.goto("/console/setup")
    page.get_by_label("Name of the app or person").fill("analyst")
    page.get_by_label("Only our own staff").check()
    press(page, "Create")
    page.locator("#keys li", has_text="shop").get_by_role("button", name="Trust").click()
    expect(page.locator("#keys .tag.good")).to_have_count(2)
    trusted = {x["name"] for x in admin.read("/apps")["items"] if x["trusted"]}
    assert trusted == {"analyst", "shop"}


def test_undoing_the_refusal_of_a_replacement_leaves_one_fact(service, admin, llm, visit):
    staff = admin.colleague("app", "analyst", trusted=True)
    admin.fact("Revenue is gross of refunds", only_for="analyst")
    learns(llm, contradicts=["A"])
    staff.send_json("/reflect", messages=chat("Revenue?", "120.", NET, "Noted."))
    service.finish_learning()
    page = visit(admin, "/review")
    expect(page.locator(".queued")).to_contain_text("gross of refunds")
    press(page, "Reject")
    expect(page.get_by_role("status")).to_contain_text("gross of refunds")
    assert staff.facts_for() == ["Revenue is gross of refunds"]
    press(page, "Undo")
    expect(page.locator(".queued")).to_contain_text("The one that it replaced")
    assert staff.facts_for() == [NET]
