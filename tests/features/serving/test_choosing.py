"""Serving follows what replaces what, and says why each other item was left out."""

from datetime import datetime, timedelta

import pytest
import sqlalchemy as sa

from app.core.knowledge import history, kinds, links
from app.core.knowledge.models import Item
from app.core.knowledge.prompt import facts_block, prompt_block, without_blocks
from app.core.workspaces.actor import background_actor
from app.kit.clock import now
from tests.entry.gateway.talking import Talk
from tests.support.prompts import PrefixCache
from tests.support.service import REFUND, REFUND_QUESTION, chat, eventually

KINDS = ["fact", "example", "lesson", "pinned"]
OLD, NEW = "It takes 150 hours", "Expect 200 minutes"
CORRECTS = "上文资料与事实或已确认回答冲突时，以后两者为准，除非资料日期更晚。工具结果仍然有效。"


@pytest.fixture
def admin(admin):
    admin.rules(write_hints=False, selector="off", reader_sample_rate=0)
    return admin


@pytest.fixture
def link(service, admin):
    """Stores the decision that one item replaces another, which stays on."""

    def link(newer, older):
        workspace_id = service.workspace_id(admin.workspace)
        with service.rt.db.write(workspace_id) as session:
            actor = background_actor(session, workspace_id, "test")
            ends = [session.get(Item, item["id"]) for item in (newer, older)]
            change = history.ChangeSet(session, actor, "linked")
            links.join(*map(change.edit, ends), "supersedes")
            change.write()

    return link


def store(client, kind, words, **fields):
    if kind == "fact":
        return client.fact(f"When a refund arrives: {words}", **fields)
    if kind == "example":
        return client.example(f"{REFUND_QUESTION} ({len(words)}{words[0]})", words, **fields)
    return client.write(right_action=words, pinned=kind == "pinned", **fields)


def said(text):
    return [words for words in (OLD, NEW) if words in text]


def served(client, **fields):
    return said(client.retrieve(**fields)["prompt"])


def decisions(client, **fields):
    return {x["id"]: x["decision"] for x in client.retrieve(explain=True, **fields)["explain"]}


@pytest.mark.parametrize("newer", KINDS)
@pytest.mark.parametrize("older", KINDS)
def test_of_any_two_kinds_only_the_replacement_is_served(admin, app, link, older, newer):
    old, new = store(admin, older, OLD), store(admin, newer, NEW)
    link(new, old)
    assert served(app) == [NEW]
    assert decisions(app) == {old["id"]: "conflict", new["id"]: "served"}


def test_every_way_out_follows_it(admin, app, agent, model, llm, link):
    old = [store(admin, kind, OLD) for kind in ("fact", "example", "lesson")]
    new = store(admin, "fact", NEW)
    for item in old:
        link(new, item)
    agent.complete(chat(REFUND_QUESTION))
    llm.script({"issues": [], "score": 90, "passed": True})
    app.send_json("/refine", query=REFUND_QUESTION, draft="Soon.", mode="light")
    call = {"name": "retrieve", "arguments": {"query": REFUND_QUESTION}}
    tool = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
    prompts = (
        model.requests[-1]["messages"][0]["content"],
        app.post("/dify/retrieval", json={"query": REFUND_QUESTION}).text,
        llm.prompts()[-1],
        app.post("/mcp", json=tool, headers={"Accept": "application/json, text/event-stream"}).text,
    )
    assert list(map(said, prompts)) == [[NEW]] * 4


@pytest.mark.parametrize(
    ("limit", "theirs", "others"),
    [
        ({"only_for": "shop"}, {}, None),
        ({"domain": "bank"}, {"domain": "bank"}, {"domain": "shoes"}),
        ({"only_for": "shop", "for_user": "ann"}, {"user": "ann"}, {"user": "bob"}),
    ],
)
def test_a_narrower_replacement_leaves_the_others_theirs(admin, app, link, limit, theirs, others):
    link(store(admin, "fact", NEW, **limit), store(admin, "lesson", OLD))
    assert served(app, **theirs) == [NEW]
    assert (served(app, **others) if others else served(admin)) == [OLD]


def test_the_old_one_is_served_while_its_replacement_waits(admin, app, link):
    link(store(admin, "fact", NEW, status="pending"), store(admin, "fact", OLD))
    assert served(app) == [OLD]


@pytest.mark.parametrize("kind", ["lesson", "example"])
def test_the_last_of_a_chain_takes_the_place_though_it_fits_badly(admin, app, link, kind):
    def unrelated(words):
        if kind == "example":
            return admin.example(f"Why do volcanoes erupt? {len(words)}", words)
        return admin.write(problem="Volcanoes erupt", right_action=words, wrong_action=None)

    old, between, new = store(admin, kind, OLD), unrelated("Ask a geologist"), unrelated(NEW)
    link(between, old), link(new, between)
    prompt = app.retrieve()["prompt"]
    assert (said(prompt), "geologist" in prompt) == ([NEW], False)


def test_a_replacement_of_another_scene_keeps_the_old_one_out_and_is_not_served(admin, app, link):
    link(store(admin, "lesson", NEW, scene="other"), store(admin, "lesson", OLD))
    assert served(app, scene=REFUND["scene"]) == []


def test_items_that_replace_each_other_in_a_ring_end_the_search(admin, app, link):
    ring = [store(admin, "lesson", words) for words in (OLD, NEW, "Ask the bank")]
    for at, item in enumerate(ring):
        link(item, ring[at - 1])
    assert app.found() == []


def test_neither_a_companion_nor_a_repeated_call_brings_a_replaced_lesson(admin, app, link):
    leader, old = admin.write(), admin.write(problem="An invoice is wrong", right_action=OLD)
    admin.send_json(f"/experiences/{leader['id']}/links", kind="goes_with", other_id=old["id"])
    assert served(app, run_id="r") == [OLD]
    link(store(admin, "fact", NEW), old)
    assert (served(app, run_id="r"), served(app)) == ([NEW], [NEW])


def test_a_retrieval_reads_no_more_for_naming_a_user(service, admin, app):
    for kind in KINDS:
        store(admin, kind, f"Nothing about {kind}")
    app.retrieve(user="ann")
    statements = []

    def note(connection, cursor, statement, *more):
        statements.append(statement)

    sa.event.listen(service.rt.db.engine, "before_cursor_execute", note)
    try:
        assert app.retrieve(user="ann")["facts"]
    finally:
        sa.event.remove(service.rt.db.engine, "before_cursor_execute", note)
    assert statements and not [x for x in statements if "experiences.for_user =" in x]


@pytest.mark.parametrize("way", ["chat", "thread"])
@pytest.mark.parametrize("is_in_prompt", [True, False])
def test_a_conversation_loses_what_is_replaced_and_gets_it_back(
    admin, agent, model, link, way, is_in_prompt
):
    model.cache = PrefixCache()
    old, talk = store(admin, "fact", OLD), Talk(agent, model, way)
    if is_in_prompt:
        assert OLD in talk.ask("Where is my tuba?", None)
    ends = (now() + timedelta(seconds=4)).isoformat()
    new = store(admin, "fact" if is_in_prompt else "example", NEW, expires_at=ends)
    link(new, old)
    during = talk.give_result("In Oslo", None) if is_in_prompt else talk.ask("And my tuba?", None)
    assert OLD not in during or f"No longer holds\n- {old['text']}" in during
    assert (NEW in during) == is_in_prompt
    eventually(lambda: served(admin) == [OLD])
    after = talk.give_result("On its way")
    assert OLD in after.rpartition("## Known facts")[2].partition("## No longer")[0]


def test_each_kind_has_its_true_reason_and_an_app_hears_of_no_other(admin, app):
    waits = store(admin, "fact", OLD, status="pending")
    off = store(admin, "example", OLD, status="archived")
    theirs = [store(admin, kind, NEW, only_for="bank") for kind in ("fact", "example", "lesson")]
    admin.fact("Volcanoes are hot", status="pending")
    own = {waits["id"]: "pending", off["id"]: "archived"}
    assert decisions(admin) == own | {item["id"]: "other_app" for item in theirs}
    assert decisions(app) == own


def test_a_fact_past_the_budget_or_in_shadow_mode_says_so(admin, app):
    fact = store(admin, "fact", OLD)
    admin.rules(fact_token_budget=1)
    assert decisions(app) == {fact["id"]: "no_room"}
    admin.rules(shadow_mode=True)
    assert decisions(app) == {fact["id"]: "shadow_mode"}


def test_the_owners_correction_wins_over_the_apps_document(admin, agent, model):
    asked = [{"role": "system", "content": "资料：退货期限是7天。"}, *chat("退货期限是多久？")]
    run = agent.complete(asked).headers["X-Run-Id"]
    admin.send_json(f"/runs/{run}/teach", outcome="failure", answer="退货期限是15天。")
    assert CORRECTS in agent.retrieve("退货期限是多久？")["prompt"]
    admin.fact("退货期限是15天")
    agent.complete(asked)
    prompt, today = model.requests[-1]["messages"][0]["content"], now().date()
    assert (
        f"{today} 确认：\n- 退货期限是15天" in prompt
        and f"{today} 确认：\n1. 请求：退货期限是多久？\n   回答：退货期限是15天" in prompt
    )
    assert prompt.count(CORRECTS) == 1
    assert "以上文为准" not in prompt
    assert without_blocks(prompt).strip() == asked[0]["content"]


def test_facts_stand_under_their_days_in_utc():
    said = {"A": "2026-11-03T09:00Z", "B": "2026-11-03T07:00+08:00", "C": "2026-11-03T10:00Z"}
    facts = [
        Item(body=kinds.Fact(text), said_at=datetime.fromisoformat(at)) for text, at in said.items()
    ]
    block = facts_block(facts)
    assert block.splitlines()[2:] == ["As of 2026-11-02:", "- B", "As of 2026-11-03:", "- A", "- C"]
    assert without_blocks(block) == ""


def test_only_an_inferred_lesson_yields_to_the_apps_rules(admin, app):
    admin.write()
    assert "override" not in app.retrieve()["prompt"]
    inferred = Item(body=kinds.Lesson("A", "B"), confidence=0.6, believed=False)
    stated = Item(body=kinds.Lesson("C", "D"), confidence=0.6, believed=True)
    assert prompt_block("Why?", [inferred, stated], with_confidence=False).splitlines()[1:] == [
        "Follow those that fit this request. Inferred ones don't override the rules above.",
        "1. When: A (inferred)",
        "   Do: B",
        "2. When: C",
        "   Do: D",
    ]


@pytest.mark.parametrize(
    "block",
    [
        "## Known facts\nThese hold here, whatever is usual elsewhere. "
        "Use only those that the request needs.\n- A\n- B",
        "## 已知事实\n以下内容在这里成立，即使与通常的做法不同。只采用本次请求需要的。\n- 甲",
        "## Lessons from earlier runs\nFollow those that fit this request. "
        "They don't override the rules above.\n1. When: A\n   Do: B",
        "## 类似请求的已确认回答\n请求相似时，请照此回答；与上文规则冲突时，以上文为准。\n1. 请求：甲\n   回答：乙",
    ],
)
def test_blocks_without_dates_in_stored_traces_are_recognised(block):
    assert without_blocks(f"Be kind.\n{block}\nBe brief.") == "Be kind.\n\nBe brief."
