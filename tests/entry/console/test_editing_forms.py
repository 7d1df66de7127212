"""Each form that changes something stored: on its second try, after Back and beside a colleague."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pytest
from playwright.sync_api import expect

from app.core.knowledge.audience import end_user
from tests.entry.console.steps import fill, held_by, key_named, press, refused, told
from tests.support.agent_model import KEY
from tests.support.service import Client, chat

TOO_LONG = "x" * 2001


@dataclass
class Editor:
    client: Client
    page: str
    # Where the API reads it, and where a colleague changes it.
    resource: str
    # What the person types, and one value that they get wrong at first.
    typed: dict
    wrong: dict
    # A colleague's change to one of those fields, and to another.
    same: dict
    other: dict
    # The typed values that are stored in another shape.
    stored_as: dict = field(default_factory=dict)
    save: str = "Save"
    read: Callable | None = None

    def form(self, page):
        return page.locator(
            "form[data-typed]", has=page.locator(f"[name={next(iter(self.wrong))}]")
        ).first

    def send(self, page, values):
        fill(self.form(page), **values)
        for closed in self.form(page).locator(".editor:not([open]) > summary").all():
            closed.click()
        press(self.form(page), self.save)

    def stored(self):
        found = self.read() if self.read else self.client.read(self.resource)
        follows = ("version", "updated_at", "layer", "reviewed", "guarded_tools")
        follows += ("said_at", "believed")
        # A fact and an example repeat their words in a lesson's fields.
        repeats = ("problem", "right_action") if found.get("kind") in ("fact", "example") else ()
        return {name: x for name, x in found.items() if name not in follows + repeats}

    def colleague_saves(self, values):
        self.client.ok("PATCH", self.resource, json=values)


def of_item(admin, item, **parts):
    where = {"page": f"/knowledge/{item['id']}", "resource": f"/experiences/{item['id']}"}
    return Editor(admin, **where | parts)


def fact(service, admin, model):
    admin.colleague("app", "shop")
    return of_item(
        admin,
        admin.fact("We close at 5", expires_at="2098-01-01T10:00:00Z"),
        typed={"text": "We close at 6", "only_for": "shop"},
        wrong={"text": TOO_LONG},
        same={"text": "We close at 7"},
        other={"domain": "hotel"},
    )


def example(service, admin, model):
    return of_item(
        admin,
        admin.example("When do you close?", "At 5.\nOn Sundays at 2."),
        typed={"question": "When do you shut?", "domain": "hotel"},
        wrong={"question": " "},
        same={"question": "When is closing time?"},
        other={"answer": "At 6."},
    )


def lesson(service, admin, model, **fields):
    return of_item(
        admin,
        admin.write(pinned=True, guards=["pay"], parameters={"full": True}, tool="bank", **fields),
        typed={"right_action": "Ask the bank\nfirst", "pinned": False, "confidence": "0.75"},
        stored_as={"confidence": 0.75},
        wrong={"confidence": "7"},
        same={"right_action": "Ask the ledger"},
        other={"problem": "A refund is late"},
    )


def card_in_review(service, admin, model):
    editor = lesson(service, admin, model, status="pending")
    editor.page, editor.save = "/review", "Save, and decide later"
    return editor


def case(service, admin, model):
    made = admin.send_json("/cases", messages=chat("When?"), expected="At 5.")
    return Editor(
        admin,
        "/tests",
        f"/cases/{made['id']}",
        typed={"expected": "At 6."},
        wrong={"expected": TOO_LONG},
        same={"expected": "At 7."},
        other={},
        read=lambda: admin.read("/cases")["items"][0],
    )


def settings(service, admin, model):
    admin.rules(review_all=True, trial_first=True, dimensions=[{"name": "a", "description": "b"}])
    return Editor(
        admin,
        "/settings",
        "/settings",
        typed={"top_k": "5", "shadow_mode": True, "trial_first": False, "selector": "inline"},
        stored_as={"top_k": 5},
        wrong={"top_k": "11"},
        same={"top_k": 7},
        other={"max_examples": 1},
    )


def apps_key(service, admin, model):
    service.gateway_key(admin.workspace, daily_token_limit=9000)
    id = key_named(admin, "agent")["id"]
    return Editor(
        service.operator,
        f"/settings/apps/{id}",
        f"/apps/{id}",
        typed={"daily_token_limit": "500", "trusted": "true", "gateway": False},
        stored_as={"daily_token_limit": 500, "trusted": True},
        wrong={"daily_token_limit": "many"},
        same={"daily_token_limit": 700},
        other={"domain": "hotel"},
        read=lambda: key_named(admin, "agent"),
    )


def provider(service, admin, model):
    operator = service.operator
    made = operator.send_json(
        "/providers", name="ours", base_url=model.url, api_key=KEY, models="a"
    )
    return Editor(
        operator,
        "/settings/models",
        f"/providers/{made['id']}",
        typed={"name": "renamed", "base_url": model.url},
        wrong={"base_url": "no address"},
        same={"name": "theirs"},
        other={"models": ["b"]},
        save="Test and save",
        read=lambda: operator.read("/providers")["items"][-1],
    )


@pytest.fixture(params=[fact, example, lesson, card_in_review, case, settings, apps_key, provider])
def editor(request, service, admin, model):
    return request.param(service, admin, model)


def test_a_second_try_loses_nothing_and_leaves_a_colleagues_other_field(visit, editor):
    page = visit(editor.client, editor.page)
    editor.colleague_saves(editor.other)
    before = editor.stored()
    fill(editor.form(page), **editor.typed | editor.wrong)
    sent = held_by(editor.form(page))
    editor.send(page, {})

    refused(page)
    [name] = editor.wrong
    expect(page.locator(f"[name={name}][aria-invalid]")).to_be_in_viewport()
    assert held_by(editor.form(page)) == sent | as_typed(editor.other)
    assert editor.stored() == before

    editor.send(page, {name: editor.typed[name]})
    told(page, "Saved")
    assert editor.stored() == before | editor.typed | editor.stored_as


def test_a_colleagues_change_to_the_same_field_is_shown_and_outlasts_back(visit, editor):
    page = visit(editor.client, editor.page)
    editor.colleague_saves(editor.same)
    before, [theirs] = editor.stored(), editor.same.values()
    editor.send(page, editor.typed)
    expect(page.locator(".theirs")).to_contain_text(str(theirs))
    expect(page.locator(".theirs")).to_be_in_viewport()
    assert editor.stored() == before

    editor.send(page, {})
    mine = before | editor.typed | editor.stored_as
    assert editor.stored() == mine

    editor.colleague_saves(editor.same)
    page.go_back()
    editor.send(page, as_typed(editor.other))
    assert editor.stored() == mine | editor.same | editor.other


def as_typed(values):
    return {name: ", ".join(x) if isinstance(x, list) else str(x) for name, x in values.items()}


@pytest.mark.parametrize("detour", ["a wrong value", "Back"])
def test_turning_off_after_a_detour_leaves_a_colleagues_edit(visit, admin, reviewer, detour):
    item = admin.write()
    page = visit(reviewer, f"/knowledge/{item['id']}")
    fill(page, confidence="7" if detour == "a wrong value" else "0.7")
    if detour == "Back":
        press(page, "Save")
        admin.edit(item, right_action="Ask the bank")
        page.go_back()
    else:
        admin.edit(item, right_action="Ask the bank")
        press(page, "Save")
        fill(page, confidence="0.7")
    press(page, "Turn off")
    now = admin.item(item)
    assert (now["status"], now["right_action"], now["confidence"]) == (
        "archived",
        "Ask the bank",
        0.7,
    )


def test_a_wrong_value_does_not_hide_a_colleagues_later_change(visit, admin):
    page = visit(admin, "/settings")
    fill(page, top_k="5", pass_mark="999")
    press(page, "Save")
    admin.rules(top_k=7)
    fill(page, pass_mark="60")
    press(page, "Save")
    expect(page.locator(".theirs")).to_contain_text("7")
    assert admin.read("/settings")["top_k"] == 7


def test_an_item_stays_with_its_user_until_the_field_is_changed(visit, admin, app):
    page = visit(admin, "/knowledge/new?kind=fact")
    fill(page, text="Amounts are in euros", only_for="shop", for_user="ann")
    press(page, "Save")
    for typed, anns, bobs in (
        ({"text": "Amounts are in yen"}, 1, 0),
        ({"for_user": "••••bob"}, 1, 0),
        ({"for_user": "bob"}, 0, 1),
        ({"for_user": ""}, 1, 1),
    ):
        fill(page, **typed)
        press(page, "Save")
        assert [len(app.facts_for(user=user)) for user in ("ann", "bob")] == [anns, bobs]
        assert not any(end_user(user) in page.content() for user in ("ann", "bob"))
