"""The lessons on the tools on offer are given whether or not they match."""

import threading

import pytest
import sqlalchemy as sa

from app.core.knowledge.prompt import without_blocks
from app.core.record.retrievals import Enrolment
from app.features.feedback import experiments
from app.search import guard_stock
from tests.support.service import REFUND_QUESTION

TASK, TOOLS = "Pick up ticket 142", ["mcp__shop__get_refund_status", "Bash"]


@pytest.fixture
def admin(admin):
    admin.rules(write_hints=False, reader_sample_rate=0)
    return admin


def on_bash(admin, n, **fields):
    return admin.write(
        problem=f"Service {n} is to be restarted",
        wrong_action=None,
        right_action=f"Drain queue Q{n} first",
        **{"tool": "bash"} | fields,
    )


def guards(client, query=TASK, **fields):
    return {x["id"] for x in client.retrieve(query, **{"tools": TOOLS} | fields)["guards"]}


def test_they_come_with_their_tools_only_and_take_no_places(admin):
    lessons = [admin.write(), *(on_bash(admin, n) for n in range(4))]
    on_bash(admin, 5, tool="kubectl"), on_bash(admin, 6, guards=[])
    reply = admin.retrieve(TASK, tools=TOOLS)
    assert {x["id"] for x in reply["guards"]} == {x["id"] for x in lessons}
    assert all(x["right_action"] in reply["prompt"] for x in lessons)
    assert (reply["experiences"], without_blocks(reply["prompt"])) == ([], "")
    assert admin.retrieve(TASK)["prompt"] == admin.retrieve(TASK, tools=["find"])["prompt"] == ""


def test_only_one_that_matched_is_counted_and_it_stands_once(admin):
    matched, other = admin.write(), on_bash(admin, 1)
    reply = admin.retrieve(tools=TOOLS, run_id="r")
    assert [x["id"] for x in reply["experiences"]] == [matched["id"]]
    assert reply["prompt"].count(matched["right_action"]) == 1
    admin.send_json("/feedback", run_id="r", outcome="failure")
    assert admin.item(matched)["confidence"] < matched["confidence"]
    assert admin.item(other) == other


def test_a_pinned_one_stays_with_the_facts(admin):
    lesson = on_bash(admin, 1, pinned=True)
    reply = admin.retrieve(TASK, tools=TOOLS)
    assert (reply["guards"], reply["prompt"].count(lesson["right_action"])) == ([], 1)


def test_the_best_confirmed_get_the_room_and_the_rest_are_explained(admin, monkeypatch):
    monkeypatch.setattr(guard_stock, "FRESH_SECONDS", 0)
    best, worst, good = (on_bash(admin, n, confidence=x) for n, x in enumerate((0.8, 0.5, 0.7)))
    admin.rules(fact_token_budget=65)
    explained = admin.retrieve(TASK, tools=TOOLS, explain=True)["explain"]
    assert {x["id"]: x["decision"] for x in explained} == {
        best["id"]: "served",
        good["id"]: "served",
        worst["id"]: "no_room",
    }
    admin.edit(worst, confidence=0.75)
    assert guards(admin) == {best["id"], worst["id"]}
    admin.rules(fact_token_budget=0)
    assert guards(admin) == set()


def test_neither_facts_nor_guards_crowd_the_others_out(admin):
    for n in range(8):
        admin.fact(f"Counter {n} of the service desk has the code D{n}"), on_bash(admin, n)
    admin.rules(fact_token_budget=120)
    alone, beside = admin.retrieve(TASK), admin.retrieve(TASK, tools=TOOLS)
    assert len(beside["guards"]) == 2 and 0 < len(beside["facts"]) < len(alone["facts"])


@pytest.mark.database
def test_every_change_holds_at_once(admin):
    first, second, third = (on_bash(admin, n) for n in range(3))
    assert len(guards(admin)) == 3
    admin.edit(first, tool="kubectl")
    admin.ok("DELETE", f"/experiences/{second['id']}?purge=true")
    assert (guards(admin), guards(admin, tools=["kubectl"])) == ({third["id"]}, {first["id"]})
    newer = on_bash(admin, 4)
    admin.send_json(f"/experiences/{newer['id']}/links", other_id=third["id"], kind="supersedes")
    assert guards(admin) == {newer["id"]}
    admin.rules(shadow_mode=True)
    assert admin.retrieve(TASK, tools=TOOLS)["prompt"] == ""


def test_one_that_replaces_a_fact_stands_once(admin):
    lesson, fact = on_bash(admin, 1), admin.fact("Queues need no draining")
    assert guards(admin) == {lesson["id"]}
    admin.send_json(f"/experiences/{lesson['id']}/links", other_id=fact["id"], kind="supersedes")
    assert admin.retrieve(TASK, tools=TOOLS)["prompt"].count(lesson["right_action"]) == 1


def test_audiences_hold(admin, app):
    on_bash(admin, 1, only_for="boss"), on_bash(admin, 2, status="pending")
    billing = on_bash(admin, 3, domain="billing")
    annas = on_bash(admin, 4, only_for="shop", for_user="anna")
    assert guards(app, domain="billing", user="anna") == {billing["id"], annas["id"]}
    assert guards(app, domain="sales", user="ben") == set()


def test_offering_tools_costs_no_query(admin, service):
    on_bash(admin, 1)
    assert guards(admin)
    statements = []

    def note(_connection, _cursor, statement, *_):
        if "FROM experiences" in statement and "AnyIO" in threading.current_thread().name:
            statements.append(statement)

    sa.event.listen(service.rt.db.engine, "before_cursor_execute", note)
    try:
        assert not guards(admin, tools=[])
        without = statements.copy()
        statements.clear()
        assert guards(admin)
    finally:
        sa.event.remove(service.rt.db.engine, "before_cursor_execute", note)
    assert 0 < len(statements) <= len(without)


@pytest.mark.database
def test_a_conversation_has_a_guard_from_the_start_or_never(admin, service):
    lesson, other = admin.write(), on_bash(admin, 1)
    admin.rules(holdout_rate=0.4)
    opened = [guards(admin, conversation_id=str(n)) for n in range(30)]
    ours = sa.select(Enrolment.subject, Enrolment.withheld).where(
        Enrolment.subject.in_([lesson["id"], other["id"], overall(service, admin)])
    )
    assert not service.sql(ours) and len(set(map(frozenset, opened))) > 2
    for n, had in enumerate(opened):
        before = service.sql(ours)
        reply = admin.retrieve(REFUND_QUESTION, tools=TOOLS, conversation_id=str(n))
        assert {x["id"] for x in reply["guards"]} == had
        assert bool(reply["experiences"]) == (lesson["id"] in had)
        without_any = (overall(service, admin), True)
        assert not had or service.sql(ours).count(without_any) == before.count(without_any)
    assert {x.subject for x in service.sql(ours)} == {lesson["id"], overall(service, admin)}


def overall(service, admin):
    return experiments.overall_id(service.workspace_id(admin.workspace))
