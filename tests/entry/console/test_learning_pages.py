"""Evidence, merges, trials, the overall verdict and the gateway's set-up, in a browser."""

import sqlalchemy as sa
from playwright.sync_api import expect

from app.core.lessons.models import Lesson
from tests.entry.console.test_in_a_browser import press
from tests.support.provider import Held, Http
from tests.support.routes import merge_as_before
from tests.support.service import REFUND, REWORDED, Client, chat, eventually


def test_the_quotation_is_marked_in_its_step_and_a_trial_ends_without_a_reload(visit, admin, llm):
    admin.rules(review_all=True)
    steps = [{"tool": "get_refund_status", "output": "filler " * 200 + "Dates are in the ledger."}]
    llm.script({"experiences": [REFUND | {"quote": "dates are in the ledger"}]}, "Soon.")
    admin.reflect(steps=steps, output="Soon.")
    page = visit(admin, "/review")
    expect(page.locator(".trace mark")).to_have_text("Dates are in the ledger")
    press(page, "Try it")
    expect(page.get_by_role("status")).to_contain_text("came back 4 of 4 times", timeout=30_000)
    page.get_by_text("Its own case").click()
    expect(page.locator(".panel .tag.bad")).to_have_count(8)


def test_look_alikes_are_merged_and_an_old_merge_is_undone(visit, service, admin):
    kept, lost = (
        admin.write(problem=f"An invoice for {land}", right_action=f"Ask {land}")
        for land in ("Peru", "Chad")
    )
    merge_as_before(service, admin, kept, lost)
    admin.write(), admin.write(**REWORDED), admin.send_json("/hygiene")
    page = visit(admin, "/review")
    press(page, "Undo the merge")
    expect(page.get_by_role("status")).to_have_text("The merge is undone.")
    press(page, "Merge all 2")
    expect(page.get_by_text("Nothing waits for review")).to_be_visible()
    assert (admin.lesson(lost)["status"], len(admin.lessons(status="active"))) == ("active", 3)


def test_the_overview_offers_the_holdout_and_says_that_learning_has_stopped(visit, admin, llm):
    admin.write()
    llm.script(Http(401, headers={"Retry-After": "600"}))
    admin.reflect(wait=False)
    eventually(lambda: admin.read("/insights")["learning_stopped"])
    page = visit(admin)
    expect(page.get_by_role("alert")).to_contain_text("Learning has stopped. The LLM answered 401")
    press(page, "Start a holdout of 20%")
    expect(page.locator("main h2").first).to_contain_text("No conversation has matched a lesson")
    assert admin.read("/settings")["holdout_rate"] == 0.2


def test_set_up_shows_what_to_paste_into_dify_and_confirms_the_first_call(
    visit, service, admin, model
):
    page = visit(service.operator, "/setup")
    page.get_by_label("Name of the app or person").fill("bot")
    page.get_by_label("In workspace").fill(admin.workspace)
    press(page, "Create")
    address, key, call_type = page.locator("dl code").all_inner_texts()
    assert (address, call_type) == (f"{service.url}/v1", "Tool Call")
    assert Client(service.url, key).complete(chat("ping")).is_success
    expect(page.get_by_role("status")).to_have_text("The first call has arrived.")


def test_a_queued_reflection_ends_without_a_reload(visit, admin, llm):
    llm.script(held := Held({"experiences": [REFUND]}))
    admin.reflect(wait=False)
    page = visit(admin, "/reflections")
    expect(page.locator("[data-refresh]")).to_have_count(1)
    held.released.set()
    expect(page.get_by_role("link", name=REFUND["right_action"])).to_be_visible(timeout=30_000)


def test_the_overview_lists_the_harmful_lesson_before_six_that_help(visit, service, admin):
    harmful, *_ = (admin.write(problem=f"Case {name}") for name in "abcdefg")
    measured = sa.update(Lesson).filter_by(app_id=harmful["app_id"]).values(has_tallies=True)
    service.sql(measured.values(verdict="helps"))
    service.sql(measured.filter_by(id=harmful["id"]).values(verdict="harms"))
    expect(visit(admin).locator(".list li").first).to_have_text("Case aHarms")


def test_a_dismissed_suggestion_stays_away_until_that_is_undone(visit, admin, llm):
    llm.script({"title": "Refund dates", "text": "Give the refund's date."})
    lessons = [admin.write(problem=f"{REFUND['problem']} ({n})") for n in ("card", "bank", "cash")]
    page = visit(admin, "/suggestions")
    press(page, "Look now")
    press(page, "Dismiss")
    page.get_by_label("App").fill("boss")
    press(page, "Look now")
    expect(page.get_by_text("No suggestions yet")).to_be_visible()

    press(page, "Undo")
    expect(page.locator("article li")).to_have_count(3)
    admin.ok("DELETE", f"/experiences/{lessons[0]['id']}")
    page.reload()
    expect(page.locator("article li")).to_have_count(2)
