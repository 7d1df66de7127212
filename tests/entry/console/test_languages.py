import re
from string import Formatter

import pytest
from babel.messages.pofile import read_po
from playwright.sync_api import expect

from app.core.workspaces.rules import Rules
from app.entry.console import labels, language
from app.kit.messages import say, sentences
from tests.entry.console import messages


def catalogue(name):
    with (language.LOCALES / f"{name}.po").open("rb") as file:
        return {message.id: message.string for message in read_po(file) if message.id}


def test_every_message_has_its_chinese_and_no_entry_is_left_over():
    codes, chinese = messages.all_codes(), catalogue("zh")
    assert sorted(codes - {code for code, text in chinese.items() if text}) == []
    assert sorted((chinese | catalogue("en")).keys() - codes) == []
    assert messages.formatted_in_place() == []
    assert labels.RULE_NAMES.keys() == Rules.model_fields.keys()


@pytest.mark.parametrize("name", ["en", "zh"])
def test_a_translation_takes_the_parameters_of_its_code(name):
    def fields(text):
        return sorted(field for _, field, _, _ in Formatter().parse(text) if field is not None)

    assert [code for code, text in catalogue(name).items() if fields(code) != fields(text)] == []


def test_a_users_words_stay_as_they_are_inside_a_message():
    message = sentences(say("Use one of {hosts}.", hosts="Saved. {x}"), "Saved.")
    assert language.translate(message, "zh") == "请使用其中之一：Saved. {x}。已保存。"


@pytest.mark.parametrize(
    ("locale", "path", "typed", "words"),
    [
        ("en-GB", "/settings", {"top_k": "11"}, "It must be at most 10."),
        ("zh-CN", "/settings", {"top_k": "2.5"}, "请填写整数。"),
        ("en-GB", "/settings", {"archive_below": "0.9"}, "It is higher than “Review above”."),
        (
            "zh-CN",
            "/knowledge/new?kind=lesson",
            {"parameters": "limit=3", "problem": "<b>甲\n乙", "right_action": "丙"},
            "请填写 JSON 对象",
        ),
        (
            "zh-CN",
            "/knowledge/new?kind=lesson",
            {"problem": "长" * 2001, "right_action": "丙"},
            "最多 2000 个字符。",
        ),
        ("zh-CN", "/knowledge/try", {"query": " ", "domain": "shop"}, "请填写用户说的话。"),
    ],
)
def test_a_wrong_value_comes_back_marked_and_in_the_readers_words(
    visit, admin, locale, path, typed, words
):
    page = visit(admin, path, locale)
    page.locator("details.advanced > summary").click()
    for name, value in typed.items():
        page.locator(f"[name={name}]").fill(value)
    page.locator("main form button.primary").click()

    expect(page.get_by_role("alert")).to_contain_text(words)
    assert not re.search(r"_|POST|GET", page.get_by_role("alert").inner_text())
    expect(page.locator("[aria-invalid]")).to_have_attribute("name", next(iter(typed)))
    expect(page.locator("[aria-invalid]")).to_be_visible()
    assert {name: page.locator(f"[name={name}]").input_value() for name in typed} == typed
