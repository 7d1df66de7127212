"""The console says which lessons an app gets for its tools' sake."""

from playwright.sync_api import expect

from tests.entry.console.steps import unfold
from tests.entry.console.test_trying_a_question import tried
from tests.support.service import REFUND


def test_trying_a_question_with_tools(visit, admin):
    admin.write()
    page = tried(visit, admin, query="Pick up ticket 142", tools="bash, get_refund_status")
    expect(page.locator("#given li")).to_contain_text(["because it is about a tool on offer"])
    expect(page.locator("#passed-over")).to_have_count(0)


def test_a_conversation_lists_them(visit, admin, app):
    admin.write()
    app.retrieve("Pick up ticket 142", tools=["get_refund_status"], run_id="r")
    app.reflect(run_id="r", outcome="success")
    page = visit(admin, f"/conversations/{admin.read('/runs/r')['conversation_id']}")
    unfold(page, "Lessons on its tools, or from earlier turns: 1")
    expect(page.locator("ul.given").first).to_contain_text(REFUND["right_action"])
