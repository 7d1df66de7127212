"""Keys, Dify, files and a proxy in front."""

import httpx2
from playwright.sync_api import expect

from tests.entry.console.test_in_a_browser import press
from tests.support.prefix_proxy import prefix_proxy
from tests.support.service import Client


def test_a_key_is_made_once_and_outlives_a_mistyped_address(visit, admin):
    page = visit(admin, "/setup")
    page.get_by_label("Name of the app or person").fill("bot")
    page.get_by_label("Only these domains").fill("Shop, bank")
    press(page, "Create")
    key = page.get_by_label("Copy it now").input_value()
    page.get_by_label("Where Dify reaches").fill("htp://lessons")
    press(page, "Download")
    expect(page.get_by_role("alert")).to_contain_text("It must start with http://")
    assert page.get_by_label("Copy it now").input_value() == key

    page.goto("/console/setup")
    page.get_by_label("Name of the app or person").fill("second")
    press(page, "Create")
    page.get_by_label("Copy it now").wait_for()
    page.reload()
    expect(page.get_by_role("status")).to_contain_text("nothing was done twice")
    expect(page.locator("#keys li")).to_contain_text(["boss", f"…{key[-4:]} · 20", "second"])
    assert [x["domains"] for x in admin.read("/apps")["items"]] == [None, ["shop", "bank"], None]


def test_a_dify_that_refuses_the_key_is_not_saved(visit, admin, dify):
    page = visit(admin, "/setup", "zh-CN")
    form = page.locator("#connections form")
    for name, value in {"name": "shop", "base_url": dify.url, "api_key": "wrong"}.items():
        form.locator(f"[name={name}]").fill(value)
    form.get_by_role("button").click()
    expect(page.get_by_role("alert")).to_contain_text("Dify 返回了 401")
    assert form.locator("[name=base_url]").input_value() == dify.url
    assert admin.read("/dify/connections")["items"] == []


def test_an_exports_rules_are_taken_only_when_asked_and_are_named(visit, service, admin):
    source = service.new_workspace()
    source.rules(shadow_mode=True), source.write()
    file = {"name": "a.jsonl", "mimeType": "text/plain", "buffer": source.get("/export").content}
    page = visit(admin, "/library/files")
    for is_wanted, heading in ((False, "that were not taken:"), (True, "Rules changed:")):
        page.get_by_label("File", exact=True).set_input_files(file)
        page.get_by_label("Also take an export's rules").set_checked(is_wanted)
        press(page, "Import")
        expect(page.locator("main")).to_contain_text(f"{heading}Shadow mode: On")
        assert admin.read("/settings")["shadow_mode"] is is_wanted


def test_back_after_signing_out_shows_no_private_page(visit, reviewer):
    reviewer.write()
    page = visit(reviewer, "/library")
    press(page, "Sign out")
    page.wait_for_url("**/sign-in")
    page.go_back()
    expect(page.get_by_role("heading")).to_have_text("Sign in")


def test_the_console_works_behind_a_proxy_that_adds_a_prefix(visit, admin):
    with prefix_proxy(admin.url, "/tools/lessons") as url:
        page = visit(Client(url, admin.key), "/library/new")
        page.get_by_label("When").fill("A parcel is late")
        page.get_by_label("Do", exact=True).fill("Open a claim")
        page.get_by_label("Parameters").fill("nonsense")
        press(page, "Save")
        page.get_by_role("alert").wait_for()
        page.get_by_label("Parameters").fill("")
        press(page, "Save")
        page.get_by_role("link", name="中文").click()
        expect(page.locator("dd.do")).to_have_text("Open a claim")
        page.get_by_role("link", name="接入").click()
        expect(page.locator("[name=address]")).to_have_value(url)
        assert httpx2.get(f"{url}/console", follow_redirects=True).url == f"{url}/console/sign-in"
