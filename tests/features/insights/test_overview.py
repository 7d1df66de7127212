"""The day's figures."""

from datetime import timedelta, timezone

import pytest
import sqlalchemy as sa

from app.core.record.usage import LlmCall
from app.core.workspaces.actor import background_actor
from app.features.insights.overview import overview
from app.kit.clock import now
from tests.support.service import REFUND


@pytest.fixture(autouse=True)
def no_calls_on_the_side(admin):
    admin.rules(reflect_sample_rate=0, selector="off", write_hints=False)


@pytest.mark.database
def test_the_overview_agrees_with_the_report_and_the_list(service, admin, app, llm):
    app.retrieve(run_id="other")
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
    assert (found.conversations, found.failed) == (len(listed), listed.count("failure")) == (2, 1)
    assert found.tokens_by_day[last_night.date()] == report["total"]["tokens"] > 0
    assert [bool(tokens) for tokens in found.tokens_by_day.values()] == [False, True, False]
    assert (found.headline, found.learning_stopped) == (report["headline"], None)
    assert [x.title for x in found.mistakes] == [REFUND["wrong_action"]]
