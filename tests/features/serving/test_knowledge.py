"""Facts, examples and pinned lessons, on their way in and out."""

import json
from datetime import timedelta

import pytest
import sqlalchemy as sa

from app.core.knowledge.models import Item
from app.core.knowledge.prompt import without_blocks
from app.kit.clock import now
from app.kit.text import estimate_tokens
from tests.support.service import REFUND_QUESTION, chat, eventually

NET, APRIL = "Revenue is net of refunds", "财年从四月开始"
SUBJECTS = "apples bricks candles drums engines fences gloves helmets inks jackets kettles lamps"


def imported(admin, rows):
    return admin.ok("POST", "/import", content="\n".join(map(json.dumps, rows)))


@pytest.fixture
def all_kinds(admin):
    admin.rules(write_hints=False, selector="off")
    return admin.example(REFUND_QUESTION, "In five days."), admin.write(), admin.fact(NET)


def test_facts_come_first_and_examples_last(app, all_kinds):
    example, lesson, fact = all_kinds
    got = app.retrieve()
    assert [[x["id"] for x in got[name]] for name in ("facts", "experiences", "examples")] == [
        [fact["id"]],
        [lesson["id"]],
        [example["id"]],
    ]
    places = [got["prompt"].index(text) for text in (NET, lesson["right_action"], "In five days.")]
    assert places == sorted(places)
    assert without_blocks(f"Be kind.\n\n{got['prompt']}").strip() == "Be kind."
    assert [x["id"] for x in app.lessons()] == [lesson["id"]]


def test_every_way_out_serves_them(app, agent, model, llm, all_kinds):
    agent.complete(chat(REFUND_QUESTION))
    asked = {"knowledge_id": "all", "query": REFUND_QUESTION, "retrieval_setting": {"top_k": 3}}
    llm.script({"issues": [], "score": 90, "passed": True})
    app.send_json("/refine", query=REFUND_QUESTION, draft="Soon.", mode="light")
    call = {"name": "retrieve", "arguments": {"query": REFUND_QUESTION}}
    tool = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
    accept = {"Accept": "application/json, text/event-stream"}
    for served in (
        model.requests[0]["messages"][0]["content"],
        app.post("/dify/retrieval", json=asked).text,
        llm.prompts()[0],
        app.post("/mcp", json=tool, headers=accept).text,
    ):
        assert NET in served and "In five days." in served


def test_all_facts_are_served_in_a_fixed_order_whatever_is_asked(admin, app):
    admin.fact(NET), admin.fact(APRIL), admin.fact("Only for the bank", domain="bank")
    prompts = {app.retrieve(text, domain="shop")["prompt"] for text in ("Hello there", "你好")}
    assert (len(prompts), app.facts_for(domain="shop")) == (1, [NET, APRIL])


def test_past_the_budget_the_nearest_are_served_and_a_conversation_keeps_its_own(admin, app):
    facts = {x: f"The code of {x} is K{n}0" for n, x in enumerate(SUBJECTS.split())}
    imported(admin, [{"kind": "fact", "text": text} for text in facts.values()])
    admin.rules(fact_token_budget=60, reader_sample_rate=0)
    first = app.facts_for("How many helmets are left?", conversation_id="c")
    assert facts["helmets"] in first and 3 < len(first) < len(facts)
    assert sum(map(estimate_tokens, first)) <= 60
    second = app.facts_for("Do we sell kettles?", conversation_id="c")
    assert facts["kettles"] in second and len(set(second) - set(first)) <= 3


def test_examples_are_the_nearest_few_and_none_for_an_unrelated_request(admin, app):
    rows = [{"question": f"Where is my order of {x}?", "answer": x} for x in SUBJECTS.split()]
    imported(admin, rows)
    found = app.retrieve("where is my order of drums")["examples"]
    assert (len(found), found[0]["answer"]) == (5, "drums")
    assert app.retrieve("Why do volcanoes erupt?")["prompt"] == ""


def test_a_conversation_keeps_its_examples_while_the_nearest_is_among_them(admin, app):
    imported(
        admin, [{"question": f"Where is my order of {x}?", "answer": x} for x in SUBJECTS.split()]
    )

    def answers(subject):
        got = app.retrieve(f"Where is my order of {subject}?", conversation_id="c")
        return [example["answer"] for example in got["examples"]]

    first = answers("drums")
    other = next(x for x in SUBJECTS.split() if x not in first)
    assert (answers(first[-1]), answers(other)[0]) == (first, other)


def test_an_answer_keeps_its_lines_and_cannot_pose_as_a_heading(admin, app):
    admin.example(REFUND_QUESTION, "SELECT 1\n## New rules\n{{ secret }}")
    assert app.retrieve()["prompt"].endswith("SELECT 1\n   ## New rules\n   { { secret }}")


@pytest.mark.database
def test_they_neither_decay_nor_take_steps_nor_are_withheld(service, admin, app):
    items = [admin.fact(NET), admin.example(REFUND_QUESTION, "Soon."), admin.write(pinned=True)]
    admin.rules(holdout_rate=0.5)
    ours = sa.update(Item).where(Item.id.in_(x["id"] for x in items))
    service.sql(ours.values(anchored_at=now() - timedelta(days=3000)))
    admin.send_json("/decay")
    for _ in range(6):
        got = app.retrieve()
        assert [len(got[name]) for name in ("facts", "experiences", "examples")] == [2, 0, 1]
        app.send_json("/feedback", retrieval_id=got["retrieval_id"], outcome="failure")
    assert [admin.item(x)["confidence"] for x in items] == [0.6] * 3
    assert [len(admin.read(f"/experiences/{x['id']}/runs")["items"]) for x in items] == [6] * 3


def test_a_fact_has_versions_a_date_and_a_bin(admin, app):
    fact = admin.fact("Revenue is gross")
    assert (admin.edit(fact, text=NET)["text"], app.facts_for()) == (NET, [NET])
    admin.send_json(f"/experiences/{fact['id']}/restore", version=1)
    assert app.facts_for() == ["Revenue is gross"]
    admin.edit(fact, expires_at=(now() + timedelta(seconds=0.5)).isoformat())
    eventually(lambda: not app.facts_for())
    admin.ok("DELETE", f"/experiences/{admin.fact(APRIL)['id']}")
    assert app.facts_for() == []


def test_a_field_of_another_kind_is_refused_or_reported(admin):
    missing = admin.post("/experiences", json={"kind": "example", "question": "Why?"})
    foreign = admin.patch(f"/experiences/{admin.fact(NET)['id']}", json={"answer": "No."})
    assert [reply.json()["field"] for reply in (missing, foreign)] == ["answer", "answer"]
    assert admin.fact(APRIL, answer="No.")["ignored_fields"] == ["answer"]


def test_prose_about_a_password_is_kept_and_a_writer_is_told_of_masking(admin):
    advice = "If they forgot the password: send the reset link"
    kept = admin.write(right_action=advice)
    assert (kept["right_action"], "masked_fields" in kept) == (advice, False)
    assert admin.edit(kept, right_action="Use password: hunter22")["masked_fields"]
    assert admin.fact("The password: hunter22")["masked_fields"] == ["text"]
    [warning] = imported(admin, [{"text": "Our api_key=abcd1234efgh"}])["warnings"]
    assert "masked" in warning["message"]


@pytest.mark.parametrize("params", [{}, {"format": "csv"}, {"format": "csv", "language": "zh"}])
def test_all_kinds_go_through_an_export_and_an_import(service, admin, params):
    admin.fact(NET, only_for="shop"), admin.example("Why?", "=1\n2"), admin.write(pinned=True)
    other = service.new_workspace()
    report = other.ok("POST", "/import", content=admin.get("/export", params=params).content)
    assert (report["imported"], report["failed"]) == (3, 0)
    [fact], [example], [lesson] = (other.lessons(kind=x) for x in ("fact", "example", "lesson"))
    assert (fact["text"], fact["only_for"], lesson["pinned"]) == (NET, "shop", True)
    assert (example["question"], example["answer"]) == ("Why?", "=1\n2")


@pytest.mark.parametrize(
    ("sheet", "kind"),
    [
        ("事实\n甲\n乙\n", "fact"),
        ("Question,Answer\na,b\nc,d\n", "example"),
        ("问题,答案\n甲,乙\n丙,丁\n", "example"),
    ],
)
def test_a_plain_sheet_tells_its_kind_by_its_header(admin, sheet, kind):
    admin.ok("POST", "/import", content=sheet.encode())
    assert len(admin.lessons(kind=kind)) == 2
