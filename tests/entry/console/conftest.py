import os
import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser():
    path = os.environ.get("TEST_CHROMIUM") or next(
        filter(None, map(shutil.which, ["chromium", "google-chrome"])), None
    )
    if not path:
        assert not os.environ.get("CI"), "CI needs Chromium"
        pytest.skip("install Chromium, or set TEST_CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser):
    """Signs a client in and gives its page. Any script error or foreign request fails the test."""
    contexts, faults = [], []

    def signed_in(client, path="/"):
        contexts.append(browser.new_context(locale="en-GB", base_url=client.url))
        page = contexts[-1].new_page()
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on(
            "request",
            lambda request: request.url.startswith(client.url) or faults.append(request.url),
        )
        page.goto("/")
        page.get_by_label("Key").fill(client.key)
        page.get_by_role("button", name="Sign in").click()
        page.wait_for_url("**/console/")
        page.goto(f"/console{path}")
        return page

    yield signed_in
    for context in contexts:
        context.close()
    assert faults == []
