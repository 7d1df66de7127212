"""What holds for all pages, in both languages."""

import pytest
from axe_playwright_python.sync_playwright import Axe

from tests.entry.console.steps import key_named, latest_conversation, switch_to
from tests.features.evaluation.test_replays import replayed
from tests.support.agent_model import KEY, says
from tests.support.service import chat, eventually

SCRIPT = '<script>alert(1)</script><img src=x onerror="alert(2)"> {{7*7}} ' + "W" * 30


def pages_with_users_text(service, admin, model, llm):
    agent = service.gateway_key(admin.workspace, name=SCRIPT)
    service.operator.send_json(
        "/providers", name=SCRIPT, base_url=model.url, api_key=KEY, models="a"
    )
    words = dict.fromkeys(("problem", "wrong_action", "right_action"), SCRIPT)
    llm.script({"experiences": [words | {"confidence": 0.9}]})
    steps = [{"tool": "look", "input": {"at": SCRIPT}, "output": SCRIPT}]
    [item] = agent.reflect(input=SCRIPT, output=SCRIPT, steps=steps)["experiences"]
    for number in range(3):
        admin.write(problem=f"{SCRIPT} {number}", right_action=SCRIPT)
    admin.send_json("/suggestions", system_prompt=SCRIPT)
    model.reply = lambda request: says(SCRIPT)
    run = agent.complete(chat(SCRIPT)).headers["x-run-id"]
    admin.send_json(f"/runs/{run}/teach", answer=f"{SCRIPT}!")
    eventually(lambda: len(admin.read("/conversations")["items"]) == 2)
    return [
        *("/", "/suggestions", "/review", "/knowledge", "/knowledge/changes", "/tests"),
        *("/conversations", "/conversations/learning", latest_conversation(admin)),
        *(f"/knowledge/{item['id']}{part}" for part in ("", "/advanced", "/related", "/enforce")),
        f"/tests/results/{replayed(admin)['id']}",
        *("/settings/apps", "/settings/models", f"/settings/apps/{key_named(admin, SCRIPT)['id']}"),
    ]


OTHERS = [
    *("/knowledge/new?kind=lesson", "/knowledge/files", "/knowledge/try", "/conversations/import"),
    *("/tests/start", "/settings", "/nowhere", "/sign-in"),
]


@pytest.mark.parametrize(("locale", "scheme"), [("en-GB", "light"), ("zh-CN", "dark")])
def test_it_keeps_users_text_as_text_fits_a_phone_and_passes_axe(
    visit, service, admin, model, llm, locale, scheme
):
    with_text, faults = pages_with_users_text(service, admin, model, llm), []
    page = visit(service.operator, locale=locale, color_scheme=scheme)
    switch_to(page, admin.workspace)
    page.set_viewport_size({"width": 360, "height": 740})
    for path in with_text + OTHERS:
        assert page.goto(f"/console{path}").status == (404 if path == "/nowhere" else 200), path
        assert page.get_attribute("html", "lang")[:2] == locale[:2]
        page.evaluate("""document.querySelectorAll("details").forEach(fold => {
            fold.removeAttribute("name");
            fold.open = true;
        })""")
        if path in with_text and SCRIPT[:55] not in page.inner_text("main"):
            faults.append((path, "lacks the text"))
        if page.evaluate("document.documentElement.scrollWidth > innerWidth"):
            faults.append((path, "is too wide"))
        # Axe is slow, and the dark theme's colours are all on the first few pages.
        if scheme == "dark" and path not in with_text[:5]:
            continue
        found = Axe().run(page).response["violations"]
        faults += [
            (path, x["id"], x["nodes"][0]["html"])
            for x in found
            if x["impact"] in ("serious", "critical")
        ]
    assert faults == [], "\n".join(map(str, faults))
