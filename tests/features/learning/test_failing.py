"""When the model refuses every reflection, the owner is told, and can retry them all at once."""

from dataclasses import replace

import pytest

from app.core.workspaces.actor import background_actor
from app.features.learning import service as reflections
from tests.support.loopback import Http

pytestmark = pytest.mark.database


def refusal(why):
    return Http(400, {"error": {"message": why}})


def stopped(client):
    return client.read("/insights")["learning_stopped"]


def statuses(client):
    return [x["status"] for x in client.read("/reflections")["items"]]


def retry_all(service, client):
    with service.rt.db.read() as session:
        actor = background_actor(session, service.workspace_id(client.workspace), "ann")
    count = reflections.retry_failed(
        service.rt.db, service.rt.llms, replace(actor, role="reviewer")
    )
    service.finish_learning()
    return count


def test_the_warning_has_the_last_cause_and_one_retry_clears_it(service, admin, llm):
    other = service.new_workspace()
    for client, why in ((other, "Elsewhere"), (admin, "Bad seed"), (admin, "No such plan")):
        llm.script(refusal(why))
        client.reflect(run_id=why)
    assert "has failed" in stopped(admin) and "No such plan" in stopped(admin)
    llm.script({"experiences": []})
    assert retry_all(service, admin) == 2
    assert (statuses(admin), stopped(admin), statuses(other)) == (["done"] * 2, None, ["failed"])
    assert retry_all(service, admin) == 0


def test_after_a_success_it_takes_three_failures_and_the_next_success_ends_it(admin, llm):
    admin.reflect(run_id="good")
    llm.script(refusal("No such plan"))
    warned = []
    for run in "abc":
        admin.reflect(run_id=run)
        warned.append(bool(stopped(admin)))
    assert warned == [False, False, True]
    llm.script({"experiences": []})
    [oldest] = admin.read("/reflections", run_id="a")["items"]
    admin.finished(admin.send_json(f"/reflections/{oldest['id']}/retry"))
    assert stopped(admin) is None


def test_those_whose_text_has_expired_are_neither_warned_of_nor_retried(service, admin, llm):
    llm.script(refusal("No such plan"))
    admin.reflect(run_id="old")
    service.expire(admin, days=31)
    assert (statuses(admin), stopped(admin), retry_all(service, admin)) == (["failed"], None, 0)
