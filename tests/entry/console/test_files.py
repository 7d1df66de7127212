"""Knowledge and past conversations, in and out as files."""

from playwright.sync_api import expect

from tests.entry.console.steps import as_file, fill, follow, press, refused, switch_to, told
from tests.features.learning.hearing.conftest import NET, learns
from tests.support.provider import Held
from tests.support.service import eventually


def test_an_import_counts_its_rows_and_names_the_lesson_on_the_same_problem(visit, reviewer):
    old = reviewer.write(problem="用户询问退货期限", right_action="告知退货期限是7天")
    page = visit(reviewer, "/knowledge/files")
    fill(page, file=as_file("问题,正确做法\n用户询问退货期限,告知退货期限是15天\n丙,"))
    press(page, "Import")
    told(page, "Imported: 1. Duplicates: 0. Failed: 1.")
    follow(page.locator("li", has_text="Row 2"), old["id"][-6:])
    expect(page.locator(".statement")).to_have_text(old["right_action"])


def test_an_exports_settings_are_taken_only_when_asked_and_are_named(visit, service, admin):
    source = service.new_workspace()
    source.rules(shadow_mode=True), source.write()
    page = visit(admin, "/knowledge/files")
    for is_wanted, heading in ((False, "that were not taken:"), (True, "Settings changed:")):
        fill(page, file=as_file(source.get("/export").text, "a.jsonl"), take_rules=is_wanted)
        press(page, "Import")
        expect(page.locator("main")).to_contain_text(f"{heading}Watch only: On")
        assert admin.read("/settings")["shadow_mode"] is is_wanted


def test_an_export_and_a_form_keep_to_their_pages_workspace(visit, service, admin):
    first, other = visit(service.operator), service.new_workspace()
    admin.fact("We close at 5"), other.fact("Dogs are welcome")
    switch_to(first, admin.workspace)
    first.goto("/console/knowledge/files")
    second = first.context.new_page()
    second.goto("/console/")
    switch_to(second, other.workspace)

    with first.expect_download() as download:
        first.get_by_role("link", name="A spreadsheet").click()
    text = download.value.path().read_text(encoding="utf-8")
    assert "We close at 5" in text and "Dogs" not in text
    assert download.value.suggested_filename == f"knowledge-{admin.workspace}.csv"

    fill(first, file=as_file("text\nWe open at 9"))
    press(first, "Import")
    assert [len(x.lessons(kind="fact")) for x in (admin, other)] == [2, 1]


def test_past_conversations_are_imported_once_and_learned_from_on_request(visit, admin, llm):
    learns(llm)
    held = Held({"corrects": True})
    llm.reader = lambda said: held
    rows = f'conversation_id,question,answer\nc,Revenue?,120.\nc,"no, {NET}",Sorry.'
    page = visit(admin, "/conversations/import")
    for said in ("imported: 1. Here already: 0.", "imported: 0. Here already: 1."):
        fill(page, file=as_file(rows))
        press(page, "Import")
        told(page, said)
    expect(page.locator("#learning")).to_contain_text("Messages left to read: 2.")
    assert llm.readings == []
    for act in ("Start learning", "Stop", "Start learning"):
        press(page, act)
    held.released.set()
    expect(page.locator("#learning")).to_contain_text("Nothing is left to read.")
    assert [x["text"] for x in eventually(admin.queue)] == [NET]


def test_unknown_column_names_are_answered_with_all_that_would_do(visit, admin):
    page = visit(admin, "/knowledge/files", "zh-CN")
    fill(page, file=as_file("客户说,我们说\n几点关门？,五点\n"))
    press(page, "导入")
    refused(page, "问题和正确做法，或事实，或提问和回答")

    fill(page, file=as_file("问题,答案\n几点关门？,五点\n几点开门？,\n"))
    press(page, "导入")
    expect(page.locator("main li").first).to_contain_text("第 3 行 回答：")
