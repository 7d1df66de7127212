"""Erasure takes exactly what a person's runs taught, also once those have expired."""

import json
from datetime import timedelta

import pytest
import sqlalchemy as sa

from app.core.record.sources import Source
from app.kit.clock import now
from tests.features.learning.hearing.conftest import NET, learns
from tests.support.service import REFUND, REFUND_QUESTION, chat

pytestmark = pytest.mark.database


@pytest.fixture
def admin(admin):
    admin.rules(reflect_sample_rate=0, selector="off", write_hints=False)
    return admin


def report(client, user, question="Do you sell hats?", run_id="ticket-1"):
    ids = {"run_id": run_id, "conversation_id": f"with-{user}", "user": user}
    client.send_json("/reflect", input=question, output="No idea.", **ids)


def teach(admin, user, question):
    report(admin, user, question)
    admin.send_json("/runs/ticket-1/teach", answer="Yes, by post.")


def left(admin):
    """The questions of the examples, and of the tests."""
    examples = [x["question"] for x in admin.lessons(kind="example")]
    return examples, [x["request"] for x in admin.read("/cases")["items"]]


def sources_of(service, admin):
    ours = sa.select(Source.name).filter_by(workspace_id=service.workspace_id(admin.workspace))
    return service.sql(ours)


@pytest.mark.parametrize("path", ["/users/bob", "/conversations/with-bob"])
@pytest.mark.parametrize("bobs_has_expired", [False, True])
def test_erasing_bob_leaves_what_alices_run_of_the_same_id_taught(
    service, admin, path, bobs_has_expired
):
    teach(admin, "alice", hers := "Do you ship to Norway?")
    service.expire(admin, days=91)
    teach(admin, "bob", "Do you ship to Chile?")
    assert len(admin.read("/runs/ticket-1")["learned"]) == 1
    if bobs_has_expired:
        service.expire(admin, days=91)
    assert admin.ok("DELETE", path)["experiences"] == 1
    assert left(admin) == ([hers], [hers])
    [example], [case] = admin.lessons(kind="example"), admin.read("/cases")["items"]
    assert example["run_id"] == case["run_id"] == "ticket-1"


@pytest.mark.parametrize("path", ["/users/alice", "/conversations/with-alice", "/runs/ticket-1"])
def test_what_an_expired_run_taught_is_erased_by_any_of_its_names(service, admin, app, path):
    teach(admin, "alice", "Do you ship theorbos?")
    service.expire(admin, days=91)
    service.expire(admin, days=91)
    report(app, "bob", run_id="ticket-2")
    assert admin.ok("DELETE", path)["experiences"] == 1
    assert "theorbos" not in service.everything_stored()
    assert (sources_of(service, admin), len(admin.read("/conversations")["items"])) == ([], 1)


def test_another_workspaces_user_of_that_name_is_somebody_else(service, admin):
    teach(admin, "alice", hers := "Do you ship to Norway?")
    run = admin.read("/runs/ticket-1")["id"]
    service.expire(admin, days=91)
    other = service.new_workspace()
    erased = [other.ok("DELETE", x)["experiences"] for x in ("/users/alice", f"/runs/{run}")]
    assert (erased, left(admin)) == ([0, 0], ([hers], [hers]))
    assert admin.ok("DELETE", f"/runs/{run}")["experiences"] == 1


def test_an_expired_question_goes_from_a_claim_and_its_history(service, admin, app, llm):
    learns(llm)
    for user, question in (("ann", "What did the crumhorns bring in?"), ("bob", "And in May?")):
        said = chat(question, "120.", NET, "Noted.")
        app.send_json("/reflect", messages=said, user=user, run_id=f"{user}-1")
        service.finish_learning()
    service.expire(admin, days=91)
    assert admin.queue()[0]["said_by"] == 2 and "crumhorns" in service.everything_stored()
    admin.ok("DELETE", "/users/ann")
    assert [(x["text"], x["said_by"], x["run_id"]) for x in admin.queue()] == [(NET, 1, "bob-1")]
    assert "crumhorns" not in service.everything_stored()
    assert admin.ok("DELETE", "/users/bob")["experiences"] == 1


@pytest.mark.parametrize("is_removed", [False, True])
def test_a_hint_goes_with_its_user_after_its_feedback_has_expired(service, admin, app, is_removed):
    lesson = admin.write()
    app.retrieve(f"{REFUND_QUESTION} For the shawm", run_id="r", user="ann")
    app.send_json("/feedback", run_id="r", outcome="like", adopted=[lesson["id"]])
    [hint] = admin.item(lesson)["triggers"]
    if is_removed:
        admin.ok("DELETE", f"/experiences/{lesson['id']}/triggers/{hint['id']}")
    service.sql(
        sa.text(
            f"DELETE FROM events WHERE action = 'feedback' AND experience_id = '{lesson['id']}'"
        )
    )
    service.expire(admin, days=91)
    service.expire(admin, days=91)
    assert "shawm" in service.everything_stored()
    admin.ok("DELETE", "/users/ann")
    assert "shawm" not in service.everything_stored()
    assert admin.item(lesson)["status"] == "active"


def test_a_source_is_kept_only_while_something_comes_from_it(service, admin, app):
    report(app, "bob", run_id="idle")
    service.expire(admin, days=91)
    assert sources_of(service, admin) == []
    teach(admin, "alice", "Do you ship to Norway?")
    service.expire(admin, days=91)
    assert ("ticket-1",) in sources_of(service, admin)
    admin.ok("DELETE", f"/experiences/{admin.lessons(kind='example')[0]['id']}?purge=true")
    service.expire(admin, days=91)
    assert sources_of(service, admin) == []


@pytest.mark.parametrize("is_reported_first", [True, False])
def test_a_lesson_that_an_agent_writes_belongs_to_its_run(service, admin, app, is_reported_first):
    steps = [lambda: report(app, "ann"), lambda: app.write(run_id="ticket-1")]
    for step in steps if is_reported_first else steps[::-1]:
        step()
    assert [x["run_id"] for x in admin.read("/runs/ticket-1")["learned"]] == ["ticket-1"]
    service.expire(admin, days=91)
    assert admin.ok("DELETE", "/users/ann")["experiences"] == 1


def test_a_run_that_never_came_is_not_a_much_later_one_of_its_name(service, admin, app):
    lesson = app.write(run_id="ticket-1")
    awaited = sa.update(Source).filter_by(workspace_id=service.workspace_id(admin.workspace))
    service.sql(awaited.values(awaited_until=now() - timedelta(minutes=1)))
    report(app, "bob")
    assert admin.ok("DELETE", "/users/bob")["experiences"] == 0
    assert admin.item(lesson)["run_id"] == "ticket-1"
    assert admin.ok("DELETE", "/runs/ticket-1")["experiences"] == 1


def test_an_export_has_the_callers_ids_and_an_import_does_not_give_them_to_a_later_run(
    service, admin, llm
):
    llm.script({"experiences": [REFUND]})
    [lesson] = admin.reflect(run_id="ticket-1", user="alice")["experiences"]
    admin.retrieve(f"{REFUND_QUESTION} For the hat", run_id="ticket-2")
    admin.send_json("/feedback", run_id="ticket-2", outcome="like", adopted=[lesson["id"]])
    service.expire(admin, days=91)
    other = service.new_workspace()
    report(other, "bob")
    other.ok("POST", "/import", content=admin.get("/export").content)
    for client in (admin, other):
        record = json.loads(client.get("/export").text.splitlines()[1])
        assert (record["run_id"], record["triggers"][-1]["run_id"]) == ("ticket-1", "ticket-2")
        assert [x["run_id"] for x in record["history"]] == ["ticket-1", "ticket-2"]
    assert other.ok("DELETE", "/users/bob")["experiences"] == 0
    assert other.ok("DELETE", "/runs/ticket-1")["experiences"] == 1
