"""A support lead changes a policy, sees what it replaces, and takes it back."""

import pytest
from playwright.sync_api import expect

from app.entry.console.language import translate
from tests.entry.console.steps import (
    as_file,
    fill,
    follow,
    latest_conversation,
    press,
    refused,
    report,
    told,
)
from tests.features.knowledge.test_replacing import says
from tests.support.policies import figures_served, knows_policies

WORDS = {
    "en": ("How long do I have to return an item?", "Items can be returned for {} days"),
    "zh": ("退货期限是多久？", "退货期限是{}天"),
}
QUESTION, POLICY = WORDS["en"]


@pytest.fixture
def staff(admin):
    return admin.colleague("app", "desk", trusted=True)


@pytest.mark.parametrize("way", ["edit", "add", "wrong", "staff"])
@pytest.mark.parametrize(("language", "locale"), [("en", "en-GB"), ("zh", "zh-CN")])
def test_a_policy_changes_by_any_way_and_is_undone_later(
    visit, service, llm, admin, staff, way, language, locale
):
    (question, policy), llm.compare = WORDS[language], knows_policies
    fact = admin.fact(policy.format(7))
    admin.example(question, policy.format(7))
    service.finish_jobs("compare")
    page = visit(admin, locale=locale)
    if way in ("edit", "add"):
        page.goto(f"/console/knowledge/{fact['id'] if way == 'edit' else 'new'}")
        fill(page, text=policy.format(15))
        press(page, translate("Save", language))
    elif way == "wrong":
        report(staff, question, policy.format(7), run_id="r")
        page.goto(f"/console{latest_conversation(admin)}")
        fill(page.locator("form[action*='/wrong']"), answer=policy.format(15))
        press(page, translate("Save the correction", language))
    else:
        says(service, llm, staff, policy.format(15), question)
    service.finish_jobs("compare")
    assert figures_served(staff, question) == {15}

    page.goto("/console/knowledge")
    follow(page, translate("Changes", language))
    expect(page.locator(".change").first).to_contain_text(policy.format(15))
    press(page.locator(".change").first, translate("Undo", language))
    service.finish_jobs("compare")
    assert (figures_served(staff, question), admin.queue()) == ({7}, [])


def test_without_a_models_word_the_person_ticks_what_it_replaces_as_they_save(visit, admin, app):
    admin.fact(POLICY.format(7)), admin.fact("We close at five")
    page = visit(admin, "/knowledge/new")
    fill(page, text=POLICY.format(15))
    press(page, "Save")
    candidates = page.locator("#replaces")
    expect(candidates.locator("li")).to_have_count(1)
    candidates.get_by_label(POLICY.format(7)).check()
    press(candidates, "Replace ticked")
    assert figures_served(app, QUESTION) == {15}
    press(page, "Undo")
    assert figures_served(app, QUESTION) == {7, 15}


def test_a_second_answer_says_that_the_first_is_off_and_offers_undo(visit, admin, app):
    admin.example(QUESTION, "7 days")
    page = visit(admin, "/knowledge/new?kind=example")
    fill(page, question=QUESTION, answer="15 days")
    press(page, "Save")
    expect(page.get_by_role("status").locator("p", has_text="7 days")).to_contain_text("Off")
    press(page, "Undo")
    assert figures_served(app, QUESTION) == {7}


def test_ticked_items_are_one_change_with_a_reason(visit, admin, app):
    for text in ("We ship to Peru", "We sell gift cards", "We open on Sundays"):
        app.fact(text)
    page = visit(admin, "/review")
    page.get_by_label("All", exact=True).check()
    fill(page.locator("#bulk"), note="None of it is true")
    press(page, "Reject ticked")
    page.goto("/console/knowledge/changes")
    change = page.locator(".change").first
    expect(change).to_contain_text("None of it is true")
    expect(change.locator("li")).to_have_count(3)
    press(change, "Undo")
    assert len(admin.queue()) == 3


def test_the_wrong_file_is_undone_from_its_report(visit, admin):
    page = visit(admin, "/knowledge/files")
    fill(page, file=as_file("text\nWe ship to Peru\nWe sell gift cards\n"))
    press(page, "Import")
    press(page, "Undo the import")
    told(page, "Undone")
    assert admin.lessons(kind="fact") == []


def test_a_replacement_is_turned_round_and_never_just_removed(visit, admin, app):
    old, new = admin.fact(POLICY.format(7)), admin.fact(POLICY.format(15))
    admin.send_json(f"/experiences/{new['id']}/supersede", other_ids=[old["id"]])
    page = visit(admin, f"/knowledge/{new['id']}/advanced")
    expect(page.locator("#links").get_by_role("button", name="Remove")).to_have_count(0)
    press(page, "Use that one instead")
    assert figures_served(app, QUESTION) == {7}


def test_a_draft_is_not_saved_over_what_a_colleague_has_approved(visit, admin, app, reviewer):
    claim = app.fact(POLICY.format(7))
    page = visit(admin, "/review")
    reviewer.send_json(f"/review/{claim['id']}", decision="approve")
    fill(page.locator(".queued"), text=POLICY.format(99))
    press(page, "Save, and decide later")
    refused(page, "reviewer")
    assert figures_served(app, QUESTION) == {7}


def test_home_links_to_what_was_learned_without_review(visit, service, llm, admin, staff):
    admin.fact("We close at five")
    says(service, llm, staff, POLICY.format(15), QUESTION)
    page = visit(admin)
    follow(page, "Learned without review: 1")
    expect(page.locator(".change")).to_have_count(1)
    expect(page.locator(".change")).to_contain_text(POLICY.format(15))


@pytest.mark.parametrize("place", ["under the answer", "changes"])
def test_a_correction_that_was_confirmed_is_undone_in_one_step(
    visit, service, llm, admin, app, place
):
    llm.compare = knows_policies
    admin.fact(POLICY.format(7))
    report(app, QUESTION, "7 days", run_id="r")
    conversation = latest_conversation(admin)
    taught = admin.send_json("/runs/r/teach", answer=POLICY.format(15))["example"]
    service.finish_jobs("compare")
    page = visit(admin, "/knowledge")
    expect(page.locator("li", has_text=POLICY.format(7))).to_contain_text("Replaced for some")
    page.goto("/console/review")
    press(page, "Use it for all apps")
    assert figures_served(admin, QUESTION) == {15}
    page.goto(f"/console{'/knowledge/changes' if place == 'changes' else conversation}")
    press(page.locator(f"#change-{taught['change_id']}") if place == "changes" else page, "Undo")
    assert figures_served(app, QUESTION) == figures_served(admin, QUESTION) == {7}


def test_keeping_the_old_one_after_an_edit_takes_the_edit_back(visit, service, llm, admin):
    llm.compare = knows_policies
    fact, _ = admin.fact(POLICY.format(7)), admin.example(QUESTION, "7 days")
    admin.edit(fact, text=POLICY.format(15))
    service.finish_jobs("compare")
    press(visit(admin, "/review"), "Keep the old one")
    assert (admin.facts_for(), admin.queue()) == ([POLICY.format(7)], [])


def test_narrowing_a_replacement_says_that_the_old_one_stays_off(visit, admin, app):
    question = "How long have I got to return it?"
    admin.example(question, "Seven days.")
    page = visit(admin, f"/knowledge/{admin.example(question, 'Thirty days.')['id']}")
    fill(page, only_for="shop")
    press(page, "Save")
    told(page, "What it had replaced stays off")
    told(page, "Seven days.")
