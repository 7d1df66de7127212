import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.support.service import REFUND, REFUND_QUESTION, Client

SCRIPT = '<script>alert(1)</script><img src=x onerror="alert(2)"> {{7*7}}'


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def test_review_by_keyboard_and_in_bulk(visit, app, reviewer):
    lessons = [app.write(problem=f"Case {name}", confidence=0.9) for name in "abcde"]
    page = visit(reviewer, "/review")
    for keys, left in (("ja", 4), ("r", 3)):
        page.keyboard.type(keys)
        expect(page.locator(".queued")).to_have_count(left)
        page.wait_for_load_state()
    page.keyboard.press("e")
    page.keyboard.type("Rare ")
    page.locator(".current [data-key=a]").click()
    expect(page.locator(".queued")).to_have_count(2)
    page.wait_for_load_state()
    page.get_by_label("All", exact=True).check()
    press(page, "Reject ticked")
    expect(page.get_by_text("Nothing waits for review")).to_be_visible()
    assert [app.lesson(x)["status"] for x in lessons] == [
        "rejected",
        "active",
        "rejected",
        "active",
        "rejected",
    ]
    assert app.lesson(lessons[1])["problem"] == "Rare Case b"


def test_a_second_press_before_the_answer_keeps_the_first_ones_notice(visit, app, reviewer):
    app.write(confidence=0.9)
    page = visit(reviewer, "/review")
    page.evaluate("""() => {
        const press = () => document.querySelector("[data-key=a]").click();
        document.addEventListener("submit", (event) => {
            sessionStorage.sent = (sessionStorage.sent ?? "") + (event.defaultPrevented ? "-" : "+");
        });
        press(), press();
    }""")
    expect(page.get_by_role("button", name="Undo")).to_be_visible()
    assert page.evaluate("sessionStorage.sent") == "+-"


def test_escape_leaves_a_field_and_a_long_notice_can_be_closed(visit, app, reviewer):
    for name in "abcd":
        app.write(problem=f"Case {name}", confidence=0.9)
    page = visit(reviewer, "/review")
    page.locator(".current [name=note]").fill("Too vague")
    page.keyboard.press("Escape")
    page.keyboard.press("r")
    expect(page.locator(".queued")).to_have_count(3)
    page.wait_for_load_state()
    page.get_by_label("All", exact=True).check()
    press(page, "Approve ticked")
    expect(page.get_by_role("status")).to_contain_text("Approved:")
    page.wait_for_load_state()
    press(page, "Close")
    expect(page.get_by_role("status")).to_have_count(0)


def test_a_conflict_and_a_proposed_scene_are_settled(visit, app, reviewer, llm):
    old = app.write(problem="用户询问退款期限", right_action="退款期限是7天")
    llm.script(
        {
            "experiences": [
                {
                    "scene": "报表生成",
                    "problem": "用户询问退款期限",
                    "right_action": "退款期限是15天",
                    "step": 2,
                }
            ]
        }
    )
    [new] = app.reflect()["experiences"]
    page = visit(reviewer, "/review")
    expect(page.locator(".panel")).to_contain_text(["15天", "7天"])
    expect(page.locator(".trace .bad")).to_contain_text("At fault: get_return_policy")
    press(page, "Use the new lesson instead")
    press(page, "Add the scene")
    expect(page.get_by_role("status")).to_contain_text("The scene is added")
    assert (app.lesson(old)["status"], app.lesson(new)["status"], app.lesson(new)["scene"]) == (
        "rejected",
        "active",
        "报表生成",
    )


def test_write_edit_restore_and_search(visit, reviewer):
    page = visit(reviewer, "/library/new")
    page.get_by_label("When").fill("A parcel is late\nor lost")
    page.get_by_label("Do", exact=True).fill("Open a claim")
    press(page, "Save")
    page.get_by_text("Edit", exact=True).click()
    page.locator("[name=right_action]").fill("Open a ticket")
    press(page, "Save")
    expect(page.locator("ins").first).to_have_text("ticket")
    page.get_by_text("Restore", exact=True).click()
    press(page, "Restore all of it")
    expect(page.locator("dd.do")).to_have_text("Open a claim")
    page.goto("/console/library?q=parcel")
    expect(page.locator("a.title")).to_have_count(1)
    assert reviewer.lessons()[0]["problem"] == "A parcel is late\nor lost"


def test_the_playground_explains_learns_and_refines(visit, admin, llm):
    admin.rules(daily_token_budget=0)
    lesson = admin.write()
    page = visit(admin, "/playground")
    page.get_by_label("A user's question").fill(REFUND_QUESTION)
    press(page, "Show the lessons")
    expect(page.locator("pre")).to_contain_text(REFUND["right_action"])
    press(page, "Irrelevant")
    expect(page.get_by_text("Marked irrelevant")).to_be_visible()
    assert admin.lesson(lesson)["retrieved"] == 0

    llm.script(
        {"passed": False, "score": 40, "issues": ["No date"]},
        {"answer": "On Monday"},
        {"passed": True, "score": 90},
    )
    page.get_by_text("Check an answer").click()
    page.get_by_label("Draft").fill("On time")
    press(page, "Check and revise")
    expect(page.locator("ins")).to_have_text("Monday")
    expect(page.get_by_text("No date")).to_be_visible()


def test_set_up_makes_a_key_and_a_file_and_sees_the_first_call(visit, admin):
    page = visit(admin, "/setup")
    page.get_by_label("Name of the app or person").fill("bot")
    press(page, "Create")
    key = page.get_by_label("Copy it now").input_value()
    with page.expect_download() as download:
        press(page, "Download")
    text = download.value.path().read_text(encoding="utf-8")
    assert key in text and admin.url in text
    Client(admin.url, key).retrieve()
    expect(page.get_by_text("The first call has arrived.")).to_be_visible(timeout=15_000)


def test_rules_import_and_the_workspace_switch(visit, service, admin):
    page = visit(service.operator, by_form=True)
    with page.expect_navigation():
        page.get_by_label("Workspace").select_option(admin.workspace)
    page.goto("/console/rules")
    page.get_by_label("Shadow mode").check()
    page.get_by_label("One a line").fill("tone：polite")
    press(page, "Save")
    expect(page.get_by_text("Shadow mode is on")).to_be_visible()
    assert admin.read("/settings")["dimensions"] == [{"name": "tone", "description": "polite"}]
    page.goto("/console/library/files")
    page.get_by_label("File", exact=True).set_input_files(
        {"name": "a.csv", "mimeType": "text/csv", "buffer": "问题,正确做法\n甲,乙\n丙,".encode()}
    )
    press(page, "Import")
    expect(page.get_by_role("status")).to_have_text("Imported: 1. Duplicates: 0. Failed: 1.")


@pytest.mark.parametrize(("language", "heading"), [("en", "Library"), ("zh", "经验库")])
def test_every_page_keeps_script_as_text_fits_a_phone_and_passes_axe(
    visit, admin, app, llm, language, heading
):
    llm.script(
        {
            "experiences": [
                {
                    "problem": SCRIPT,
                    "wrong_action": SCRIPT,
                    "right_action": SCRIPT,
                    "confidence": 0.9,
                }
            ]
        }
    )
    [lesson] = app.reflect(input=SCRIPT)["experiences"]
    for number in range(3):
        admin.write(problem=f"{SCRIPT} {number}", right_action=SCRIPT)
    admin.send_json("/suggestions", system_prompt=SCRIPT)
    page = visit(admin, "/library")
    page.set_viewport_size({"width": 360, "height": 740})
    if language == "zh":
        page.get_by_role("link", name="中文").click()
    expect(page.locator("h1")).to_have_text(heading)
    with_text = ["review", "library", f"lessons/{lesson['id']}", "suggestions", "reflections"]
    for path in [
        *with_text,
        "",
        "library/new",
        "library/files",
        "library/bin",
        f"lessons/{lesson['id']}/related",
        "playground",
        "setup",
        "rules",
        "sign-in",
    ]:
        page.goto(f"/console/{path}")
        assert path not in with_text or SCRIPT in page.locator("main").inner_text()
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), path
        violations = Axe().run(page).response["violations"]
        assert [
            (path, v["id"], v["nodes"][0]["html"])
            for v in violations
            if v["impact"] in ("serious", "critical")
        ] == []
