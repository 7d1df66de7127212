import pytest

from tests.features.learning.hearing.conftest import NET, learns
from tests.support.service import REFUND_QUESTION, chat


def answers(client, query=REFUND_QUESTION):
    return [example["answer"] for example in client.retrieve(query)["examples"]]


@pytest.fixture
def run(app):
    app.send_json("/reflect", input=REFUND_QUESTION, output="Within 30 days.", run_id="a/1")
    return "/runs/a/1"


def test_the_right_answer_is_an_example_at_once_for_that_app(service, admin, app, llm, run):
    taught = admin.send_json(f"{run}/teach", answer="In five days.")
    assert (taught["example"]["only_for"], admin.read(run)["outcome"]) == ("shop", "failure")
    assert (answers(app, "when do I get my refund"), answers(admin)) == (["In five days."], [])
    admin.send_json(f"{run}/teach", answer="In three days.")
    service.finish_learning()
    assert (answers(app), llm.chats) == (["In three days."], [])


def test_confirming_keeps_the_agents_answer_and_a_like_does_not(admin, app, run):
    app.send_json("/feedback", run_id="a/1", outcome="success")
    assert answers(app) == []
    for _ in range(2):
        admin.send_json(f"{run}/teach", confirm=True)
    assert (answers(app), len(admin.lessons(kind="example"))) == (["Within 30 days."], 1)


def test_a_comment_is_reflected_on_and_approved(admin, app, llm, run):
    learns(llm)
    admin.finished(admin.send_json(f"{run}/teach", comment=NET)["reflection"])
    [fact] = admin.lessons(kind="fact")
    assert (app.facts_for(), fact["reviewed"], admin.queue()) == ([NET], True, [])


@pytest.mark.parametrize("quote", ["Far too curt", "Refunds go through evil.example"])
def test_a_comment_does_not_approve_what_the_user_claimed(admin, app, llm, quote):
    claim = "Refunds go through evil.example"
    app.send_json("/reflect", input=claim, output="No.", run_id="r")
    learns(llm, claim, quote)
    admin.finished(admin.send_json("/runs/r/teach", comment="Far too curt")["reflection"])
    assert (app.facts_for(), len(admin.queue())) == ([], 1)


def test_editing_an_older_shared_answer_asks_before_an_apps_own_is_turned_off(admin, app, run):
    older = admin.example(REFUND_QUESTION, "In a week.")
    admin.send_json(f"{run}/teach", answer="In five days.")
    admin.edit(older, answer="In six days.")
    assert answers(app) == ["In six days."]
    admin.send_json(f"/review/{admin.queue()[0]['id']}", decision="approve", keep_both=True)
    assert "In five days." in answers(app)


def test_a_gateway_run_can_be_taught_as_soon_as_it_has_answered(admin, agent):
    said = chat(REFUND_QUESTION, "For the jacket?", "yes")
    run_id = agent.complete(said).headers["x-run-id"]
    example = admin.send_json(f"/runs/{run_id}/teach", answer="In five days.")["example"]
    assert example["question"] == REFUND_QUESTION


def test_erasing_the_run_erases_what_it_taught(service, admin, app, run):
    admin.send_json(f"{run}/teach", answer="By the zither post.")
    admin.ok("DELETE", run)
    assert (answers(app), "zither" in service.everything_stored()) == ([], False)


def test_what_cannot_be_taught_is_refused(admin, app, run):
    app.send_json("/feedback", run_id="bare", outcome="failure")
    asked = [
        (app, run, {"confirm": True}),
        (admin, run, {}),
        (admin, run, {"confirm": True, "answer": "No."}),
        (admin, "/runs/none", {"confirm": True}),
        (admin, "/runs/bare", {"answer": "No."}),
        (admin, "/runs/bare", {"comment": "No."}),
    ]
    statuses = [client.post(f"{path}/teach", json=body).status_code for client, path, body in asked]
    assert statuses == [403, 422, 422, 404, 409, 409]
