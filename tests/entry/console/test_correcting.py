"""What a person does under an answer."""

import pytest
from playwright.sync_api import expect

from tests.entry.console.steps import (
    RIGHT,
    WRONG,
    answers,
    fill,
    follow,
    latest_conversation,
    press,
    refused,
    report,
    told,
    unfold,
)
from tests.features.learning.hearing.conftest import NET, learns
from tests.support.provider import Held, Http
from tests.support.service import REFUND_QUESTION, chat, eventually


@pytest.fixture
def page(visit, app, reviewer):
    report(app, run_id="r")
    return visit(reviewer, latest_conversation(reviewer))


def correct(page, **typed):
    fill(page.locator("form[action*='/wrong']"), **typed)
    press(page, "Save the correction")


def expected(client):
    return [case["expected"] for case in client.read("/cases")["items"] if case["replayed"]]


def test_an_answer_is_kept_as_an_example_for_its_app_and_is_no_mistake(page, admin, app):
    unfold(page, "Keep as an example")
    expect(page.get_by_text("From now on shop is given it").last).to_be_visible()
    press(page, "Save the example")
    told(page, "The answer is kept as an example.")
    assert (answers(app), answers(admin), expected(admin)) == ([WRONG], [], [WRONG])
    assert admin.read("/runs/r")["outcome"] == "success"
    press(page, "Undo")
    assert (answers(app), expected(admin)) == ([], [])


@pytest.mark.database
def test_a_correction_is_undone_and_made_again_in_the_same_words(page, admin, app):
    admin.example(REFUND_QUESTION, "In a week.", only_for="shop")
    for _ in range(2):
        correct(page, answer=RIGHT)
        expect(page.get_by_text("Your team marked this as wrong.")).to_be_visible()
        assert (answers(app), expected(admin)) == ([RIGHT], [RIGHT])
        press(page, "Undo")
        told(page, "What you said of this answer no longer counts.")
        expect(page.get_by_text("Your team marked")).to_have_count(0)
        assert (answers(app), expected(admin)) == (["In a week."], [])
        assert admin.read("/runs/r")["outcome"] != "failure"


def test_undo_turns_off_again_what_a_correction_had_turned_on(page, admin, app):
    twin = admin.example(REFUND_QUESTION, RIGHT, only_for="shop", status="archived")
    correct(page, answer=RIGHT)
    assert answers(app) == [RIGHT]
    press(page, "Undo")
    assert (answers(app), admin.item(twin)["status"]) == ([], "archived")


def test_a_correction_is_edited_from_beside_its_answer_and_its_test_follows(page, admin, app):
    correct(page, answer=RIGHT)
    follow(page.locator("aside"), "Edit")
    page.get_by_label("Right answer").fill("In three days.")
    press(page, "Save")
    assert answers(app) == expected(admin) == ["In three days."]
    press(page, "Undo")
    assert answers(app) == expected(admin) == [RIGHT]


def test_a_comment_alone_is_learned_from_without_a_reload_and_is_undone(page, admin, app, llm):
    correct(page, answer=" ")
    expect(page.locator("[aria-invalid]")).to_have_attribute("name", "answer")
    learns(llm)
    llm.script(held := Held({"experiences": [{"kind": "fact", "text": NET, "quote": NET}]}))
    correct(page, comment=NET)
    expect(page.locator("aside")).to_contain_text("The model is still learning from this.")
    held.released.set()
    expect(page.locator("aside")).to_contain_text(NET)
    assert (app.facts_for(), answers(app)) == ([NET], [])
    press(page, "Undo")
    assert app.facts_for() == []


def test_a_comment_that_is_undone_while_the_model_reads_it_teaches_nothing(
    page, service, admin, llm
):
    learns(llm)
    llm.script(held := Held({"experiences": [{"kind": "fact", "text": NET, "quote": NET}]}))
    correct(page, comment=NET)
    eventually(lambda: llm.chats)
    press(page, "Undo")
    held.released.set()
    service.finish_learning()
    assert admin.lessons(kind="fact") == []


@pytest.mark.parametrize(
    ("action", "send"), [("wrong", "Save the correction"), ("keep", "Save the example")]
)
def test_a_colleagues_correction_is_shown_before_it_is_replaced(page, admin, app, action, send):
    admin.send_json("/runs/r/teach", answer="In a week.")
    fill(page.locator(f"form[action*='/{action}']"), answer=RIGHT)
    press(page, send)
    refused(page, "Someone else has changed the same thing")
    expect(page.locator("aside")).to_contain_text("In a week.")
    assert answers(app) == ["In a week."]
    press(page, send)
    assert answers(app) == [RIGHT]


def test_undo_from_a_stale_tab_leaves_a_colleagues_newer_correction(page, admin, app):
    correct(page, answer=RIGHT)
    admin.send_json("/runs/r/teach", answer="In a week.")
    press(page, "Undo")
    refused(page, "Someone else has changed the same thing")
    assert answers(app) == ["In a week."]


def test_asking_again_stores_no_conversation_and_says_when_the_model_fails(page, admin, llm, model):
    llm.script(Http(400))
    model.reply = lambda request: Http(400)
    press(page, "Ask again")
    refused(page, "The model gave no answer.")
    llm.script(WRONG)
    model.reset()
    press(page, "Ask again")
    expect(page.locator("#new-answer")).to_contain_text(WRONG)
    assert [x["run_count"] for x in admin.read("/conversations")["items"]] == [1]

    follow(page.locator("nav.main"), "Tests")
    page.go_back()
    expect(page.locator("h1")).to_have_text(REFUND_QUESTION)


def test_a_question_that_was_left_as_offered_is_worded_and_shown(visit, app, reviewer, llm):
    worded = "How long does a return take?"
    llm.reword = lambda asked: {"standalone": worded}
    said = chat("Can I return the jacket?", "Yes.", "And how long does that take?", WRONG)
    app.send_json("/reflect", messages=said, run_id="r")
    page = visit(reviewer, latest_conversation(reviewer))
    correct(page, answer=RIGHT)
    expect(page.get_by_text(worded).first).to_be_visible()
