"""Each act says what it did, is named in the history, and can be undone or asks first."""

import sqlalchemy as sa
from playwright.sync_api import expect

from app.core.lessons.models import Lesson
from tests.entry.console.test_in_a_browser import press
from tests.support.service import REFUND


def edit(page, **fields):
    page.locator("summary", has_text="Edit").first.click()
    for name, value in fields.items():
        page.locator(f"[name={name}]").first.fill(value)


def history(client, lesson):
    events = client.read(f"/experiences/{lesson['id']}/history")["items"]
    return [(event["action"], event["actor"], event["reason"]) for event in events]


def test_the_later_of_two_edits_is_a_conflict_that_keeps_both(visit, admin, reviewer):
    lesson = admin.write()
    page = visit(reviewer, f"/lessons/{lesson['id']}")
    admin.edit(lesson, problem="A refund is late")
    edit(page, right_action="Ask the bank")
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("edited by boss since you saw it")
    assert admin.lesson(lesson)["right_action"] == REFUND["right_action"]

    press(page, "Save")
    expect(page.get_by_role("status")).to_contain_text("Saved: A refund is late")
    assert admin.lesson(lesson)["right_action"] == "Ask the bank"


def test_the_later_of_two_changes_to_the_rules_is_a_conflict_that_keeps_both(visit, admin):
    page = visit(admin, "/rules")
    admin.rules(shadow_mode=True, pass_mark=60)
    page.locator("[name=top_k]").fill("5")
    page.locator("[name=write_hints]").uncheck()
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("Someone has changed the rules")

    def now():
        rules = admin.read("/settings")
        return [rules[name] for name in ("shadow_mode", "pass_mark", "top_k", "write_hints")]

    press(page, "Save")
    expect(page.get_by_role("status")).to_contain_text("Lessons in a prompt: 3 → 5")
    assert now() == [True, 60, 5, False]
    press(page, "Undo")
    expect(page.get_by_role("status")).to_contain_text("5 → 3")
    assert now() == [True, 60, 3, True]


def test_approving_what_another_has_rejected_is_refused_and_shows_what_was_typed(
    visit, app, admin, reviewer
):
    lesson = app.write(confidence=0.9)
    page = visit(reviewer, "/review")
    admin.send_json(f"/review/{lesson['id']}", decision="reject")
    edit(page, right_action="Ask the bank")
    press(page, "Approve")
    expect(page.get_by_role("alert")).to_contain_text("rejected by boss")
    expect(page.get_by_text("Ask the bank")).to_be_visible()
    assert admin.lesson(lesson)["status"] == "rejected"


def test_the_api_refuses_a_version_that_a_person_has_overtaken_but_not_feedback(admin):
    lesson = admin.write()
    admin.run("success")
    assert admin.edit(lesson, tool="ledger", version=1)["version"] == 3
    late = {"decision": "reject", "version": 1}
    assert admin.post(f"/review/{lesson['id']}", json=late).status_code == 409


def test_a_decision_is_named_keeps_the_place_and_is_undone(visit, app, reviewer):
    lessons = [app.write(problem=f"Case {name}", confidence=0.9) for name in "abcdefgh"]
    page = visit(reviewer, "/review")
    card = page.locator(f"#card-{lessons[2]['id']}")
    card.get_by_label("Reason").fill("Checked with finance")
    card.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("status")).to_contain_text("Approved: Case c Active")
    expect(page.get_by_role("status")).to_be_in_viewport()
    expect(page.locator(f"#card-{lessons[1]['id']}.current")).to_be_in_viewport()

    press(page, "Undo")
    expect(card).to_contain_text("Its confidence is higher")
    assert history(reviewer, lessons[2])[:2] == [
        ("undone", "reviewer", "Version 2"),
        ("approved", "reviewer", "Checked with finance"),
    ]


def test_a_bulk_decision_says_what_happened_to_each(visit, app, admin):
    kept, deleted, edited = (app.write(problem=f"Case {x}", confidence=0.9) for x in "abc")
    page = visit(admin, "/review")
    admin.ok("DELETE", f"/experiences/{deleted['id']}")
    admin.edit(edited, right_action="Refund it twice")
    page.get_by_label("All", exact=True).check()
    press(page, "Approve ticked")
    for words in ("Approved: Case a", "deleted: Case b", "says the same: Case c"):
        expect(page.get_by_role("status")).to_contain_text(words)
    assert [admin.lesson(x)["status"] for x in (kept, edited)] == ["active", "pending"]


def test_a_bulk_decision_asks_before_it_drops_a_correction(visit, app, reviewer):
    lesson = app.write(confidence=0.9)
    page = visit(reviewer, "/review")
    page.agrees = False
    edit(page, right_action="Ask the bank")
    page.get_by_label("All", exact=True).check()
    press(page, "Approve ticked")
    assert "will be lost" in page.asked[0] and app.lesson(lesson)["status"] == "pending"


def test_restore_shows_what_comes_back_and_keeps_the_warnings(visit, app, reviewer):
    lesson = app.write(confidence=0.9)
    reviewer.edit(lesson, right_action="Ask the bank", confidence=0.7, status="active")
    page = visit(reviewer, f"/lessons/{lesson['id']}")
    page.get_by_text("Restore", exact=True).click()
    for words in ("0.70 → 0.90", "Active → Waiting", "Its confidence is higher"):
        expect(page.locator("form.panel")).to_contain_text(words)
    press(page, "Restore only its wording")
    expect(page.get_by_role("status")).to_contain_text("Active")
    assert reviewer.lesson(lesson)["right_action"] == REFUND["right_action"]

    page.get_by_text("Restore", exact=True).last.click()
    press(page, "Restore all of it")
    expect(page.get_by_role("status")).to_contain_text("Waiting")
    assert [reason["code"] for reason in reviewer.lesson(lesson)["reasons"]] == ["high_confidence"]


def test_delete_asks_has_a_bin_and_a_purge_leaves_no_text_in_any_file(visit, start, own):
    service = start()
    client = service.operator
    lesson = client.write(problem="A zebrafinch is late", triggers=["Where is my zebrafinch?"])
    client.edit(lesson, right_action="Whistle for the zebrafinch")
    page = visit(client, f"/lessons/{lesson['id']}")
    page.get_by_label("Reason").first.fill("No zebrafinch here")
    press(page, "Delete")
    expect(page.get_by_role("status")).to_contain_text("Moved to the bin")
    assert page.asked == ["Move this lesson to the bin?"]
    assert history(client, lesson)[0] == ("deleted", "admin", "No zebrafinch here")

    page.goto("/console/library/bin")
    page.get_by_role("link", name="A zebrafinch is late").click()
    page.get_by_text("Purge", exact=True).click()
    press(page, "Purge for good")
    expect(page.get_by_text("The bin is empty")).to_be_visible()
    assert "zebrafinch" not in service.everything_stored()
    files = [path for path in own["data_dir"].rglob("*") if path.is_file()]
    assert [path.name for path in files if b"zebrafinch" in path.read_bytes()] == []


def test_a_twin_of_a_rejected_lesson_is_not_called_saved(visit, reviewer):
    reviewer.write(scene="other", wrong_action=None, status="rejected")
    page = visit(reviewer, "/library/new")
    page.get_by_label("When").fill(REFUND["problem"])
    page.get_by_label("Do", exact=True).fill(REFUND["right_action"])
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("Its status: Rejected")
    page.get_by_role("alert").get_by_role("link").click()
    expect(page.locator("dd.do")).to_have_text(REFUND["right_action"])


def test_a_typo_is_mended_without_losing_the_measurement(visit, service, admin):
    admin.rules(holdout_rate=0.5)
    lesson = admin.write()
    for _ in range(12):
        admin.run("success")
    experiment = sa.select(Lesson.experiment, Lesson.tallies).filter_by(id=lesson["id"])
    before = service.sql(experiment)
    page = visit(admin, f"/lessons/{lesson['id']}")
    edit(page, right_action="Mail support@example.com with key sk-abcdefghijklmnopqrstuvwx1234")
    expect(page.get_by_text("starts its measurement again")).to_be_visible()
    page.get_by_label("keep the measurement").check()
    press(page, "Save")
    expect(page.locator("dd.do")).to_have_text("Mail support@example.com with key [SECRET]")
    assert service.sql(experiment) == before


def test_removing_a_supersedes_link_brings_the_other_back(visit, reviewer):
    old, new = reviewer.write(), reviewer.write(problem="A refund is late", right_action="Wait")
    page = visit(reviewer, f"/lessons/{new['id']}")
    page.locator("[name=other_id]").fill("https://example.com/console/lessons/nonsense")
    page.get_by_label("Link").select_option("supersedes")
    page.get_by_role("button", name="Add").last.click()
    expect(page.locator("[aria-invalid]")).to_have_attribute("name", "other_id")
    page.locator("[name=other_id]").fill(f"{reviewer.url}/console/lessons/{old['id']}#triggers")
    page.get_by_role("button", name="Add").last.click()
    expect(page.get_by_role("status")).to_contain_text(f"{old['problem']} Rejected")
    press(page, "Remove")
    expect(page.get_by_role("status")).to_contain_text(f"{old['problem']} Active")
    assert old["id"] in reviewer.found()


def test_enter_in_a_field_decides_nothing(visit, app, admin, reviewer):
    admin.write(problem="Returns", right_action="Say that returns are accepted within 7 days")
    held = app.write(problem="Returns", right_action="Say that returns are accepted within 15 days")
    page = visit(reviewer, "/review")
    expect(page.get_by_role("button", name="Use the new lesson instead")).to_be_visible()
    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request.url))
    page.locator("[data-key=x]").check()
    page.locator("[data-key=x]").press("Enter")
    for field in page.locator("[name=note]:visible").all():
        field.press("Enter")
    page.goto(f"{reviewer.url}/console/lessons/{held['id']}")
    page.locator("[name=note]").first.press("Enter")
    assert (posts, admin.lesson(held)["status"]) == ([], "pending")


def test_a_correction_in_review_can_be_saved_and_is_not_left_unasked(visit, app, reviewer):
    lesson = app.write(confidence=0.9)
    page = visit(reviewer, "/review")
    edit(page, right_action="Ask the bank")
    page.agrees = False
    page.get_by_role("link", name="Details").click()
    assert len(page.asked) == 1
    press(page, "Save")
    expect(page.get_by_role("status")).to_contain_text("Saved:")
    now = reviewer.lesson(lesson)
    assert (now["status"], now["right_action"]) == ("pending", "Ask the bank")

    edit(page)
    press(page, "Save")
    expect(page.get_by_role("status")).to_contain_text("Nothing was changed")


def test_undo_brings_back_the_measurement_that_the_act_ended(visit, admin):
    admin.rules(holdout_rate=0.5)
    lesson = admin.write()
    for outcome in ("success", "failure") * 4:
        admin.run(outcome)
    path = f"/experiences/{lesson['id']}/effect"
    measured = admin.read(path)
    page = visit(admin, f"/lessons/{lesson['id']}")
    edit(page, right_action="Ask the bank")
    press(page, "Save")
    expect(page.get_by_role("status")).to_contain_text("Saved:")
    assert admin.read(path) != measured
    press(page, "Undo")
    expect(page.get_by_role("status")).to_contain_text("Undone:")
    assert admin.read(path) == measured


def test_a_link_that_approves_asks_first_and_its_undoing_is_in_both_histories(visit, app, admin):
    other, held = admin.write(problem="A parcel is late"), app.write(confidence=0.9)
    page = visit(admin, f"/lessons/{held['id']}")
    form = page.locator("form", has=page.get_by_label("The other's address"))
    form.locator("select").select_option("supersedes")
    form.get_by_label("The other's address").fill(other["id"])
    form.get_by_role("button").click()
    press(page, "Undo")
    expect(page.get_by_role("status")).to_contain_text("Undone:")
    assert "approved and served" in page.asked[0]
    assert [history(admin, x)[0][0] for x in (held, other)] == ["undone", "undone"]
