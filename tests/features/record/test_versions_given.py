"""A conversation shows the versions that it was given."""

import pytest
import sqlalchemy as sa

from app.core.knowledge.models import Event
from app.core.record.retrievals import FactSet, Retrieval
from app.features.serving.log import Logged
from app.kit.clock import now
from tests.entry.gateway.talking import Talk
from tests.support.service import REFUND_QUESTION

THEN = ["Refunds take 7 days", "In 7 days.", "Say 7 days"]


@pytest.fixture
def items(admin):
    admin.rules(write_hints=False, selector="off", reader_sample_rate=0)
    fact, answer, advice = THEN
    return (
        admin.fact(fact),
        admin.example(REFUND_QUESTION, answer),
        admin.write(right_action=advice),
    )


def given(admin, run_id):
    run = admin.read(f"/runs/{run_id}")
    fields = {"facts": "text", "examples": "answer", "served": "right_action"}
    return [item[field] for kind, field in fields.items() for item in run[kind]]


def reword(admin, items, words):
    for item, field in zip(items, ("text", "answer", "right_action"), strict=True):
        admin.edit(item, **{field: words})


@pytest.mark.database
@pytest.mark.parametrize("is_named", [True, False])
def test_an_edit_or_the_bin_changes_no_old_conversation(service, admin, app, items, is_named):
    app.retrieve(run_id="first")
    reword(admin, items, "15 days")
    app.retrieve(run_id="second")
    reword(admin, items, "30 days")
    for item in items:
        admin.ok("DELETE", f"/experiences/{item['id']}")
    for model in () if is_named else (Retrieval, FactSet):
        ours = sa.update(model).filter_by(workspace_id=service.workspace_id(admin.workspace))
        service.sql(ours.values(versions=None))
    assert (given(admin, "first"), given(admin, "second")) == (THEN, ["15 days"] * 3)


def test_a_version_that_feedback_made_may_expire(service, admin, app, items):
    app.run("success")
    [served] = app.retrieve(run_id="r")["experiences"]
    reword(admin, items, "15 days")
    service.sql(sa.delete(Event).filter_by(item_id=served["id"], action="feedback"))
    assert served["version"] == 2 and given(admin, "r") == THEN
    assert admin.read("/runs/r")["served"][0]["version"] == 1


def test_what_is_purged_stays_gone(admin, app, items):
    app.retrieve(run_id="r")
    for item in items:
        admin.ok("DELETE", f"/experiences/{item['id']}?purge=true")
    assert (given(admin, "r"), admin.read("/runs/r")["removed"]) == ([None], 2)


def test_a_gateway_run_has_both_wordings_of_what_was_edited_meanwhile(admin, agent, model, items):
    talk = Talk(agent, model, "chat")
    talk.ask(REFUND_QUESTION, None)
    admin.edit(items[0], text="Refunds take 15 days")
    talk.give_result("Not paid yet")
    [conversation] = admin.read("/conversations")["items"]
    [run] = admin.read(f"/conversations/{conversation['id']}")["runs"]
    assert given(admin, run["id"]) == [THEN[0], "Refunds take 15 days", *THEN[1:]]


def test_a_pending_call_that_names_no_versions_is_read():
    stored = {"id": "a", "query": "", "chosen": [], "facts": ["b"], "examples": []}
    stored |= {"by_knowledge_api": False, "milliseconds": 1, "created_at": now()}
    logged = Logged.model_validate(stored | dict.fromkeys(("domain", "overall", "to_judge")))
    assert (logged.facts, logged.versions) == (["b"], {})
