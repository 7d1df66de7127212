"""Each form that adds or asks something: on its second try, after Back and beside a colleague."""

from collections.abc import Callable
from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.entry.console.steps import (
    RIGHT,
    as_file,
    fill,
    held_by,
    latest_conversation,
    press,
    refused,
    report,
)
from tests.support import fake_dify
from tests.support.agent_model import KEY
from tests.support.service import Client, chat, eventually

TOO_LONG = "x" * 2001


@dataclass
class Adder:
    client: Client
    page: str
    form: str
    send: str
    typed: dict
    wrong: dict
    # Lists all of its kind, and how a colleague adds one.
    listed: Callable
    colleague_adds: Callable
    # Where the new one is stored otherwise than it was typed. None is a field that is not shown.
    stored_as: dict = field(default_factory=dict)
    is_marked: bool = True


def listing(client, path, **params):
    return lambda: client.read(path, **params)["items"]


def of_item(x, kind, **parts):
    return Adder(
        x.admin,
        f"/knowledge/new?kind={kind}",
        "main form[data-typed]",
        "Save",
        listed=listing(x.admin, "/experiences", kind=kind),
        **parts,
    )


def fact(x):
    return of_item(
        x,
        "fact",
        typed={"text": "We close at 5", "only_for": "shop", "expires_at": "2098-01-31"},
        stored_as={"expires_at": "2098-01-31T23:59:59Z"},
        wrong={"expires_at": "20981-01-31"},
        colleague_adds=lambda: x.admin.fact("Dogs are welcome"),
    )


def example(x):
    return of_item(
        x,
        "example",
        typed={"question": "When do you close?", "answer": "At 5.\n<b>Sharp</b>", "domain": "inn"},
        wrong={"answer": TOO_LONG},
        colleague_adds=lambda: x.admin.example("Are dogs welcome?", "Yes."),
    )


def lesson(x):
    words = {"problem": "A parcel is late\nor lost", "right_action": "Open a claim"}
    return of_item(
        x,
        "lesson",
        typed=words | {"pinned": True, "scene": "tool_call", "tool": "a", "parameters": '{"b": 1}'},
        stored_as={"parameters": {"b": 1}},
        wrong={"parameters": "b=1"},
        colleague_adds=x.admin.write,
    )


def under_an_answer(x, action, send):
    report(x.app)
    return Adder(
        x.admin,
        latest_conversation(x.admin),
        f"form[action*='/{action}']",
        send,
        typed={"question": "When is a refund paid?", "answer": RIGHT},
        wrong={"answer": TOO_LONG},
        listed=listing(x.admin, "/experiences", kind="example"),
        colleague_adds=lambda: x.admin.example("Are dogs welcome?", "Yes."),
    )


def correction(x):
    return under_an_answer(x, "wrong", "Save the correction")


def kept_answer(x):
    return under_an_answer(x, "keep", "Save the example")


def case(x):
    x.admin.colleague("app", "till")
    return Adder(
        x.admin,
        "/tests",
        "#new-test",
        "Add the test",
        typed={"question": "When?", "expected": "At 5.", "app": "till"},
        stored_as={"question": None, "request": "When?"},
        wrong={"expected": TOO_LONG},
        listed=listing(x.admin, "/cases"),
        colleague_adds=lambda: x.admin.send_json("/cases", messages=chat("Why?"), expected="So."),
    )


def start_of_tests(x):
    x.admin.send_json("/cases", messages=chat("When?"), expected="Within 30 days.")

    def finished():
        eventually(lambda: all(one["finished_at"] for one in x.admin.read("/replays")["items"]))
        return x.admin.read("/replays")["items"]

    return Adder(
        x.admin,
        "/tests/start",
        "main form.card",
        "Start",
        typed={"model": "small", "system_prompt": "Be terse.", "with_knowledge": False},
        stored_as={"system_prompt": None},
        wrong={"model": TOO_LONG},
        listed=finished,
        colleague_adds=lambda: x.admin.send_json("/replays"),
    )


def app(x):
    return Adder(
        x.service.operator,
        "/settings/apps",
        "#new-app",
        "Add the app",
        typed={
            "name": "bot",
            "trusted": "true",
            "remember_users": True,
            "gateway": False,
            "daily_token_limit": "500",
            "domains": "Shop, bank",
            "workspace": x.admin.workspace,
        },
        stored_as={
            "remember_users": True,
            "trusted": True,
            "daily_token_limit": 500,
            "domains": ["shop", "bank"],
            "workspace": None,
        },
        wrong={"daily_token_limit": "many"},
        listed=listing(x.admin, "/apps"),
        colleague_adds=lambda: x.admin.colleague("app", "till"),
    )


def person(x):
    return Adder(
        x.admin,
        "/settings/apps",
        "#new-person",
        "Make their key",
        typed={"name": "Ann", "role": "admin"},
        wrong={"name": " "},
        listed=listing(x.admin, "/apps"),
        colleague_adds=lambda: x.admin.colleague("reviewer"),
    )


def provider(x):
    operator, theirs = x.service.operator, {"name": "theirs", "models": "a"}
    return Adder(
        operator,
        "/settings/models",
        "#new-model",
        "Test and save",
        typed={"base_url": x.model.url, "api_key": KEY, "model": "m"},
        stored_as={"api_key": None, "has_key": True, "model": None, "models": ["m"]},
        wrong={"base_url": "no address"},
        listed=listing(operator, "/providers"),
        colleague_adds=lambda: operator.send_json("/providers", base_url=x.model.url, **theirs),
    )


def dify_connection(x):
    typed = {
        "name": "shop",
        "base_url": x.request.getfixturevalue("dify").url,
        "api_key": fake_dify.KEY,
    }
    return Adder(
        x.admin,
        "/settings/apps",
        "#connections > form",
        "Connect",
        typed=typed,
        stored_as={"api_key": None},
        wrong={"api_key": "wrong"},
        is_marked=False,
        listed=lambda: [
            {name: one[name] for name in ("name", "base_url")}
            for one in x.admin.read("/dify/connections")["items"]
        ],
        colleague_adds=lambda: x.admin.send_json(
            "/dify/connections", **typed | {"name": "till", "dataset_id": "manuals"}
        ),
    )


def question_that_finds_it(x):
    item = x.admin.write()
    return Adder(
        x.admin,
        f"/knowledge/{item['id']}/advanced",
        "#triggers > form",
        "Add",
        typed={"text": "Lend me a pound", "kind": "counter"},
        wrong={"text": " "},
        listed=lambda: x.admin.item(item)["triggers"],
        colleague_adds=lambda: x.admin.send_json(
            f"/experiences/{item['id']}/triggers", text="Cash?"
        ),
    )


def link(x):
    item, mine, theirs = (x.admin.write(problem=f"Case {name}") for name in "abc")
    address = f"{x.admin.url}/console/knowledge/{mine['id']}/advanced#links"
    return Adder(
        x.admin,
        f"/knowledge/{item['id']}/advanced",
        "#links > form",
        "Add",
        typed={"kind": "supersedes", "other_id": address},
        stored_as={"other_id": None, "id": mine["id"]},
        wrong={"other_id": "http://[nonsense"},
        listed=lambda: x.admin.item(item)["links"],
        colleague_adds=lambda: x.admin.send_json(
            f"/experiences/{item['id']}/links", kind="goes_with", other_id=theirs["id"]
        ),
    )


def file_of_knowledge(x):
    file = as_file("text\n运费由商家承担", encoding="gb18030")
    return Adder(
        x.admin,
        "/knowledge/files",
        "main form.card",
        "Import",
        typed={"file": file, "encoding": "gb18030", "take_rules": True},
        stored_as={"file": None, "encoding": None, "take_rules": None, "text": "运费由商家承担"},
        wrong={"encoding": "utf-8-sig"},
        listed=listing(x.admin, "/experiences", kind="fact"),
        colleague_adds=lambda: x.admin.fact("Dogs are welcome"),
    )


def file_of_conversations(x):
    file = as_file("conversation_id,question,answer\nc,运费谁出？,商家。", encoding="gb18030")
    return Adder(
        x.admin,
        "/conversations/import",
        "main form.card",
        "Import",
        typed={"file": file, "encoding": "gb18030", "app": "shop", "trusted": True},
        stored_as={"file": None, "encoding": None, "trusted": None, "question": "运费谁出？"},
        wrong={"encoding": "utf-8-sig"},
        listed=listing(x.admin, "/conversations"),
        colleague_adds=lambda: report(x.app),
    )


@pytest.mark.parametrize(
    "described",
    [
        *(fact, example, lesson, correction, kept_answer, case, start_of_tests, app, person),
        *(provider, dify_connection, question_that_finds_it, link),
        *(file_of_knowledge, file_of_conversations),
    ],
)
def test_a_second_try_loses_nothing_and_back_adds_nothing_twice(
    request, visit, service, admin, model, described
):
    shop = admin.colleague("app", "shop")
    adder = described(
        SimpleNamespace(service=service, admin=admin, app=shop, model=model, request=request)
    )
    page = visit(adder.client, adder.page, timezone_id="UTC")
    form, [name] = page.locator(adder.form), adder.wrong
    fill(form, **adder.typed | adder.wrong)
    adder.colleague_adds()
    sent, before = held_by(form), adder.listed()
    press(form, adder.send)

    refused(page)
    if adder.is_marked:
        expect(form.locator(f"[name={name}][aria-invalid]")).to_be_in_viewport()
    assert (held_by(form), adder.listed()) == (sent, before)
    assert KEY not in page.content() and fake_dify.KEY not in page.content()

    fill(form, **{x: adder.typed[x] for x in adder.typed if x == name or x not in sent})
    press(form, adder.send)
    after = adder.listed()
    [new] = [one for one in after if one not in before]
    wanted = {x: value for x, value in (adder.typed | adder.stored_as).items() if value is not None}
    assert ({x: new[x] for x in wanted}, len(after)) == (wanted, len(before) + 1)

    page.go_back()
    expect(page.locator("nav.main")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)
    assert adder.listed() == after


@pytest.mark.parametrize(
    ("path", "send", "typed", "wrong", "result"),
    [
        (
            "/knowledge/try",
            "Show what the app is given",
            {"query": "Why?", "asked": "Hi", "answered": "Hello", "domain": "inn", "draft": "So."},
            {"domain": TOO_LONG},
            "What the app is given",
        ),
        (
            "/suggestions",
            "Look now",
            {"system_prompt": "Be kind.\nBe brief.", "app": "shop"},
            {"app": TOO_LONG},
            "The suggestions are up to date.",
        ),
    ],
)
def test_a_form_that_only_asks_keeps_its_words_and_can_be_sent_after_back(
    visit, admin, path, send, typed, wrong, result
):
    page = visit(admin, path)
    form = page.locator("main form.card")
    fill(form, **typed | wrong)
    sent = held_by(form)
    press(form, send)
    expect(form.locator("[aria-invalid]")).to_be_visible()
    assert held_by(form) == sent
    fill(form, **{name: typed[name] for name in wrong})
    press(form, send)
    expect(page.get_by_text(result).last).to_be_visible()

    page.go_back()
    fill(form, **typed)
    press(form, send)
    expect(page.get_by_text(result).last).to_be_visible()
