"""An app's page says how to connect each client, and what goes wrong."""

import json
import tomllib

import pytest
from playwright.sync_api import expect

from tests.support.service import chat, eventually


def page_of(visit, admin, **options):
    return visit(admin, f"/settings/apps/{admin.read('/apps')['items'][-1]['id']}", **options)


@pytest.mark.parametrize("locale", ["en-GB", "zh-CN"])
def test_the_settings_for_each_client_can_be_pasted(visit, admin, agent, locale):
    page, address = page_of(visit, admin, locale=locale), f"{agent.url}/v1"

    def shown(name, selector="pre"):
        page.locator(".clients summary", has_text=name).click()
        return page.locator(".clients > details[open]").locator(selector).all_inner_texts()

    assert f"export ANTHROPIC_BASE_URL={agent.url}\n" in shown("Claude Code")[0]
    codex = tomllib.loads(shown("Codex")[0])
    assert codex["model_providers"][codex["model_provider"]]["base_url"] == address
    opencode = json.loads(shown("opencode")[0])
    assert opencode["provider"]["hindsight"]["options"]["baseURL"] == address
    url, _, headers = shown("Open WebUI", "code")
    assert (url, json.loads(headers)["X-OpenWebUI-Task"]) == (address, "{{TASK}}")


def test_it_says_that_a_responses_body_came_on_the_chat_route(visit, admin, agent):
    agent.send_json("/v1/chat/completions", model="m", input=chat("Hello"))
    eventually(lambda: admin.read("/apps")["items"][-1]["gateway_error"])
    expect(page_of(visit, admin).locator("#first-call")).to_contain_text("a Responses request")
