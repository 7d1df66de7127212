"""What an app would be given for a question, and why not the rest."""

import re

from playwright.sync_api import expect

from tests.entry.console.steps import fill, press, told
from tests.support.service import REFUND, REFUND_QUESTION


def tried(visit, client, **typed):
    page = visit(client, "/knowledge/try")
    fill(page, **{"query": REFUND_QUESTION} | typed)
    press(page, "Show what the app is given")
    return page


def test_each_lesson_has_its_true_reason_and_figures_that_agree(visit, admin):
    item, companion = admin.write(), admin.write(problem="An invoice is wrong", right_action="Redo")
    admin.send_json(f"/experiences/{item['id']}/links", kind="goes_with", other_id=companion["id"])
    admin.write(problem="The user asks when a parcel will arrive", right_action="Track it")
    admin.write(problem="A refund is asked for", right_action="Ask the bank", domain="bank")
    admin.write(problem="When is my refund due", right_action="See the ledger", status="pending")
    page = tried(visit, admin, domain="shop")

    def about(words):
        return page.locator("li.item", has_text=words)

    expect(about("An invoice")).to_contain_text("Given because it goes with another")
    expect(about("is asked for")).to_contain_text("It is for another part of the business")
    expect(about("refund due")).to_contain_text("It is waiting for review")
    expect(about("refund due").get_by_role("button")).to_have_count(0)
    shown = re.findall(
        r"(Given|enough)\s+· It fits by (\d+)%, where (\d+)%", page.inner_text("main")
    )
    assert {(word, int(fit) >= int(floor)) for word, fit, floor in shown} == {
        ("Given", True),
        ("enough", False),
    }


def test_a_fact_an_example_and_another_apps_lesson_have_their_true_reasons(visit, admin, app):
    admin.fact("A refund arrives within five days", status="pending")
    admin.example(REFUND_QUESTION, "On Friday.", status="archived")
    admin.write(only_for="bank")
    admin.fact("Amounts are in euros", only_for="shop", for_user="ann")
    page = tried(visit, admin, app="shop", user="ann")
    expect(page.locator("#given li")).to_contain_text("Amounts are in euros")
    for words, reason in (
        ("five days", "It is waiting for review"),
        (REFUND_QUESTION, "It is off"),
        (REFUND["problem"], "It is only for another app"),
    ):
        expect(page.locator("#passed-over li", has_text=words)).to_contain_text(reason)


def test_a_waiting_lesson_that_fits_badly_is_not_said_to_lack_only_approval(visit, admin):
    admin.write(status="pending")
    admin.rules(relevance_floor=0.99)
    page = tried(visit, admin, query="Can I have my money back?")
    expect(page.locator("#passed-over")).to_contain_text("It does not fit the question well enough")


def test_the_buttons_do_what_they_say_for_the_users_words_and_never_the_apps(visit, admin):
    item = admin.write()
    page = tried(visit, admin, query="yes", asked=REFUND_QUESTION, answered="Bot: Shall I look?")
    expect(page.locator("#given pre")).to_contain_text(REFUND["right_action"])
    press(page, "Stop giving it for this question")
    told(page, "The lesson now remembers this question.")
    expect(page.locator("#passed-over")).to_contain_text("It was marked as not for this question")
    now = admin.item(item)
    assert ([x["text"] for x in now["triggers"]], now["retrieved"]) == ([REFUND_QUESTION], 0)
    assert admin.found() == []
    press(page, "Give it for this question")
    assert admin.found() == [item["id"]]


def test_checking_an_answer_shows_its_revision_and_stores_only_its_tokens(visit, admin, llm):
    item = admin.write()
    llm.script(
        {"passed": False, "score": 40, "issues": ["No date"]},
        {"answer": "On Monday"},
        {"passed": True, "score": 90},
    )
    page = visit(admin, "/knowledge/try")
    fill(page, query=REFUND_QUESTION, draft="On time")
    press(page, "Check and revise")
    expect(page.locator("ins")).to_have_text("Monday")
    expect(page.get_by_text("No date")).to_be_visible()
    total = admin.read("/insights")["total"]
    assert (admin.read("/corrections")["items"], admin.item(item)["retrieved"]) == ([], 0)
    assert (total["retrieval"]["calls"], total["tokens"] > 0) == (0, True)
