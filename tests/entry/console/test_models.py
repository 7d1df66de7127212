"""Editing and removing a model never leaves the apps or the learning broken unasked."""

import pytest
from playwright.sync_api import expect

from tests.entry.console.steps import fill, follow, press, refused, told
from tests.support.agent_model import KEY
from tests.support.service import chat


@pytest.fixture
def store(start, remote_embeddings):
    """Its settings name no model."""
    unset = ("llm_base_url", "llm_model", "gateway_base_url")
    return start(remote_embeddings | dict.fromkeys(unset))


def add(store, name, server, **fields):
    made = store.operator.send_json(
        "/providers", name=name, base_url=server.url, api_key=KEY, **fields
    )
    return f"#model-{made['id']}"


def learners(store):
    return {x["name"]: x["store_model"] for x in store.operator.read("/providers")["items"]}


def test_an_edit_that_fails_its_test_is_not_saved(visit, store, llm, model):
    llm.key, llm.models = KEY, ["big-1"]
    card = add(store, "ours", llm, store_model="big-1")
    before = store.operator.read("/providers")
    page = visit(store.operator)
    for typed, words in (
        ({"api_key": "sk-mistyped", "name": "renamed"}, "Check the key"),
        ({"store_model": "big-2"}, "Its models are: big-1"),
        ({"base_url": f"{llm.url}/v2", "api_key": KEY}, "Nothing was saved."),
        ({"base_url": model.url}, "A key goes only to the address"),
        ({"store_model": "", "api_key": "sk-mistyped"}, "Name a model to test it with."),
    ):
        page.goto("/console/settings/models")
        fill(page.locator(card), **typed)
        press(page.locator(card), "Test and save")
        refused(page, words)
        assert store.operator.read("/providers") == before
        assert store.operator.complete(chat("Hi"), model="big-1").is_success
    assert model.visits == []


def test_removing_the_model_that_learns_asks_which_takes_over(visit, store, llm):
    llm.models = ["big-1", "small-1"]
    card = add(store, "first", llm, store_model="big-1")
    add(store, "second", llm, models=["retired-1", "small-1"])
    page = visit(store.operator, "/settings/models")
    question = page.locator("#successor")
    press(page.locator(card), "Remove")
    expect(question).to_be_in_viewport()
    follow(question, "Cancel")
    press(page.locator(card), "Remove")
    press(question, "Remove")
    refused(page, "retired-1")
    assert learners(store) == {"first": "big-1", "second": None}

    fill(question, successor="second · small-1")
    press(question, "Remove")
    expect(page.get_by_text("The service itself learns with small-1.")).to_be_visible()
    assert (learners(store), page.asked) == ({"second": "small-1"}, [])

    press(page, "Remove")
    assert learners(store) == {} and "nothing more will be learned" in page.asked[0]


def test_one_that_takes_any_model_needs_a_name_and_learning_may_be_stopped(visit, store, llm):
    first = add(store, "first", llm, store_model="big-1")
    second, _ = add(store, "second", llm), add(store, "third", llm)
    page = visit(store.operator, "/settings/models")
    question = page.locator("#successor")
    press(page.locator(first), "Remove")
    press(question, "Remove")
    expect(question.locator("[name=model][aria-invalid]")).to_be_visible()
    fill(question, model="small-1")
    press(question, "Remove")
    assert learners(store) == {"second": "small-1", "third": None}

    press(page.locator(second), "Remove")
    fill(question, successor="nobody")
    press(question, "Remove")
    told(page, "Removed.")
    expect(page.get_by_text("None of these learns")).to_be_visible()
    assert learners(store) == {"third": None}


def test_only_the_operator_is_led_to_add_a_model(visit, store):
    admin = store.new_workspace()
    id = admin.send_json("/apps", name="bot")["id"]
    for client, links in ((admin, 0), (store.operator, 1)):
        page = visit(client)
        for path in ("/", "/settings/apps", f"/settings/apps/{id}"):
            page.goto(f"/console{path}")
            expect(page.get_by_role("link", name="Add a model")).to_have_count(links)
