"""Knowledge and past conversations, in and out as files."""

from playwright.sync_api import expect

from tests.entry.console.steps import as_file, button, fill, follow, press, refused, switch_to, told
from tests.features.learning.hearing.conftest import NET, learns
from tests.features.record.test_logs import HANDED_OVER, finds_no_help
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
    refused(page, "提问和回答，或问题和正确做法，或事实")

    fill(page, file=as_file("问题,答案\n几点关门？,五点\n几点开门？,\n"))
    press(page, "导入")
    expect(page.locator("main li").first).to_contain_text("第 3 行 答案：")


def test_a_log_is_uploaded_once_shown_changed_imported_and_taken_back(visit, admin):
    page = visit(admin, "/conversations/import", timezone_id="Asia/Shanghai")
    shown = page.locator("#preview")
    fill(page, file=as_file("At,user,bot\n12/3/2026 9:00,When do you close?,<b>At 5</b>"))
    expect(shown).to_contain_text("Choose which of these columns")
    for name, value in (("input", "user"), ("output", "bot"), ("time", "At")):
        shown.locator(f"[name='column:{name}']").select_option(value)
        expect(button(page, "Import")).to_be_enabled()
    expect(shown).to_contain_text("whether the day or the month comes first")
    fill(shown, date_order="month_first")
    expect(shown.locator(".panel")).to_contain_text("2026-12-03 09:00")
    expect(shown.locator(".bubble").last).to_contain_text("<b>At 5</b>")
    assert admin.read("/conversations")["items"] == []
    press(page, "Import")
    told(page, "imported: 1.")
    assert admin.read("/conversations")["items"][0]["created_at"] == "2026-12-03T01:00:00Z"
    press(page, "Take it back")
    told(page, "Questions removed: 1.")
    assert admin.read("/conversations")["items"] == []


def test_a_sheet_of_knowledge_is_shown_in_its_encoding_and_with_its_chosen_columns(visit, admin):
    page = visit(admin, "/knowledge/files")
    shown = page.locator("#preview")
    fill(page, file=as_file("几点关门？,五点\n几点开门？,九点", encoding="gb18030"))
    expect(shown).to_contain_text("not text in utf-8")
    fill(page, encoding="gb18030")
    fill(shown, no_header=True)
    for name, value in (("question", "1"), ("answer", "2")):
        expect(button(page, "Import")).to_be_enabled()
        shown.locator(f"[name='column:{name}']").select_option(value)
    expect(shown.locator("dd")).to_have_text(["几点关门？", "五点", "几点开门？", "九点"])
    press(page, "Import")
    told(page, "Imported: 2.")


def test_learning_from_an_old_log_ends_with_what_was_found_and_where_to_go(visit, admin, llm):
    finds_no_help(llm)
    page = visit(admin, "/conversations/import")
    fill(page, file=as_file(HANDED_OVER.decode()))
    press(page, "Import")
    press(page, "Start learning")
    expect(page.locator("#learning")).to_contain_text("Nothing is left to read.")
    follow(page, "Questions that got no help: 1")
    expect(page.locator("#figures b").first).to_have_text("1")
    press(page.locator("#unanswered"), "Save the answer")
    assert [x["answer"] for x in admin.lessons(kind="example")] == [
        "Yes, from the second order on."
    ]
    page.locator("#figures a").first.click()
    follow(page, "Can I pay by invoice?")
    expect(page.locator(".bubble", has_text="One of your staff")).to_have_count(2)
