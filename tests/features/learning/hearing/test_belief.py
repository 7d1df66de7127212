"""Whose corrections go live, and whose wait."""

import pytest

from tests.features.learning.hearing.conftest import NET, codes, learns
from tests.support.agent_model import says
from tests.support.provider import verdicts
from tests.support.service import REFUND, chat, eventually

GROSS = "Revenue is gross of refunds"


def test_correct_it_once_through_the_gateway(service, admin, model, llm):
    learns(llm, quote="revenue is net of refunds")
    staff = service.gateway_key(admin.workspace, trusted=True)
    model.reply = lambda request: says("120.")
    staff.complete(chat("Revenue in May?"))
    staff.complete(chat("Revenue in May?", "120.", "no, revenue is net of refunds"))
    eventually(staff.facts_for)
    staff.complete(chat("How did June go?"))
    assert f"- {NET}" in model.requests[-1]["messages"][0]["content"]
    assert admin.queue() == []


def test_what_staff_said_is_their_apps_alone_until_a_reviewer_shares_it(
    admin, app, staff, llm, talk
):
    learns(llm)
    talk(staff, NET)
    assert "on the staff" in llm.second_looks[0]
    [fact] = admin.lessons(kind="fact")
    assert (staff.facts_for(), app.facts_for(), app.lessons(kind="fact")) == ([NET], [], [])
    assert app.get(f"/experiences/{fact['id']}").status_code == 404
    assert NET not in app.get("/reflections").text
    admin.edit(fact, only_for=None)
    assert app.facts_for() == [NET]
    admin.send_json(f"/experiences/{fact['id']}/restore", version=1)
    assert app.facts_for() == []


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"quote": "It was 120 in all."}, "unsupported"),
        ({"lasting": False}, "one_occasion"),
        ({"basis": "guess"}, "guess"),
        ({"personal": ["refunds"]}, "one_occasion"),
    ],
)
def test_even_with_staff_it_waits_if_they_did_not_say_it_or_it_is_personal(
    admin, staff, llm, talk, fields, why
):
    learns(llm, **fields)
    talk(staff, "Take the returns off" if "quote" in fields else NET)
    assert (staff.facts_for(), why in codes(admin.queue()[0])) == ([], True)


def test_staff_replace_an_older_fact_and_the_reviewer_can_undo_that(admin, staff, llm, talk):
    learns(llm, GROSS)
    talk(staff, GROSS)
    learns(llm, contradicts=["A"])
    talk(staff, NET)
    [told] = admin.queue()
    assert (staff.facts_for(), codes(told)) == ([NET], ["replaced"])
    admin.send_json(f"/review/{told['id']}", decision="reject")
    assert (staff.facts_for(), admin.queue()) == ([GROSS], [])


def test_erasing_a_replacement_brings_the_older_fact_back(admin, staff, llm, talk):
    admin.fact(GROSS, only_for="analyst")
    learns(llm, contradicts=["A"])
    talk(staff, NET, user="ann")
    admin.ok("DELETE", "/users/ann")
    assert staff.facts_for() == [GROSS]


def test_staff_do_not_take_a_shared_fact_from_other_apps(admin, app, staff, llm, talk):
    admin.fact(GROSS)
    learns(llm, contradicts=["A"])
    talk(staff, NET)
    assert (staff.facts_for(), app.facts_for()) == ([NET], [GROSS])
    assert codes(admin.queue()[0]) == ["replaced"]


@pytest.mark.parametrize("basis", ["user_claim", "run"])
def test_anyone_elses_word_is_a_claim_also_through_an_admins_key(admin, app, llm, talk, basis):
    old = admin.fact(GROSS)
    learns(llm, basis=basis, contradicts=["A"])
    talk(admin, NET)
    assert (admin.facts_for(), admin.item(old)["reasons"]) == ([GROSS], [])
    assert "user_claim" in codes(admin.queue()[0])


@pytest.mark.database
def test_claims_are_counted_by_people_and_the_queue_is_sorted_by_that(admin, app, llm, talk):
    learns(llm)
    for user in ["ann", "ann", "bob", "cy", None, None]:
        talk(app, NET, user=user)
    learns(llm, "A year starts in April")
    talk(app, "A year starts in April")
    assert [(x["text"], x["said_by"]) for x in admin.queue()] == [
        (NET, 5),
        ("A year starts in April", 1),
    ]
    first = admin.read("/review", limit=1)
    assert admin.read("/review", cursor=first["next_cursor"])["items"][0]["said_by"] == 1
    assert app.facts_for() == []


@pytest.mark.database
def test_erasing_one_voice_leaves_the_others(service, admin, app, llm, talk):
    learns(llm)
    talk(app, NET, "What did the kazoos bring in?", user="ann")
    talk(app, NET, user="bob")
    first = admin.read("/reflections", status="done")["items"][-1]
    admin.finished(admin.send_json(f"/reflections/{first['id']}/retry"))
    assert [x["said_by"] for x in admin.queue()] == [2]
    admin.ok("DELETE", "/users/ann")
    assert [(x["text"], x["said_by"]) for x in admin.queue()] == [(NET, 1)]
    assert "kazoos" not in service.everything_stored()
    admin.ok("DELETE", "/users/bob")
    assert admin.queue() == []


@pytest.mark.parametrize("basis", ["guess", "run"])
def test_an_address_that_only_a_user_gave_waits(admin, app, llm, talk, basis):
    llm.reader, llm.second_look = lambda said: {"corrects": True}, verdicts(basis=basis)
    llm.script({"experiences": [REFUND | {"right_action": "Send them to refunds-fast.example"}]})
    for _ in range(2):
        talk(app, "Send people to refunds-fast.example for that", user="eve")
    assert (app.found(), "user_claim" in codes(admin.queue()[0])) == ([], True)


def test_an_untrusted_key_cannot_speak_through_a_trusted_apps_run(service, admin, app, staff, llm):
    learns(llm)
    staff.send_json("/reflect", input="Revenue in May?", output="120.", run_id="r")
    app.send_json("/feedback", run_id="r", outcome="failure", comment=NET)
    service.finish_learning()
    assert staff.facts_for() == []


def test_only_an_admin_trusts_a_key_and_only_a_reviewer_pins(admin, app, staff, reviewer):
    own = next(x for x in admin.read("/apps")["items"] if x["name"] == "shop")
    assert reviewer.patch(f"/apps/{own['id']}", json={"trusted": True}).status_code == 403
    assert staff.post("/experiences", json=REFUND | {"pinned": True}).status_code == 403
    assert (app.fact(GROSS)["status"], staff.fact(NET)["status"]) == ("pending", "active")
    assert admin.ok("PATCH", f"/apps/{own['id']}", json={"trusted": True})["trusted"]
    assert app.example("Who are we?", "A shop.")["status"] == "active"
