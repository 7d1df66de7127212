"""Keys, Dify, files and a proxy in front."""

import httpx2
import pytest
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
        page = visit(Client(url, admin.key), "/library/new", by_form=True)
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


@pytest.mark.parametrize("ending", ["/v1", "/v1/", "/console/setup"])
def test_an_app_file_gets_the_services_address_whichever_was_pasted(visit, admin, ending):
    page = visit(admin, "/setup")
    page.get_by_label("Where Dify reaches").fill(f"http://lessons:8000/tools{ending}")
    with page.expect_download() as download:
        press(page, "Download")
    assert "value: http://lessons:8000/tools\n" in download.value.path().read_text(encoding="utf-8")


def test_a_persons_key_gets_the_gateway_only_if_that_is_ticked(visit, service, admin):
    page = visit(service.operator, "/setup")
    expect(page.get_by_label("It may call the model")).to_be_checked()
    page.get_by_label("Name of the app or person").fill("second reviewer")
    page.get_by_label("In workspace").fill(admin.workspace)
    page.get_by_label("Role").select_option("reviewer")
    press(page, "Create")
    page.get_by_label("Copy it now").wait_for()
    [made] = [x for x in admin.read("/apps")["items"] if x["role"] == "reviewer"]
    assert made["gateway"] is False


def test_a_form_sent_after_its_key_was_revoked_says_that_nothing_was_saved(visit, admin, reviewer):
    page = visit(reviewer, "/library/new")
    page.get_by_label("When").fill("A parcel is late")
    page.get_by_label("Do", exact=True).fill("Open a claim")
    [key] = [x for x in admin.read("/apps")["items"] if x["role"] == "reviewer"]
    admin.delete(f"/apps/{key['id']}").raise_for_status()
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("Nothing was saved")
    assert admin.lessons() == []


def test_an_import_names_the_lesson_that_a_row_contradicts(visit, reviewer):
    reviewer.write(problem="用户询问退货期限", right_action="告知退货期限是7天")
    page = visit(reviewer, "/library/files", "zh-CN")
    rows = "问题,正确做法\n用户询问退货期限,告知退货期限是15天"
    page.locator("[name=file]").set_input_files(
        {"name": "a.csv", "mimeType": "text/csv", "buffer": rows.encode()}
    )
    page.locator("main button.primary").click()
    expect(page.locator("main li").first).to_contain_text("矛盾")
    page.goto("/console/review")
    expect(page.locator(".queued")).to_contain_text("两条都已生效")
