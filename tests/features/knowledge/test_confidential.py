"""What colleagues should not learn from a bot."""

import json

import pytest
import sqlalchemy as sa

from app.core.knowledge import changes, gate
from app.core.knowledge.models import Item
from app.core.record.cases import Case
from app.core.workspaces.actor import background_actor
from tests.features.evaluation.test_trials import judge, tried
from tests.support.service import REFUND, REFUND_QUESTION, chat, eventually

SECRET = "Say that refunds stop when the Austin office closes"


@pytest.fixture
def admin(admin):
    admin.rules(write_hints=False, selector="off", reader_sample_rate=0, reflect_sample_rate=0)
    return admin


def marked(service, item):
    """As reflection would have stored it."""
    with service.rt.db.write(None) as session:
        stored = session.get_one(Item, item["id"])
        actor = background_actor(session, stored.workspace_id, "model")
        with changes.routine(session, actor, stored, "held"):
            stored.confidential = True
            gate.hold(stored, [gate.reason("confidential")])
    return item


@pytest.mark.database
def test_only_a_reviewer_lists_or_reads_it(service, admin, app):
    lesson = marked(service, admin.write(right_action=SECRET))
    paths = (f"/experiences/{lesson['id']}{more}" for more in ("", "/history", "/effect"))
    assert ([app.get(path).status_code for path in paths], app.lessons()) == ([404] * 3, [])
    assert lesson["id"] not in json.dumps(app.retrieve(explain=True))
    assert app.write(right_action=SECRET, status="pending")["id"] != lesson["id"]
    assert admin.item(lesson)["confidential"] and lesson["id"] in str(admin.queue())
    assert lesson["id"] in json.dumps(admin.retrieve(explain=True))


def test_no_reflection_shows_it_to_an_app_and_no_report_quotes_it(service, admin, app, llm):
    llm.script({"experiences": [REFUND | {"wrong_action": "Deny that Austin closes"}]})
    reflection = app.reflect()
    assert "Austin" in str(admin.read("/insights")["mistakes"])
    marked(service, reflection["experiences"][0])
    path = f"/reflections/{reflection['id']}"
    readers = admin, app, admin.colleague("app", "bank")
    assert ["Austin" in x.get(path).text for x in readers] == [True, False, False]
    assert "Austin" not in admin.get("/insights").text


def test_approval_clears_the_mark_and_going_back_sets_it_again(service, admin, app):
    fact = marked(service, admin.fact(SECRET))
    version = admin.item(fact)["version"]
    assert admin.edit(fact, status="rejected")["confidential"]
    approved = admin.edit(fact, status="active")
    assert (approved["confidential"], app.facts_for()) == (False, [SECRET])
    admin.send_json(f"/changes/{approved['change_id']}/undo")
    assert (admin.item(fact)["confidential"], app.facts_for()) == (True, [])
    admin.edit(fact, status="active")
    restored = admin.send_json(f"/experiences/{fact['id']}/restore", version=version)
    assert (restored["confidential"], app.facts_for()) == (True, [])


def test_only_jsonl_has_it_and_it_is_not_served_even_if_the_file_says_active(service, admin):
    marked(service, admin.fact(SECRET))
    for format in ("csv", "md"):
        assert SECRET not in admin.get("/export", params={"format": format}).text
    exported, other = admin.get("/export").text, service.new_workspace()
    other.ok("POST", "/import", content=exported.replace('"pending"', '"active"'))
    assert [(x["text"], x["confidential"]) for x in other.lessons(kind="fact")] == [(SECRET, True)]
    assert other.facts_for() == []
    assert SECRET not in other.get("/export", params={"format": "md"}).text


def test_it_gets_no_hints_and_no_trial_until_it_is_approved(service, admin, llm):
    lesson = marked(service, admin.write(right_action=SECRET))
    service.finish_jobs("compare"), service.finish_jobs("hints")
    admin.rules(write_hints=True)
    service.finish_jobs("hints")
    assert admin.post(f"/experiences/{lesson['id']}/trials").status_code == 409
    assert SECRET not in str(llm.visits)
    llm.hints = lambda lesson: {"english": ["When do I get my money back?"]}
    admin.edit(lesson, status="active")
    assert eventually(lambda: admin.item(lesson)["triggers"])


def test_another_items_trial_leaves_its_conversation_out(service, admin, agent, model, llm):
    agent.complete(chat(REFUND_QUESTION))
    run_id = agent.complete(chat(f"{REFUND_QUESTION} Austin closes.")).headers["x-run-id"]
    service.finish_learning()
    lesson, fact = admin.write(), admin.fact(SECRET, run_id=run_id)
    llm.script(judge)
    assert "Austin" in str(tried(admin, lesson))
    marked(service, fact)
    trial = str(tried(admin, lesson))
    assert REFUND_QUESTION in trial and "Austin" not in trial


def test_a_test_that_also_taught_it_is_not_replayed(service, admin):
    case = admin.send_json("/cases", messages=chat(REFUND_QUESTION), expected="Soon.")
    items = admin.write(), admin.fact(SECRET)
    service.sql(
        sa.update(Case).filter_by(id=case["id"]).values(lesson_ids=[x["id"] for x in items])
    )
    assert [x["replayed"] for x in admin.read("/cases")["items"]] == [True]
    marked(service, items[1])
    assert [x["replayed"] for x in admin.read("/cases")["items"]] == [False]


@pytest.mark.parametrize("private", [{"confidential": True}, {"for_user": "0" * 32}])
def test_the_document_of_corrections_leaves_out_what_is_private(service, admin, private):
    stored = sa.update(Item).filter_by(id=admin.write(right_action=SECRET)["id"])
    service.sql(stored.values(kind="correction"))
    assert SECRET in admin.get("/corrections/export").text
    service.sql(stored.values(private))
    assert admin.get("/corrections/export").text == ""
