"""Rules, keys and providers."""

import re

import pytest
from playwright.sync_api import expect

from app.entry.console import labels
from tests.entry.console.steps import (
    button,
    fill,
    follow,
    go,
    key_named,
    press,
    refused,
    switch_to,
    told,
    unfold,
)
from tests.support.agent_model import KEY
from tests.support.service import Client, chat


def new_key(page):
    return page.get_by_label("Key", exact=True).input_value()


def test_a_few_rules_show_with_their_defaults_and_a_change_is_named_and_undone(visit, admin):
    page = visit(admin, "/settings")
    expect(page.locator(".rule:visible")).to_have_count(len(labels.COMMON_RULES))
    expect(page.locator(".rule", has_text="Watch only")).to_contain_text("Default: Off")
    page.get_by_label("Watch only").check()
    fill(page, top_k="5", dimensions="tone：polite", daily_refine_budget="900")
    admin.rules(pass_mark=60)
    before = admin.read("/settings")
    press(page, "Save")
    told(page, "Lessons in a prompt: 3 → 5")
    expect(page.get_by_text("“Watch only” is on")).to_be_visible()
    assert admin.read("/settings")["dimensions"] == [{"name": "tone", "description": "polite"}]
    press(page, "Undo")
    told(page, "5 → 3")
    assert admin.read("/settings") == before


def test_every_rule_is_readable_at_1280_px_in_english(visit, admin):
    page = visit(admin, "/settings", viewport={"width": 1280, "height": 800})
    unfold(page, "Advanced")
    shapes = page.locator(".rule b").evaluate_all(
        "all => all.map(x => [x.getClientRects().length, x.parentElement.offsetWidth >= 400])"
    )
    assert shapes == [[1, True]] * (len(labels.RULE_NAMES) - 1)


def test_a_key_without_the_gateway_can_be_given_it_and_each_key_has_its_own_last_use(
    visit, service, admin, model
):
    page, keys = visit(service.operator), []
    switch_to(page, admin.workspace)
    for _ in range(2):
        page.goto("/console/settings/apps")
        fill(page.locator("#new-app"), name="bot", trusted="false", gateway=bool(keys))
        press(page, "Add the app")
        keys.append(Client(service.url, new_key(page)))
    assert keys[1].complete(chat("Hi")).is_success
    expect(page.locator("#first-call")).to_contain_text("It is connected.")

    follow(page, "Apps and people")
    expect(page.locator("#apps li")).to_contain_text(["No call yet", "Last call:"])
    follow(page, "bot")
    expect(page.locator("#first-call")).to_contain_text("Waiting for the first call")
    expect(page.get_by_text("You can allow that below.")).to_be_visible()
    assert keys[0].complete(chat("Hi")).status_code == 403
    page.get_by_label("Let it use your model").check()
    press(page, "Save")
    assert keys[0].complete(chat("Hi")).is_success


def test_a_persons_key_is_shown_once_has_no_gateway_and_can_be_stopped(visit, service, admin):
    page = visit(service.operator)
    switch_to(page, admin.workspace)
    page.goto("/console/settings/apps")
    page.get_by_label("A colleague's name").fill("Ann")
    press(page, "Make their key")
    ann = Client(service.url, new_key(page))
    page.reload()
    expect(page.get_by_text(f"Its key ends in {ann.key[-4:]}.")).to_be_visible()
    assert ann.key not in page.content() and ann.queue() == []
    assert [(x["name"], x["gateway"]) for x in admin.read("/apps")["items"][1:]] == [("Ann", False)]
    press(page, "Stop this key from working")
    assert (len(page.asked), ann.get("/review").status_code) == (1, 401)


def test_an_app_file_has_the_new_key_whichever_address_was_pasted(visit, admin):
    page = visit(admin, "/settings/apps")
    fill(page.locator("#new-app"), name="bot", trusted="true")
    press(page, "Add the app")
    key = new_key(page)
    form = page.locator("form[action$=download]")
    fill(form, address="htp://lessons", name="workflow")
    press(form, "Download")
    expect(form.locator("[aria-invalid]")).to_have_value("htp://lessons")
    assert new_key(page) == key and key_named(admin, "bot")["trusted"]
    for ending in ("/v1", "/v1/", "/console/settings/apps"):
        fill(form, address=f"http://lessons:8000/tools{ending}")
        with page.expect_download() as download:
            button(form, "Download").click()
        text = download.value.path().read_text(encoding="utf-8")
        assert "value: http://lessons:8000/tools\n" in text and key in text
        assert download.value.suggested_filename == "hindsight-workflow.yml"


def test_a_dify_connection_is_removed(visit, admin, dify):
    admin.send_json("/dify/connections", name="shop", base_url=dify.url, api_key="app-secret")
    page = visit(admin, "/settings/apps")
    press(page.locator("#connections"), "Remove")
    assert admin.read("/dify/connections")["items"] == []


def test_a_providers_key_is_changed_tested_and_never_shown(visit, service, model):
    operator = service.operator
    made = operator.send_json("/providers", name="ours", base_url=model.url, api_key="sk-outdated")
    page = visit(operator, "/settings/models")
    card = page.locator(f"#model-{made['id']}")
    press(card, "Test it")
    expect(card.locator(".notice.bad")).to_be_visible()
    fill(card, api_key=KEY, name="default")
    press(card, "Save and test")
    refused(page)
    expect(card.get_by_text("Paste it again")).to_be_visible()
    assert KEY not in page.content()
    fill(card, api_key=KEY, name="ours")
    press(card, "Save and test")
    expect(card.locator(".notice.good")).to_contain_text("Saved.")
    assert KEY not in page.content() and "sk-outdated" not in page.content()
    press(card, "Remove")
    assert [x["name"] for x in operator.read("/providers")["items"]] == ["default"]


@pytest.mark.parametrize(
    ("locale", "protocol", "words"),
    [
        ("en-GB", "messages", "Its models are: small-1, big-1. It said: “model: smal-1”"),
        ("zh-CN", "responses", r"它提供的模型有：small-1, big-1。.*`smal-1` does not exist"),
    ],
)
def test_a_mistyped_model_is_refused_with_the_providers_models_and_then_added(
    visit, start, remote_embeddings, llm, locale, protocol, words
):
    llm.speaks, llm.models = protocol, ["big-1", "small-1"]
    operator = start(remote_embeddings | {"llm_base_url": None, "llm_model": None}).operator
    page = visit(operator, "/settings/models", locale=locale)
    form = page.locator("#new-model")
    fill(form, base_url=llm.url, model="smal-1")
    go(form.locator("button.primary"))
    refused(page, re.compile(words))
    assert operator.read("/providers")["items"] == []
    fill(form, model="small-1")
    go(form.locator("button.primary"))
    assert [x["store_model"] for x in operator.read("/providers")["items"]] == ["small-1"]
