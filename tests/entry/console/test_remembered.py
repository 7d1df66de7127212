"""What is kept for one user, as a reviewer sees it."""

from playwright.sync_api import expect

from tests.entry.console.steps import fill, follow, press
from tests.support.service import chat


def test_a_users_conversation_shows_what_is_kept_and_removes_it(
    visit, service, admin, agent, model
):
    for text, app, user in (
        ("Is coeliac", "agent", "ann"),
        ("Is vegan", "agent", "bob"),
        ("Banks in yen", "bank", "ann"),
    ):
        admin.fact(text, only_for=app, for_user=user)
    agent.complete(chat("Hello there"), user="ann")
    service.finish_learning()
    [conversation] = admin.read("/conversations")["items"]
    page = visit(admin, f"/conversations/{conversation['id']}")
    expect(page.locator("#personal li")).to_contain_text(["Is coeliac"])
    expect(page.locator("#personal li")).to_have_count(1)
    press(page, "Move to the bin")
    expect(page.locator("#personal")).to_have_count(0)
    assert (agent.facts_for(user="ann"), agent.facts_for(user="bob")) == ([], ["Is vegan"])


def test_knowledge_lists_it_only_under_its_own_tab(visit, admin):
    admin.fact("Is coeliac", only_for="shop", for_user="ann"), admin.fact("We open at nine")
    page = visit(admin, "/knowledge")
    expect(page.locator(".entry .title")).to_have_text(["We open at nine"])
    follow(page, "Only for one user")
    expect(page.locator(".entry .title")).to_have_text(["Is coeliac"])


def test_an_apps_page_turns_remembering_on_and_off(visit, admin):
    id = admin.send_json("/apps", name="shop")["id"]
    page = visit(admin, f"/settings/apps/{id}")
    for wanted in (True, False):
        fill(page.locator("#app-settings"), remember_users=wanted)
        press(page, "Save")
        assert admin.read("/apps")["items"][-1]["remember_users"] is wanted
