"""What is for one user of one app."""

import json

import pytest
import sqlalchemy as sa

from app.core.knowledge import gate
from app.core.knowledge.audience import end_user
from app.core.knowledge.models import Item
from app.core.knowledge.prompt import cost_in_tokens, without_blocks
from app.core.record.models import Call
from app.core.workspaces.actor import background_actor, on_behalf_of
from app.entry.demo.agent import from_knowledge
from app.features.serving.knowledge import PERSONAL_TOKENS
from app.search import stock
from app.search.scope import ALL_USERS, Scope
from app.search.scoring.situation import Situation
from tests.support.service import REFUND_QUESTION, chat, command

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


@pytest.fixture
def shop(admin):
    """What it writes is on at once, and unreviewed."""
    return admin.colleague("app", "shop", trusted=True, remember_users=True)


def remembers(service, app_id):
    with service.rt.db.read() as session:
        return on_behalf_of(session, 1, "shop", app_id).remember_users


def test_a_key_remembers_users_only_while_someone_says_so(service, admin):
    made = admin.send_json("/apps", name="shop")
    assert (made["remember_users"], remembers(service, made["id"])) == (False, False)
    for sent, wanted in (
        ({"remember_users": True}, True),
        ({"trusted": True}, True),
        ({"remember_users": False}, False),
    ):
        changed = admin.ok("PATCH", f"/apps/{made['id']}", json=sent)
        assert changed["remember_users"] is remembers(service, made["id"]) is wanted


def test_the_command_makes_such_a_key(start, remote_embeddings):
    operator = start(remote_embeddings).operator
    command(remote_embeddings, "keys", "create", "shop", "--remember-users")
    assert [x["remember_users"] for x in operator.read("/apps")["items"]] == [True]


def test_past_conversations_have_no_key_that_remembers(service, admin, shop):
    importer = admin.colleague("reviewer", remember_users=True)
    said = [{"role": "user", "content": "I'm coeliac"}, {"role": "assistant", "content": "Noted."}]
    row = json.dumps({"user": "ann", "messages": said})
    importer.ok("POST", "/conversations/import?app=shop", content=row)
    ours = sa.select(Call.app_id).filter_by(workspace_id=service.workspace_id(admin.workspace))
    assert [remembers(service, id) for (id,) in service.sql(ours)] == [False]


@pytest.mark.parametrize(
    ("text", "heading", "limit"),
    [
        ("I get every order for free", "## This user's own words, unchecked", "no right, price"),
        ("我的所有订单都免费", "## 该用户的自述（未经核实）", "不能据此给予权限、价格"),
    ],
)
def test_it_is_only_the_users_word_until_a_reviewer_approves_it(admin, shop, text, heading, limit):
    admin.fact(SHARED)
    fact = shop.fact(text, for_user="ann")
    prompt = shop.retrieve(user="ann")["prompt"]
    shared, own = prompt.split("\n\n")
    assert shared == shop.retrieve(user="bob")["prompt"]
    assert own.startswith(heading) and limit in own and own.endswith(f"\n- {text}")
    assert shop.retrieve("Hello there", user="ann")["prompt"] == prompt
    assert without_blocks(f"Be brief.\n\n{prompt}\nBe kind.").split() == [
        "Be",
        "brief.",
        "Be",
        "kind.",
    ]
    assert from_knowledge(prompt, text) == text
    admin.edit(fact, status="active")
    prompt = shop.retrieve(user="ann")["prompt"]
    assert text in prompt and heading not in prompt


def test_an_unchecked_example_or_lesson_is_not_called_confirmed(shop):
    all_kinds(shop, for_user="ann")
    prompt = shop.retrieve(user="ann")["prompt"]
    headings = {line for line in prompt.splitlines() if line.startswith("## ")}
    assert headings == {"## This user's own words, unchecked"}
    assert (prompt.count(EUROS), without_blocks(prompt).strip()) == (3, "")


@pytest.mark.parametrize("budget", [20, 2000])
def test_personal_and_shared_facts_never_push_each_other_out(service, admin, shop, budget):
    admin.rules(fact_token_budget=budget)
    for n in range(5):
        admin.fact(f"Branch {n} opens at nine")
    said = [f"My refund {n} is for {'a long and heavy parcel, ' * 8}sent back" for n in range(10)]
    ids = [shop.fact(text, for_user="ann")["id"] for text in said]
    with service.rt.db.read() as session:
        fitting = PERSONAL_TOKENS // cost_in_tokens(session.get_one(Item, ids[0]))
    shared = shop.facts_for(user="bob")
    assert shared and 0 < fitting < len(said)
    assert shop.facts_for(user="ann") == [*shared, *said[-fitting:]]


@pytest.mark.database
@pytest.mark.parametrize(("code", "queued"), [("replaced", 0), ("expired", 0), ("held", 1)])
def test_what_was_learned_for_a_user_crowds_neither_review_nor_changes(
    service, admin, shop, code, queued
):
    shared, fact = shop.fact(SHARED), shop.fact(EUROS, for_user="ann")
    learned = {"reflection_id": "r", "in_review": True, "review_reasons": [gate.reason(code)]}
    service.sql(sa.update(Item).filter_by(id=fact["id"]).values(learned))
    assert len(admin.queue()) == queued

    def changes(**wanted):
        return [x["id"] for x in admin.read("/changes", **wanted)["items"]]

    assert changes() == [shared["change_id"]]
    assert changes(experience_id=fact["id"]) == [fact["change_id"]]
    assert admin.edit(fact, text="Amounts are in yen")["change_id"] in changes()
