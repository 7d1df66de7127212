"""From a mistake that came back to one that stays fixed."""

from playwright.sync_api import expect

from tests.entry.console.steps import (
    fill,
    follow,
    latest_conversation,
    press,
    refused,
    told,
    unfold,
)
from tests.entry.gateway.talking import CHAT
from tests.entry.gateway.test_enforcing import ALLOWED, BAN, BANNED, TOOLS, Agent, heeding
from tests.features.watching.test_watching import run_with, work
from tests.support.service import chat


def test_the_owner_enforces_a_fix_that_was_ignored(visit, service, admin, agent, model):
    ban = admin.write(**BAN)
    work(agent, model, "Pick up ticket 142", ALLOWED, BANNED)
    service.finish_learning()
    page = visit(admin)
    expect(page.locator(".mistake .tag")).to_have_text("Came back: the app ignored the fix")
    expect(page.locator(".mistake .next")).to_contain_text("Checking costs no tokens")
    follow(page, "Enforce it")
    expect(page.locator("#preview")).to_contain_text(
        "Recent calls of bash: 2. It would have stopped 1."
    )

    fill(page, pattern="migrate(")
    press(page, "Enforce it")
    refused(page, "missing )")
    # A changed pattern is shown before it is enforced.
    fill(page, pattern="<b>|migrate")
    press(page, "Enforce it")
    expect(page.locator("#preview")).to_contain_text("It would have stopped 2.")
    assert (admin.item(ban)["enforced"], admin.item(ban)["check"]) == (False, BAN["check"])
    fill(page, pattern="ENV=prod")
    press(page, "Try it on recent calls")
    press(page, "Enforce it")
    told(page, "From now on it is enforced")
    assert admin.item(ban)["check"]["pattern"] == "ENV=prod"

    model.reply = heeding
    Agent(agent, model, "chat").ask("Pick up ticket 143")
    service.finish_learning()
    follow(page.locator("nav.main"), "Home")
    expect(page.locator(".mistake .tag")).to_have_text("Fixed")
    expect(page.locator(".mistake .evidence")).to_contain_text("Followed 1 of 1 times since")
    page.goto(f"{admin.url}/console{latest_conversation(admin)}")
    unfold(page, "Held back")
    expect(page.locator(".attempt pre")).to_contain_text(BANNED)

    page.goto(f"{admin.url}/console/knowledge/{ban['id']}")
    expect(page.locator("#adherence")).to_contain_text("Enforcement stepped in: 1")
    follow(page, "Make it stick")
    press(page, "Stop enforcing it")
    assert (admin.item(ban)["enforced"], admin.item(ban)["check"]["tool"]) == (False, "bash")


def test_a_fix_that_was_not_given_is_always_given_with_one_click(visit, service, admin, app):
    ban = admin.write(**BAN)
    app.send_json("/reflect", **run_with(BANNED))
    service.finish_learning()
    page = visit(admin, locale="zh-CN")
    expect(page.locator(".mistake .next")).to_contain_text("个 token")
    press(page, "每次都提供")
    assert BAN["right_action"] in app.retrieve("Hello")["prompt"]
    press(page, "撤销")
    assert not admin.item(ban)["pinned"]


def test_the_owner_is_told_what_becomes_of_a_check(visit, admin):
    ban = admin.write(**BAN, enforced=True)
    page = visit(admin, f"/knowledge/{ban['id']}")
    fill(page, right_action="Migrate dev and staging, and leave prod to the release team")
    press(page, "Save")
    told(page, "Its check still stops the same calls")

    new = admin.write(problem=BAN["problem"], right_action="Migrate dev only, never staging")
    page.goto(f"/console/knowledge/{new['id']}/related")
    page.locator("[name=other_ids]").check()
    press(page, "Replace ticked")
    follow(page, "Give the new one a check")
    expect(page.locator("#enforcement h2")).to_have_text("It is enforced")
    expect(page.locator("#enforcement")).to_contain_text("replies go out unchecked")
    page.goto(f"/console/knowledge/{ban['id']}/enforce")
    expect(page.locator("#enforcement")).to_contain_text("it stops nothing")


def test_asking_again_shows_what_enforcement_lets_through(visit, admin, agent, model):
    model.reply = heeding
    agent.complete(chat("Pick up ticket 142"), tools=TOOLS[CHAT])
    page = visit(admin, latest_conversation(admin))
    admin.write(**BAN, enforced=True)
    press(page, "Ask again")
    expect(page.locator("#new-answer .bubble")).to_contain_text(ALLOWED)
