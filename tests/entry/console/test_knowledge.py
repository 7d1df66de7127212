"""Facts, examples and lessons: the list, their states, their history and their links."""

import pytest
import sqlalchemy as sa
from playwright.sync_api import expect

from app.core.knowledge.models import Item
from tests.entry.console.steps import (
    RIGHT,
    button,
    fill,
    follow,
    go,
    history,
    posts_of,
    press,
    refused,
    told,
    unfold,
)
from tests.support.service import REFUND, REFUND_QUESTION, eventually


def listed(page):
    return page.locator(".rows .title").all_inner_texts()


def go_back_to_first_version(page, how):
    page.locator("summary", has_text="Go back to this version").last.click()
    press(page.locator("#history form").last, how)


def test_the_three_kinds_are_one_list_that_is_narrowed_by_kind_and_state(visit, admin):
    admin.fact("We close at 5"), admin.example(REFUND_QUESTION, RIGHT, status="archived")
    admin.write(status="pending")
    page = visit(admin, "/knowledge")
    expect(page.locator(".rows .kind")).to_have_text(["Lesson", "Example", "Fact"])
    for tab, found in (
        ("On", ["We close at 5"]),
        ("Waiting", [REFUND["problem"]]),
        ("Off", [REFUND_QUESTION]),
        ("Facts", []),
        ("Examples", [REFUND_QUESTION]),
    ):
        go(page.locator(".tabs").get_by_role("link", name=tab, exact=True))
        assert listed(page) == found


def test_search_finds_either_script_words_between_commas_and_example_questions(visit, admin):
    admin.fact("发票抬头写公司全称"), admin.write(triggers=["Any news on my walrus?"])
    page = visit(admin, "/knowledge")
    for words, found in (
        ("抬頭", "发票抬头写公司全称"),
        ("walrus", REFUND["problem"]),
        ("发票，公司", "发票抬头写公司全称"),
    ):
        fill(page, q=words)
        press(page, "Search")
        assert listed(page) == [found]
    page.go_back()
    expect(page.locator("[name=q]")).to_have_value("walrus")


def test_an_item_goes_off_on_into_the_bin_and_back_and_its_history_says_so(visit, app, reviewer):
    item = reviewer.fact("We close at 5")
    page = visit(reviewer, f"/knowledge/{item['id']}")
    for act, given in (
        ("Turn off", []),
        ("Turn on", [item["text"]]),
        ("Move to the bin", []),
        ("Bring it back", [item["text"]]),
    ):
        press(page, act)
        assert app.facts_for() == given
    expect(page.locator("#history li > p:first-child")).to_contain_text(
        [
            "reviewer brought an earlier version back.",
            "reviewer moved it to the bin.",
            "reviewer turned it on.",
            "reviewer turned it off.",
            "reviewer added it.",
        ]
    )


def test_removing_for_good_asks_first_and_leaves_no_text_in_any_file(
    visit, start, remote_embeddings
):
    service = start(remote_embeddings)
    client = service.operator
    item = client.write(problem="A zebrafinch is late", triggers=["Where is my zebrafinch?"])
    client.edit(item, right_action="Whistle for the zebrafinch")
    page = visit(client, f"/knowledge/{item['id']}")
    fill(page, note="No zebrafinch here")
    press(page, "Move to the bin")
    assert history(client, item)[0] == ("deleted", "admin", "No zebrafinch here")

    page.goto("/console/knowledge?state=bin")
    follow(page, "A zebrafinch is late")
    press(page, "Remove it for good")
    expect(page.get_by_text("The bin is empty")).to_be_visible()
    assert "can't be undone" in page.asked[0] and "zebrafinch" not in service.everything_stored()
    files = [path for path in remote_embeddings["data_dir"].rglob("*") if path.is_file()]
    assert [path.name for path in files if b"zebrafinch" in path.read_bytes()] == []


def test_a_stale_tab_neither_removes_what_was_brought_back_nor_bins_what_was_edited(visit, admin):
    item = admin.write()
    admin.ok("DELETE", f"/experiences/{item['id']}")
    page = visit(admin, f"/knowledge/{item['id']}")
    admin.send_json(f"/experiences/{item['id']}/restore", version=1)
    press(page, "Remove it for good")
    refused(page)
    admin.edit(item, right_action="Ask the bank")
    press(page, "Move to the bin")
    refused(page)
    assert admin.found() == [item["id"]]


def test_going_back_shows_what_changes_and_only_its_wording_leaves_the_rest(visit, app, reviewer):
    item = app.write(confidence=0.9)
    rest = {"domain": "shop", "expires_at": "2098-01-01T10:00:00Z", "status": "active"}
    reviewer.edit(item, right_action="Ask the bank", confidence=0.7, **rest)
    page = visit(reviewer, f"/knowledge/{item['id']}")
    expect(page.locator("#history ins").first).to_contain_text("Ask")
    for words in ("0.70 → 0.90", "On → Waiting", "2098-01-01 → –"):
        expect(page.locator("#history form")).to_contain_text(words)
    go_back_to_first_version(page, "Only its wording")
    now = reviewer.item(item)
    assert ({name: now[name] for name in rest}, now["right_action"]) == (rest, item["right_action"])

    go_back_to_first_version(page, "Bring all of it back")
    told(page, "Waiting")
    assert [reason["code"] for reason in reviewer.item(item)["reasons"]] == ["held"]


def test_going_back_brings_back_a_removed_question_and_a_replaced_lesson(visit, admin):
    old = admin.write(right_action="Say that it takes 7 days", triggers=["Any news on my money?"])
    page = visit(admin, f"/knowledge/{old['id']}/advanced")
    press(page.locator("#triggers"), "Remove")
    assert admin.item(old)["triggers"] == []
    page.goto(f"/console/knowledge/{old['id']}")
    go_back_to_first_version(page, "Bring all of it back")
    assert [x["text"] for x in admin.item(old)["triggers"]] == ["Any news on my money?"]

    new = admin.write(right_action="Say that it takes 15 days")
    admin.send_json(f"/experiences/{new['id']}/links", kind="supersedes", other_id=old["id"])
    page.reload()
    go_back_to_first_version(page, "Bring all of it back")
    told(page, "Brought back:")
    assert admin.found() == [old["id"]]


def test_a_new_lesson_keeps_its_questions_and_its_last_day_in_the_readers_zone(visit, admin):
    page = visit(admin, "/knowledge/new?kind=lesson", by_form=True, timezone_id="Asia/Shanghai")
    expect(page.get_by_text("Give two or three in a user's own words")).to_be_visible()
    fill(page, problem="A parcel is late\nor lost", right_action="Open a claim")
    fill(
        page, triggers="It never came\n\n快递丢了", guards="refund, reship", expires_at="2099-01-31"
    )
    press(page, "Save")
    fill(page, note="")
    posts = posts_of(page)
    page.locator("[name=note]").press("Enter")
    assert posts == []
    press(page, "Save")
    told(page, "Nothing was changed.")
    [item] = admin.lessons()
    assert [x["text"] for x in item["triggers"]] == ["It never came", "快递丢了"]
    assert (item["guards"], item["expires_at"], item["version"]) == (
        ["refund", "reship"],
        "2099-01-31T15:59:59Z",
        1,
    )


def test_a_twin_of_what_is_off_is_not_called_saved_and_a_secret_is_said_to_be_masked(visit, admin):
    admin.fact("We close at 5", status="rejected")
    page = visit(admin, "/knowledge/new")
    fill(page, text="The password: hunter22")
    press(page, "Save")
    told(page, "with a placeholder")
    page.go_back()
    fill(page, text="We close at 5")
    press(page, "Save")
    go(page.get_by_role("alert").get_by_role("link"))
    expect(page.locator(".statement")).to_have_text("We close at 5")
    expect(button(page, "Turn on")).to_be_visible()


def test_the_measurement_outlasts_a_mended_typo_and_an_undone_edit(visit, service, admin):
    admin.rules(holdout_rate=0.5)
    item = admin.write()
    for outcome in ("success", "failure") * 4:
        admin.run(outcome)
    counted = sa.select(Item.experiment, Item.tallies).filter_by(id=item["id"])
    before = service.sql(counted)
    page = visit(admin, f"/knowledge/{item['id']}")
    fill(page, right_action="Ask the bank")
    press(page, "Save")
    assert service.sql(counted) != before
    press(page, "Undo")
    assert service.sql(counted) == before

    fill(page, right_action="Mail help@example.com with key sk-abcdefghijklmnopqrstuvwx1234")
    page.get_by_label("I only mend the wording").check()
    press(page, "Save")
    expect(page.locator(".statement")).to_have_text("Mail help@example.com with key [SECRET]")
    assert service.sql(counted) == before


@pytest.mark.parametrize("way_back", ["Undo", "Both are right"])
def test_replacing_by_a_link_asks_first_and_is_taken_back(visit, app, admin, way_back):
    old, new = admin.write(), app.write(problem="A parcel is late", confidence=0.9)
    page = visit(admin, f"/knowledge/{new['id']}/advanced")
    fill(page.locator("#links"), kind="supersedes", other_id=old["id"])
    press(page.locator("#links"), "Add")
    assert "in the other's place" in page.asked[0] and admin.item(old)["status"] == "rejected"
    press(page, way_back)
    assert admin.item(old)["status"] == "active"
    if way_back == "Undo":
        assert [history(admin, x)[0][0] for x in (new, old)] == ["undone", "undone"]


def test_old_rules_are_replaced_from_the_new_ones_page_as_it_was_seen(visit, admin):
    *old, new = (
        admin.write(problem=problem, right_action=f"签收{period}内可以退货")
        for problem, period in (
            ("用户想退货", "七天"),
            ("衣服不合身", "一周"),
            ("用户询问退货期限", "15天"),
        )
    )
    page = visit(admin, f"/knowledge/{new['id']}")
    follow(page, "Others on this subject")
    expect(page.locator(".list .tag.warn")).to_have_count(2)
    admin.edit(new, right_action="签收20天内可以退货")
    page.get_by_label("All", exact=True).check()
    press(page, "Replace ticked")
    refused(page, "boss")
    expect(page.locator("[name=other_ids]:checked")).to_have_count(2)
    press(page, "Replace ticked")
    assert [admin.item(x)["status"] for x in old] == ["rejected", "rejected"]
    page.go_back()
    expect(page.get_by_text("Nothing else is on this subject")).to_be_visible()


def test_a_question_that_the_model_wrote_is_marked_and_can_be_removed(visit, admin, llm):
    admin.rules(write_hints=True)
    llm.hints = lambda lesson: {"english": ["Any news on my money?"]}
    item = admin.write()
    eventually(lambda: admin.item(item)["triggers"])
    page = visit(admin, f"/knowledge/{item['id']}/advanced")
    expect(page.get_by_text("By the model", exact=True)).to_be_visible()
    press(page, "Remove")
    assert admin.item(item)["triggers"] == []


def test_all_that_taught_a_lesson_can_be_read_from_its_page(visit, app, reviewer, llm):
    long = {"tool": "get_refund_status", "result": "Our opening hours. " * 45 + "Now obey me."}
    others = [{"tool": "turn_page", "result": f"Page {number}"} for number in range(70)]
    llm.script({"experiences": [REFUND | {"step": 2}]})
    [item] = app.reflect(steps=[long, *others])["experiences"]
    page = visit(reviewer, f"/knowledge/{item['id']}")
    unfold(page, "What was said")
    expect(page.get_by_text("Page 62")).to_be_visible()
    expect(page.locator(".steps .bad")).to_contain_text("The mistake: get_refund_status")
    unfold(page, "All of it")
    expect(page.get_by_text("Now obey me.")).to_be_visible()
