from concurrent.futures import ThreadPoolExecutor

import pytest

pytestmark = pytest.mark.database


def counts(lesson):
    return lesson["confidence"], lesson["hit_count"], lesson["succeeded"], lesson["failed"]


def test_success_and_failure_step_the_confidence(app):
    lesson = app.write()
    assert app.run("success")["changes"][0]["confidence"] == 0.62
    app.run("failure")
    assert counts(app.item(lesson)) == (0.57, 2, 1, 1)


@pytest.mark.parametrize("word", ["failed", "Failure", "失败", "dislike", " FAILURE "])
def test_failure_has_many_spellings(app, word):
    app.write()
    assert app.run(word)["outcome"] == "failure"


def test_a_run_counts_once_and_a_later_verdict_replaces_the_earlier(app):
    lesson = app.write()
    first = app.retrieve(run_id="r")
    app.retrieve("Has my refund been paid yet?", run_id="r")
    with ThreadPoolExecutor(4) as pool:
        replies = list(
            pool.map(lambda _: app.send_json("/feedback", run_id="r", outcome="success"), range(4))
        )
    assert sum(len(reply["changes"]) for reply in replies) == 1
    app.send_json("/feedback", retrieval_id=first["retrieval_id"], outcome="dislike")
    assert counts(app.item(lesson)) == (0.55, 1, 0, 1)


def test_a_replaced_verdict_takes_back_an_archival(app):
    lesson = app.write(confidence=0.32)
    run_id = app.run("failure")["run_id"]
    assert (app.item(lesson)["status"], app.found()) == ("archived", [])
    app.send_json("/feedback", run_id=run_id, outcome="success")
    assert (app.item(lesson)["confidence"], app.found()) == (0.34, [lesson["id"]])


def test_an_unreviewed_lesson_stops_at_the_cap_stays_served_and_joins_the_queue(app, reviewer):
    lesson = app.write(confidence=0.77)
    for _ in range(3):
        app.run("success")
    [queued] = reviewer.read("/review")["items"]
    assert (queued["confidence"], queued["reasons"][0]["code"], app.found()) == (
        0.8,
        "reached_cap",
        [lesson["id"]],
    )
    reviewer.send_json(f"/review/{lesson['id']}", decision="approve")
    assert app.run("success")["changes"][0]["confidence"] == 0.82


def test_an_irrelevant_lesson_is_not_blamed(app):
    lesson = app.write()
    app.run("failure", irrelevant=[lesson["id"]])
    assert counts(app.item(lesson)) == (0.6, 0, 0, 0)


def test_feedback_never_revives_a_rejected_lesson(app, reviewer):
    lesson = app.write()
    app.retrieve(run_id="r")
    reviewer.send_json(f"/review/{lesson['id']}", decision="reject")
    app.send_json("/feedback", run_id="r", outcome="success")
    assert app.item(lesson)["status"] == "rejected"


def test_bad_feedback_names_its_field(app):
    lesson = app.write()
    cases = {
        "retrieval_id": {"retrieval_id": "nope", "outcome": "success"},
        "adopted": {"run_id": "r", "outcome": "success", "adopted": [lesson["id"]]},
        "outcome": {"run_id": "r", "outcome": "splendid"},
        "body": {"outcome": "success"},
    }
    assert [app.post("/feedback", json=body).json()["field"] for body in cases.values()] == list(
        cases
    )
