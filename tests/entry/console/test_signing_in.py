"""Sign-ins that end, links that are passed around, and a proxy in front."""

import httpx2
from playwright.sync_api import expect

from tests.entry.console.steps import fill, follow, key_named, press, refused
from tests.support.prefix_proxy import prefix_proxy
from tests.support.service import Client


def test_signed_out_back_shows_nothing_private_and_a_link_leads_to_its_page(visit, reviewer):
    item = reviewer.write()
    page = visit(reviewer, "/knowledge")
    press(page, "Sign out")
    page.go_back()
    expect(page.get_by_role("heading")).to_have_text("Sign in")
    page.goto(f"/console/knowledge/{item['id']}")
    for key in ("mistyped", reviewer.key):
        page.get_by_label("Your key").fill(key)
        press(page, "Sign in")
    expect(page.locator(".statement")).to_have_text(item["right_action"])


def test_a_form_sent_after_its_key_was_stopped_says_that_nothing_was_saved(visit, admin, reviewer):
    page = visit(reviewer, "/knowledge/new")
    fill(page, text="We close at 5")
    admin.ok("DELETE", f"/apps/{key_named(admin, 'reviewer')['id']}")
    press(page, "Save")
    refused(page, "Nothing was saved")
    assert admin.lessons(kind="fact") == []


def test_the_console_works_behind_a_proxy_that_adds_a_prefix(visit, admin):
    with prefix_proxy(admin.url, "/tools/lessons") as url:
        page = visit(Client(url, admin.key), "/settings/apps", by_form=True)
        for name in (" ", "bot"):
            fill(page.locator("#new-app"), name=name, trusted="false")
            press(page, "Add the app")
            # The headless shell asks for no icon, and other browsers do once the address has changed.
            icon = page.locator("[rel=icon]").evaluate("link => link.href")
            assert icon == f"{url}/console/static/icon.svg"
        expect(page.get_by_label("Address", exact=True)).to_have_value(f"{url}/v1")
        expect(page.locator("[name=address]")).to_have_value(url)
        follow(page, "中文")
        expect(page.locator("html")).to_have_attribute("lang", "zh-CN")
        expect(page.locator("h1")).to_have_text("bot")
        assert httpx2.get(f"{url}/console", follow_redirects=True).url == f"{url}/console/sign-in"
        page.close()
