"""What is for one user of one app."""

import json

import pytest

from app.core.knowledge.audience import end_user
from app.core.knowledge.prompt import without_blocks
from app.core.workspaces.actor import background_actor
from app.search import stock
from app.search.scope import ALL_USERS, Scope
from app.search.scoring.situation import Situation
from tests.support.service import REFUND_QUESTION, chat

EUROS, SHARED = "Amounts are shown in euros", "The shop opens at nine"
ANN = {"only_for": "shop", "for_user": "ann"}


@pytest.fixture
def admin(admin):
    admin.rules(write_hints=False, selector="off", reader_sample_rate=0)
    return admin


def all_kinds(admin, **whose):
    example = admin.example(REFUND_QUESTION, EUROS, **whose)
    return [admin.fact(EUROS, **whose), example, admin.write(right_action=EUROS, **whose)]


@pytest.mark.database
def test_it_is_served_to_that_user_of_that_app_alone(admin, app):
    all_kinds(admin, **ANN)
    prompt = app.retrieve(user="ann")["prompt"]
    assert (prompt.count(EUROS), without_blocks(prompt).strip()) == (3, "")
    for client, user in ((app, "bob"), (app, None), (admin.colleague("app", "bank"), "ann")):
        assert EUROS not in json.dumps(client.retrieve(user=user, explain=True))
    assert app.send_json("/dify/retrieval", query=REFUND_QUESTION)["records"] == []


def test_the_gateway_puts_it_behind_what_all_users_share(admin, agent, model):
    admin.fact(EUROS, only_for="agent", for_user="ann"), admin.fact(SHARED)
    for user in ("ann", "bob"):
        agent.complete(chat("Hello there"), user=user)
    anns, bobs = (request["messages"][0]["content"] for request in model.requests)
    assert anns.startswith(bobs) and (EUROS in anns, EUROS in bobs) == (True, False)


def test_refinement_knows_the_user(admin, app, llm):
    admin.fact(EUROS, **ANN)
    for user in ("ann", "bob"):
        llm.script({"issues": [], "score": 90, "passed": True})
        app.send_json("/refine", query=REFUND_QUESTION, draft="Soon.", mode="light", user=user)
        assert (EUROS in llm.prompts()[-1]) == (user == "ann")


def test_it_needs_an_app_and_an_app_key_has_its_own(admin, app):
    refused = admin.post("/experiences", json={"text": EUROS, "for_user": "ann"})
    shared = admin.patch(f"/experiences/{admin.fact(EUROS, **ANN)['id']}", json={"only_for": ""})
    assert [(x.status_code, x.json()["field"]) for x in (refused, shared)] == [
        (422, "only_for")
    ] * 2
    first, again, bobs = (app.write(for_user=user) for user in ("ann", "ann", "bob"))
    assert (first["only_for"], first["for_user"]) == ("shop", True)
    assert first["id"] == again["id"] != bobs["id"]
    keyed = {"json": {"text": SHARED, "for_user": "ann"}, "headers": {"Idempotency-Key": "k"}}
    assert len({app.ok("POST", "/experiences", **keyed)["id"] for _ in range(2)}) == 1


def test_an_edit_moves_it_and_no_reply_has_the_digest(admin, app):
    fact = admin.fact(EUROS, **ANN)
    replies = [fact, admin.edit(fact, for_user="bob")]
    assert (app.facts_for(user="ann"), app.facts_for(user="bob")) == ([], [EUROS])
    assert admin.edit(fact, for_user=False)["for_user"] is False and app.facts_for() == [EUROS]
    replies.append(admin.send_json(f"/experiences/{fact['id']}/restore", version=1))
    assert (app.facts_for(), app.facts_for(user="ann")) == ([], [EUROS])
    versions = admin.read(f"/experiences/{fact['id']}/history")["items"]
    assert [x["after"]["for_user"] for x in versions] == [True, False, True, True]
    assert not any(end_user(user) in str([replies, versions]) for user in ("ann", "bob"))


def test_only_a_reviewer_lists_or_reads_it_and_feedback_still_counts(admin, app):
    lesson, waiting = admin.write(**ANN), admin.fact(REFUND_QUESTION, status="pending", **ANN)
    paths = (f"/experiences/{lesson['id']}{more}" for more in ("", "/history"))
    assert ([app.get(path).status_code for path in paths], app.lessons()) == ([404, 404], [])
    reply = app.retrieve(user="ann", explain=True)
    assert waiting["id"] not in str(reply)
    app.send_json("/feedback", retrieval_id=reply["retrieval_id"], outcome="failure")
    assert [x["confidence"] for x in admin.lessons()] == [0.55]


def test_a_personal_answer_leaves_the_shared_one_to_the_others(admin, app):
    admin.example(REFUND_QUESTION, "In five days."), admin.example(REFUND_QUESTION, EUROS, **ANN)
    assert [x["answer"] for x in app.retrieve(user="bob")["examples"]] == ["In five days."]


def test_only_a_full_export_has_it_and_keeps_it_whole(service, admin):
    fact, _ = admin.fact(EUROS, only_for="shop", for_user="bob"), admin.fact(SHARED)
    admin.edit(fact, for_user="ann")
    for format in ("csv", "md"):
        text = admin.get("/export", params={"format": format}).text
        assert (SHARED in text, EUROS in text) == (True, False)
    exported, other = admin.get("/export").text, service.new_workspace()
    other.ok("POST", "/import", content=exported)
    shop = other.colleague("app", "shop")
    assert (shop.facts_for(user="ann"), shop.facts_for(user="bob")) == ([EUROS, SHARED], [SHARED])
    assert other.get("/export").text.count(end_user("bob")) == exported.count(end_user("bob")) == 2
    admin.ok("POST", "/import?update=true", content=exported)
    assert admin.item(fact)["version"] == 2


@pytest.mark.database
def test_erasing_the_user_erases_it_from_the_bin_too(service, admin, app):
    words = "Allergic to quandongs"
    admin.fact(words, **ANN), admin.fact(EUROS, only_for="shop", for_user="bob")
    admin.ok("DELETE", f"/experiences/{admin.write(right_action=words, **ANN)['id']}")
    assert admin.ok("DELETE", "/users/ann")["experiences"] == 2
    assert "quandongs" not in service.everything_stored()
    assert app.facts_for(user="bob") == [EUROS]


def test_other_users_items_take_no_place_in_memory_or_among_the_candidates(
    service, admin, app, monkeypatch
):
    monkeypatch.setattr(stock, "MAX_FACTS", 5)
    admin.fact(SHARED)
    shared = admin.write()
    rows = (
        row | {"only_for": "shop", "for_user": f"u{n}"}
        for n in range(15)
        for row in ({"text": EUROS}, {"problem": REFUND_QUESTION, "right_action": EUROS})
    )
    assert admin.ok("POST", "/import", content="\n".join(map(json.dumps, rows)))["imported"] == 30
    assert (app.facts_for(user="ann"), app.found(user="ann")) == ([SHARED], [shared["id"]])
    with service.rt.db.read() as session:
        actor = background_actor(session, service.workspace_id(admin.workspace), "test")
    assert len(service.rt.searcher.stocks.shared(actor).facts) == 1
    search = service.rt.searcher.search(actor, Situation.of(EUROS))
    found = search.neighbours(Scope("fact", apps=["shop"], user=ALL_USERS), 36)
    assert len({embedded.item.for_user for embedded in found} - {None}) == 15
