"""The Tests page: starting, stopping, and what has changed since the time before."""

import threading

from playwright.sync_api import expect

from tests.entry.console.steps import button, fill, follow, press, told
from tests.features.evaluation.test_replays import ANSWERS, heeding, replayed, teach_both
from tests.support.agent_model import says
from tests.support.service import chat, eventually


def test_the_results_say_what_broke_and_what_was_mended(visit, admin, agent, model):
    teach_both(admin, agent, model)
    replayed(admin)
    page = visit(admin, "/tests")
    for name, counts, changed in (
        ("ignores", "Failed 2", "as they are: Broke: 0. Mended: 0. New or still failing: 2."),
        ("follows", "Passed 2", "as they are: Broke: 0. Mended: 2."),
    ):
        page.goto("/console/tests/start")
        expect(page.get_by_text("Tests to ask: 2.")).to_be_visible()
        fill(page, model=name)
        press(page, "Start")
        expect(page.get_by_role("status")).to_have_text(counts)
        expect(page.get_by_text(changed)).to_be_visible()
    assert sorted(page.locator(".statement").all_inner_texts()) == sorted(ANSWERS.values())
    expect(page.get_by_text("What-if", exact=True)).to_be_visible()
    follow(page, "See those results")
    expect(page.get_by_role("status")).to_have_text("Failed 2")
    follow(page.locator("nav.main"), "Home")
    expect(page.locator("#figures b").last).to_have_text("0 / 2")


def test_a_test_is_written_started_stopped_and_removed(visit, service, admin, agent, model):
    agent.complete(chat("Hello"))
    eventually(lambda: admin.read("/reflections")["items"])
    released = threading.Event()
    model.reply = lambda request: released.wait(60) and says("Late.")
    page = visit(admin, "/tests")
    fill(page, question="[Urgent] When do you close?", expected="At 5.")
    press(page, "Add the test")
    follow(page, "Start the tests")
    press(page, "Start")
    eventually(lambda: len(model.requests) > 1)
    press(page, "Stop")
    released.set()
    told(page, "Stopped early")
    assert [x["status"] for x in admin.read("/replays")["items"]] == ["cancelled"]

    page.goto("/console/tests")
    page.agrees = False
    button(page, "Remove").click()
    page.agrees = True
    press(page, "Remove")
    expect(page.get_by_text("No tests yet")).to_be_visible()
    assert (len(page.asked), admin.read("/cases")["items"]) == (2, [])


def test_long_results_come_in_pages_with_the_failed_first(visit, admin, agent, model, monkeypatch):
    monkeypatch.setattr("app.entry.console.pages.tests.TESTS_A_PAGE", 2)
    teach_both(admin, agent, model)
    admin.send_json("/cases", messages=chat("Who won in 1966?"), expected="England.")
    page = visit(admin, f"/tests/results/{replayed(admin, model='follows')['id']}")
    expect(page.locator("li summary")).to_contain_text(["Who won in 1966?", "Passed"])
    follow(page, "Next page")
    expect(page.locator("li summary")).to_contain_text(["Passed"])
    expect(page.get_by_role("link", name="Next page")).to_have_count(0)


def test_a_mistake_is_not_called_fixed_while_its_test_fails(visit, admin, agent, model):
    replayed(admin)
    teach_both(admin, agent, model)
    page = visit(admin)
    expect(page.locator("#mistakes .tag")).to_have_text(
        ["Its fix is on, and not seen to work yet"] * 2
    )
    replayed(admin)
    page.reload()
    expect(page.locator("#mistakes .tag")).to_have_text(["Its fix is on, but a test fails"] * 2)
    follow(page, "a test fails")
    expect(page.get_by_text("New or still failing: 2.")).to_be_visible()
    expect(page.locator(".given").first).to_contain_text("Example")
    model.reply = heeding
    replayed(admin)
    follow(page.locator("nav.main"), "Home")
    expect(page.locator("#mistakes .tag")).to_have_text(["Fixed"] * 2)
