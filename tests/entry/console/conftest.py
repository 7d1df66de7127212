import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

# Only a failing test waits this long.
expect.set_options(timeout=20_000)


@pytest.fixture
def admin(admin):
    """No call to the model comes by chance."""
    admin.rules(reflect_sample_rate=0, selector="off", write_hints=False)
    return admin


@pytest.fixture(scope="package")
def browser():
    path = os.environ.get("TEST_CHROMIUM") or next(
        filter(None, map(shutil.which, ["chromium-headless-shell", "chromium", "google-chrome"])),
        None,
    )
    if not path:
        assert not os.environ.get("CI"), "CI needs Chromium"
        pytest.skip("install Chromium, or set TEST_CHROMIUM")
    with sync_playwright() as playwright:
        # Emulating a graphics card takes a fifth of the time.
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])


@pytest.fixture
def visit(browser, request):
    """Signs a client in and gives its page. Any script error or foreign request fails the test."""
    faults = []

    def is_fault(message):
        # A form that comes back with an error has that error's status.
        is_refusal = re.search("status of (4|503)", message.text)
        return message.type == "error" and (not is_refusal or "/static/" in message.location["url"])

    def answer(page, dialog):
        (page.asked if dialog.type == "confirm" else faults).append(dialog.message)
        dialog.accept() if page.agrees else dialog.dismiss()

    def signed_in(client, path="/", locale="en-GB", by_form=False, **options):
        context = browser.new_context(locale=locale, base_url=client.url, **options)
        # Before any fixture ends: a page that refreshes itself must not outlive its service.
        request.node.addfinalizer(context.close)
        page = context.new_page()
        page.on("console", lambda message: is_fault(message) and faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: answer(page, dialog))
        page.asked, page.agrees = [], True
        page.on("request", lambda sent: sent.url.startswith(client.url) or faults.append(sent.url))
        if by_form:
            page.goto(f"{client.url}/")
            page.locator("#key").fill(client.key)
            page.get_by_role("button").click()
            page.wait_for_url("**/console/")
        elif client.key:
            page.request.post(
                f"{client.url}/console/sign-in", form={"key": client.key}, max_redirects=0
            )
        page.goto(f"{client.url}/console{path}")
        return page

    yield signed_in
    assert faults == []
