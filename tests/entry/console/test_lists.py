"""A list keeps its filters and its place, can be paged both ways, and takes any search."""

import json

import pytest
from playwright.sync_api import expect

from tests.entry.console.steps import fill, follow, go, press, report
from tests.support.service import chat

WORDS = {
    "en-GB": {"next": "Next page", "previous": "Previous page", "total": "{} in all"},
    "zh-CN": {"next": "下一页", "previous": "上一页", "total": "共 {} 条"},
}
each_language = pytest.mark.parametrize("locale", WORDS)


def search(page, **fields):
    fill(page, **fields)
    go(page.locator(".search button"))


def add_facts(admin, count):
    rows = (json.dumps({"kind": "fact", "text": f"Depot {n} opens at nine"}) for n in range(count))
    admin.ok("POST", "/import", content="\n".join(rows))


@each_language
def test_the_knowledge_list_pages_both_ways_and_is_found_again_as_it_was(visit, admin, locale):
    add_facts(admin, 5), admin.fact("Hats are free"), admin.write(problem="A depot is closed")
    page, words = visit(admin, "/knowledge?kind=fact", locale), WORDS[locale]
    search(page, q="depot")
    page.goto(f"{page.url}&limit=2")
    titles, seen = page.locator(".entry .title"), []
    expect(page.get_by_role("link", name=words["previous"])).to_have_count(0)
    for _ in range(2):
        seen.append(titles.all_inner_texts())
        follow(page, words["next"])
    last = titles.all_inner_texts()
    assert len({*seen[0], *seen[1], *last}) == 5

    go(page.locator(".entry"))
    go(page.locator("button[name=status]"))
    go(page.locator("a.back"))
    expect(titles).to_have_text(last)
    expect(page.locator("[name=q]")).to_have_value("depot")
    expect(page.locator(".pages small")).to_have_text(words["total"].format(5))
    for earlier in reversed(seen):
        follow(page, words["previous"])
        expect(titles).to_have_text(earlier)
    expect(page.get_by_role("link", name=words["previous"])).to_have_count(0)

    go(page.locator("nav.main a[href$=knowledge]"))
    go(page.locator(".entry").first)
    go(page.locator("a.back"))
    expect(titles).to_have_count(7)


def test_a_page_whose_last_item_has_gone_still_leads_back(visit, admin):
    add_facts(admin, 3)
    page = visit(admin, "/knowledge?limit=2")
    follow(page, "Next page")
    go(page.locator(".entry"))
    press(page, "Move to the bin")
    go(page.locator("a.back"))
    follow(page, "Previous page")
    expect(page.locator(".entry")).to_have_count(2)


@each_language
def test_conversations_are_found_again_as_they_were(visit, admin, locale):
    for question in ("Is the hat blue?", "Is the hat red?", "Where is my parcel?"):
        report(admin, question)
    page, words = visit(admin, "/conversations?q=hat&limit=1", locale), WORDS[locale]
    follow(page, words["next"])
    go(page.locator("a.item"))
    go(page.locator("a.back"))
    expect(page.locator("a.item .title")).to_have_text(["Is the hat blue?"])
    expect(page.locator(".pages small")).to_have_text(words["total"].format(2))
    follow(page, words["previous"])
    expect(page.locator("a.item .title")).to_have_text(["Is the hat red?"])


@pytest.mark.parametrize(
    ("path", "add"),
    [
        ("/tests", lambda admin, n: admin.send_json("/cases", messages=chat(n), expected="Yes")),
        ("/review", lambda admin, n: admin.write(problem=n, status="pending")),
        ("/conversations/learning", report),
    ],
)
def test_the_other_lists_have_a_total_and_a_way_back(visit, admin, path, add):
    for number in range(21):
        add(admin, f"Question {number}")
    page = visit(admin, path)
    first = page.url
    follow(page, "Next page")
    expect(page.locator(".pages small")).to_have_text("21 in all")
    follow(page, "Previous page")
    assert page.url == first


@pytest.mark.parametrize(
    ("locale", "text"),
    [("en-GB", "Parcels " + "travel slowly " * 20), ("zh-CN", "包裹需要五个工作日才能送到" * 20)],
)
def test_a_pasted_answer_of_any_length_is_found(visit, admin, locale, text):
    admin.fact(text), admin.fact("Hats are free"), report(admin, answer=text), report(admin)
    page = visit(admin, locale=locale)
    for path, other_filter in (("knowledge", "domain"), ("conversations", "user")):
        page.goto(f"/console/{path}")
        for pasted in (text[:201], text):
            search(page, q=pasted)
            expect(page.locator(".rows li")).to_have_count(1)
        search(page, **{other_filter: "x" * 201})
        expect(page.locator(".empty")).to_be_visible()
        expect(page.get_by_role("alert")).to_have_count(0)
