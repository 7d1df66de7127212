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
    fill(card, api_key=KEY, name="default", model="m")
    press(card, "Test and save")
    refused(page)
    expect(card.get_by_text("Paste it again")).to_be_visible()
    assert KEY not in page.content()
    fill(card, api_key=KEY, name="ours")
    press(card, "Test and save")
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


def test_numbers_are_read_as_people_type_them_in_every_form(visit, service, admin):
    page = visit(admin, "/settings")
    fill(page, daily_token_budget="2,000,000", top_k="４", relevance_floor="０。５")
    fill(page, daily_refine_budget="1.5万", holdout_rate="２０％", case_retention_days="1 000")
    press(page, "Save")
    read = {"daily_token_budget": 2_000_000, "top_k": 4, "relevance_floor": 0.5}
    read |= {"daily_refine_budget": 15_000, "holdout_rate": 0.2, "case_retention_days": 1000}
    assert admin.read("/settings").items() >= read.items()

    item = admin.write()
    page.goto(f"/console/knowledge/{item['id']}")
    fill(page, confidence="０．７")
    press(page, "Save")
    assert admin.item(item)["confidence"] == 0.7

    service.gateway_key(admin.workspace)
    page = visit(service.operator, f"/settings/apps/{key_named(admin, 'agent')['id']}")
    fill(page, daily_token_limit="５０，０００")
    press(page, "Save")
    assert key_named(admin, "agent")["daily_token_limit"] == 50_000


def test_what_could_be_two_numbers_is_refused_with_the_way_to_write_it(visit, admin):
    page, before = visit(admin, "/settings"), admin.read("/settings")
    for name, typed in (("selector_seconds", "0,5"), ("daily_token_budget", "500.000")):
        page.goto("/console/settings")
        fill(page, **{name: typed})
        press(page, "Save")
        refused(page, "with a point")
        expect(page.locator("[aria-invalid]")).to_have_value(typed)
    assert admin.read("/settings") == before


def test_an_admin_colleague_connects_an_app_and_can_undo_what_they_untick(
    visit, service, admin, model
):
    page = visit(service.operator)
    switch_to(page, admin.workspace)
    page.goto("/console/settings/apps")
    fill(page.locator("#new-person"), name="Ann", role="admin")
    press(page, "Make their key")
    theirs = visit(Client(service.url, new_key(page)), "/settings/apps")
    fill(theirs.locator("#new-app"), name="bot", trusted="false")
    press(theirs, "Add the app")
    bot = Client(service.url, new_key(theirs))
    assert bot.complete(chat("Hi")).is_success
    for is_allowed, status in ((False, 403), (True, 200)):
        fill(theirs, gateway=is_allowed)
        press(theirs, "Save")
        assert bot.complete(chat("Hi")).status_code == status

    theirs.goto(f"/console/settings/apps/{key_named(admin, 'Ann')['id']}")
    expect(theirs.locator("main form")).to_have_count(0)
    fill(page, gateway=False)
    press(page, "Save")
    assert not key_named(admin, "Ann")["gateway"]


@pytest.mark.parametrize("own", [{}, {"gateway": True, "daily_token_limit": 500}])
def test_an_admin_who_cannot_hand_out_the_model_is_not_offered_it(
    visit, service, admin, model, own
):
    service.operator.ok("PATCH", f"/apps/{key_named(admin, 'boss')['id']}", json=own)
    agent = service.gateway_key(admin.workspace, daily_token_limit=9000)
    page = visit(admin, "/settings/apps")
    spending = page.locator("[name=gateway], [name=daily_token_limit]")
    expect(page.locator("#new-app h2")).to_contain_text("calls a model of its own")
    expect(spending).to_have_count(0)
    fill(page.locator("#new-person"), name="Bo", role="admin")
    press(page, "Make their key")
    assert not key_named(admin, "Bo")["gateway"]

    page.goto(f"/console/settings/apps/{key_named(admin, 'agent')['id']}")
    expect(spending).to_have_count(0)
    fill(page, trusted="true")
    press(page, "Save")
    now = key_named(admin, "agent")
    assert (now["trusted"], now["daily_token_limit"]) == (True, 9000)
    assert agent.complete(chat("Hi")).is_success


@pytest.mark.parametrize(
    ("locale", "menus", "fields"),
    [
        ("en-GB", "Integrations, Model Provider", ["Function Call Type", "Model context size"]),
        ("zh-CN", "“集成”“模型供应商”", ["函数调用类型", "模型上下文长度"]),
    ],
)
def test_the_directions_use_the_names_that_dify_and_deepseek_have(
    visit, service, admin, app, locale, menus, fields
):
    """As in Dify's OpenAI-API-compatible plugin 0.0.63, and its docs of July 2026."""
    page = visit(service.operator, f"/settings/apps/{key_named(admin, 'shop')['id']}", locale)
    dify = page.locator(".clients > details", has_text="OpenAI-API-compatible")
    expect(dify).to_contain_text(menus)
    expect(dify.locator("dt")).to_contain_text(["API Base URL", "API Key", *fields])
    page.goto("/console/settings/models")
    expect(page.locator("#new-model [name=model]")).to_have_attribute(
        "placeholder", "deepseek-flash"
    )
