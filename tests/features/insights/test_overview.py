"""The day's figures, and the questions that still lack an answer."""

from datetime import timedelta, timezone

import pytest
import sqlalchemy as sa

from app.core.record.usage import LlmCall
from app.core.workspaces.actor import background_actor
from app.features.insights.overview import overview
from app.kit.clock import now
from tests.support.service import REFUND

BICYCLE, DOG = "Where can I park my bicycle?", "Is my dog allowed in the room?"
PARKING = {"problem": "The user asks where to park a bicycle", "right_action": "Name the yard"}


@pytest.fixture(autouse=True)
def no_calls_on_the_side(admin):
    admin.rules(reflect_sample_rate=0, selector="off", write_hints=False)


@pytest.fixture
def asked_often(app):
    for number, question in enumerate([BICYCLE, "where can i park a bicycle", BICYCLE, DOG, DOG]):
        app.retrieve(question, run_id=str(number), domain="hotel")


def unanswered(client):
    found = client.read("/insights")["questions_without_a_lesson"]
    return {x["question"]: x["count"] for x in found}


@pytest.mark.parametrize(
    "fields",
    [
        PARKING,
        PARKING | {"pinned": True},
        PARKING | {"only_for": "shop", "domain": "hotel"},
        {"kind": "example", "question": "Where do I leave my bike?", "answer": "In the yard."},
        {"kind": "fact", "text": "Bicycles can be parked in the yard"},
    ],
)
def test_a_question_is_off_the_list_while_something_answers_it(admin, asked_often, fields):
    assert unanswered(admin) == {BICYCLE: 3, DOG: 2}
    item = admin.send_json("/experiences", **fields)
    assert unanswered(admin) == {DOG: 2}
    admin.edit(item, status="archived")
    assert unanswered(admin) == {BICYCLE: 3, DOG: 2}


def test_what_would_not_reach_the_one_who_asked_is_no_answer(admin, asked_often):
    for fields in ({"status": "pending"}, {"only_for": "desk"}, {"domain": "office"}):
        admin.send_json("/experiences", **PARKING, **fields)
    admin.fact("Breakfast is served from 7 to 10")
    assert unanswered(admin) == {BICYCLE: 3, DOG: 2}


@pytest.mark.database
def test_the_overview_agrees_with_the_report_and_the_list(service, admin, app, llm, asked_often):
    llm.script({"experiences": [REFUND]})
    app.reflect(run_id="failed", conversation_id="c")
    app.reflect(run_id="next", conversation_id="c", input="Thanks", outcome="success")
    service.finish_learning()
    workspace_id, zone = service.workspace_id(admin.workspace), timezone(timedelta(hours=8))
    midnight = now().astimezone(zone).replace(hour=0, minute=0, second=0, microsecond=0)
    last_night = midnight - timedelta(minutes=1)
    service.sql(
        sa.update(LlmCall).filter_by(workspace_id=workspace_id).values(created_at=last_night)
    )
    rt = service.rt
    with rt.db.read() as session:
        actor = background_actor(session, workspace_id, "ann")

    found, report = overview(rt.db, rt.searcher, rt.llms, actor, 3, zone), admin.read("/insights")
    listed = [
        x["outcome"] for x in admin.read("/conversations", since=found.since.isoformat())["items"]
    ]
    assert (found.conversations, found.failed) == (len(listed), listed.count("failure")) == (6, 1)
    assert found.tokens_by_day[last_night.date()] == report["total"]["tokens"] > 0
    assert [bool(tokens) for tokens in found.tokens_by_day.values()] == [False, True, False]
    assert (found.headline, found.learning_stopped) == (report["headline"], None)
    assert [x.title for x in found.mistakes] == [REFUND["wrong_action"]]
