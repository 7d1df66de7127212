"""What goes wrong, what has stopped, and what is suggested."""

import re
from datetime import timedelta

import sqlalchemy as sa
from playwright.sync_api import expect

from app.core.record.gateway_usage import GatewayUsage
from app.core.record.models import Conversation
from app.kit.clock import now
from tests.entry.console.steps import RIGHT, fill, follow, go, press, refused, report, told
from tests.features.insights.test_insights import ONE_MISTAKE
from tests.features.insights.test_unanswered import ask, hears_no_help
from tests.features.learning.hearing.conftest import NET, learns
from tests.support.prompts import PrefixCache
from tests.support.provider import Held, Http
from tests.support.service import REFUND, REFUND_QUESTION, chat, eventually


def complain(app, user):
    for number, words in enumerate(["Revenue?", NET]):
        ids = {"conversation_id": user, "run_id": f"{user}-{number}", "user": user}
        app.retrieve(words, **ids)
        report(app, words, **ids)


def test_where_complaints_are_the_only_outcomes_each_figure_is_that_of_its_list(
    visit, service, admin, app, llm
):
    report(app, "Long ago?")
    ours = sa.update(Conversation).filter_by(workspace_id=service.workspace_id(admin.workspace))
    service.sql(ours.values(updated_at=now() - timedelta(days=20)))
    report(app, "Any hats?"), report(app, "Any gloves?")
    learns(llm)
    complain(app, "ann")
    service.finish_learning()
    page = visit(admin)
    tiles = page.locator("#figures a")
    expect(tiles.first).to_contain_text("Conversations in 14 days")
    expect(tiles.locator("b")).to_have_text(["3", "1", "1", "–"])
    assert "%" not in page.inner_text("main")
    for position, rows, count in ((0, ".rows li", 3), (1, ".rows li", 1), (2, ".queued", 1)):
        go(tiles.nth(position))
        expect(page.locator(rows)).to_have_count(count)
        page.go_back()
    follow(page, "30 days")
    expect(tiles.first).to_have_text("4Conversations in 30 days")


def test_a_mistake_says_whether_it_is_fixed_and_leads_to_its_conversations(
    visit, service, admin, app, llm
):
    report(app, "Any hats?"), report(app, run_id="r")
    admin.send_json("/runs/r/teach", answer=RIGHT)
    learns(llm)
    for user in ("ann", "bob"):
        complain(app, user)
    service.finish_learning()
    page = visit(admin)
    expect(page.locator(".mistake .title")).to_have_text(
        [f"It did not know: {NET}", f"Answered wrongly: {REFUND_QUESTION}"]
    )
    expect(page.locator(".mistake .tag")).to_have_text(
        ["Not fixed yet", "Its fix is on, and not seen to work yet"]
    )
    follow(page, NET)
    expect(page.locator(".rows .title")).to_have_text(["Revenue?"] * 2)


def test_when_every_reflection_fails_home_warns_and_one_click_retries_all(
    visit, service, admin, llm
):
    llm.script(Http(400, {"error": {"message": "No such plan"}}))
    for name in "abc":
        admin.reflect(run_id=name)
    page = visit(admin)
    refused(page, "Learning has stopped.")
    refused(page, "No such plan")
    llm.script({"experiences": []})
    press(page, "Try them all again")
    service.finish_learning()
    page.reload()
    expect(page.get_by_role("alert")).to_have_count(0)
    assert [x["status"] for x in admin.read("/reflections")["items"]] == ["done"] * 3


def test_a_failure_that_can_no_longer_be_retried_leaves_home(visit, service, admin, llm):
    llm.script(Http(400))
    admin.reflect()
    page = visit(admin)
    expect(page.get_by_role("button", name="Try them all again")).to_be_visible()
    service.expire(admin, days=20)
    assert [x["status"] for x in admin.read("/reflections")["items"]] == ["failed"]
    page.reload()
    expect(page.get_by_role("button", name="Try them all again")).to_have_count(0)


def test_a_retry_under_a_filter_says_where_it_went_and_ends_without_a_reload(visit, admin, llm):
    llm.script(Http(400))
    admin.reflect()
    llm.script(held := Held({"experiences": [REFUND]}))
    page = visit(admin, "/conversations/learning?status=failed")
    press(page, "Try again")
    told(page, "The model will try again.")
    expect(page.get_by_text("None is left in this list")).to_be_visible()
    follow(page, "Show all")
    held.released.set()
    expect(page.get_by_role("link", name=REFUND["right_action"])).to_be_visible()


def test_a_keys_error_is_shown_and_the_experiment_is_offered(visit, admin, agent, model):
    report(agent)
    model.reply = lambda request: Http(401)
    agent.complete(chat("Hello"))
    eventually(lambda: admin.read("/apps")["items"][-1]["gateway_error"])
    page = visit(admin)
    press(page, "Start the experiment")
    assert (len(page.asked), admin.read("/settings")["holdout_rate"]) == (1, 0.2)
    follow(page, "agent had a problem with its last call.")
    expect(page.locator("#first-call")).to_contain_text("Its last call had a problem.")


def test_an_unanswered_question_is_answered_on_home_and_that_is_undone(
    visit, service, admin, app, llm
):
    llm.reader = hears_no_help
    for user in ("ann", "bob", "cy"):
        ask(service, app, user, "<b>Where</b> can I park my bicycle?")
    page = visit(admin)
    listed = page.locator("#unanswered li")
    expect(listed).to_have_text([re.compile(r"3\s*people.*<b>Where</b> can I park", re.S)])
    fill(listed, answer=" ", question="Is there a rack for two-wheelers?")
    press(page, "Save the answer")
    refused(page, "Nothing was saved.")
    fill(listed, answer="In the yard.")
    press(page, "Save the answer")
    told(page, "saved as an example, with a test")
    expect(page.locator("#unanswered")).to_contain_text("None in these days")
    [example], [case] = admin.lessons(kind="example"), admin.read("/cases")["items"]
    assert (example["question"], example["only_for"], case["expected"]) == (
        "Is there a rack for two-wheelers?",
        "shop",
        "In the yard.",
    )
    press(page, "Undo")
    expect(listed).to_have_count(1)
    assert admin.read("/cases")["items"] == []
    fill(listed, answer="Behind the house.")
    press(page, "Save the answer")
    assert [x["answer"] for x in app.retrieve("Where can I park my bicycle?")["examples"]] == [
        "Behind the house."
    ]


def test_a_suggestion_is_offered_once_and_follows_its_lessons(visit, admin, app, llm):
    llm.script({"title": "Today's rate", "text": "The old advice"})
    items = [
        app.write(problem=f"Case {n}", wrong_action=wrong, right_action=right)
        for n, (wrong, right) in enumerate(ONE_MISTAKE[:5])
    ]
    report(app)
    page = visit(admin, "/suggestions")
    for name in ("", "shop"):
        fill(page, app=name)
        press(page, "Look now")
        expect(page.locator("article .diff")).to_have_text(["+ The old advice"])
    press(page, "Dismiss")
    press(page, "Look now")
    expect(page.get_by_text("No suggestions yet")).to_be_visible()
    press(page, "Undo")
    follow(page.locator("nav.main"), "Home")
    expect(page.get_by_text("own instructions: 1")).to_be_visible()

    admin.edit(items[0], status="archived")
    page.reload()
    follow(page, "own instructions: 0")
    llm.script({"title": "Today's rate", "text": "The new advice"})
    press(page, "Look now")
    expect(page.locator("article .diff")).to_have_text(["+ The new advice"])
    admin.edit(items[1], right_action="Use the exchange rate on the payment date")
    page.reload()
    expect(page.get_by_text("No suggestions yet")).to_be_visible()


def test_it_says_how_many_answers_were_not_saved_and_an_apps_page_what_it_sends(
    service, admin, agent, model, visit
):
    model.cache = PrefixCache()
    admin.fact("Delivery takes three days")
    for said in (chat("Hello there"), chat("Hello there", "Within 30 days.", "Where is it?")):
        agent.complete(said)
    page = visit(admin)
    expect(page.locator("#unrecorded")).to_have_count(0)
    ours = sa.update(GatewayUsage).filter_by(workspace_id=service.workspace_id(admin.workspace))
    service.sql(ours.values(unrecorded=3))
    page.reload()
    expect(page.locator("#unrecorded")).to_contain_text("could not be saved: 3.")
    sent = admin.read("/insights")["total"]["input"]
    page.goto(f"{admin.url}/console/settings/apps/{admin.read('/apps')['items'][-1]['id']}")
    shares = (f"{sent[name]:.0%}" for name in ("cached_share", "added_share"))
    expect(page.locator("#input b")).to_have_text([str(sent["tokens"]), *shares])
    assert sent["cached"] and sent["added"]
