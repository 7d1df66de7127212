import numpy as np
import pytest

from app.adapters.vectors import unit
from app.kit.text import is_chinese
from app.search.scoring.calibration import PROBES, calibrate
from tests.support.loopback import Http
from tests.support.service import REFUND, REFUND_QUESTION


def texts(lesson, kind):
    return [trigger["text"] for trigger in lesson["triggers"] if trigger["kind"] == kind]


def test_only_a_stated_adoption_with_success_teaches_a_trigger(app):
    lesson = app.write()
    app.run("success", "Has my refund arrived?")
    app.run("failure", "Is the refund late?", adopted=[lesson["id"]])
    run = app.run("success", "When is my refund due? Call 13800138000", adopted=[lesson["id"]])
    assert texts(app.item(lesson), "learned") == ["When is my refund due? Call [PHONE]"]
    app.send_json("/feedback", run_id=run["run_id"], outcome="dislike")
    assert app.item(lesson)["triggers"] == []


def test_a_counter_example_silences_the_lesson_until_a_reviewer_removes_it(app, reviewer):
    lesson = app.write()
    app.run("success", irrelevant=[lesson["id"]])
    assert (app.found(), app.found("My refund still has not arrived")) == ([], [lesson["id"]])
    path = f"/experiences/{lesson['id']}/triggers/{app.item(lesson)['triggers'][0]['id']}"
    assert app.delete(path).status_code == 403
    reviewer.ok("DELETE", path)
    assert app.found() == [lesson["id"]]


def test_a_trigger_widens_what_finds_the_lesson_and_triggers_are_capped(admin):
    admin.rules(max_triggers=2)
    lesson = admin.write()
    assert admin.found("my bank statement shows nothing from your shop") == []
    for text in ("First", "Second", "The bank statement shows nothing from you"):
        latest = admin.send_json(f"/experiences/{lesson['id']}/triggers", text=text)
    assert texts(latest, "written")[0] == "Second"
    assert admin.found("my bank statement shows nothing from your shop") == [lesson["id"]]


def test_reflection_may_call_a_served_lesson_irrelevant(app, llm):
    lesson = app.write()
    app.retrieve(run_id="r")
    llm.script({"experiences": [], "served": [{"lesson": 1, "relevant": "false"}]})
    app.reflect(run_id="r")
    assert texts(app.item(lesson), "counter") == [REFUND_QUESTION]


def test_near_copies_take_one_place_and_do_not_hide_each_other(reviewer):
    for ending in ("now", "today", "soon", "again", "at last"):
        reviewer.write(problem=f"{REFUND['problem']} {ending}")
    assert len(reviewer.found()) == 1


def test_a_reranker_reorders_and_our_order_stands_when_it_fails(start, llm):
    client = start(rerank_base_url=llm.url).operator
    ours = [
        client.write(confidence=0.7)["id"],
        client.write(right_action="Look in the ledger")["id"],
    ]
    llm.rerank = lambda body: Http(
        body={
            "results": [
                {"index": i, "relevance_score": 4 if "ledger" in text else -1}
                for i, text in enumerate(body["documents"])
            ]
        }
    )
    assert client.found() == ours[::-1]
    llm.rerank = lambda body: Http(500)
    assert client.found() == ours and "reranker" in client.retrieve()["degraded"]


def test_calibration_undoes_a_model_that_finds_everything_alike():
    chance = np.random.default_rng(0)
    topics = chance.normal(size=(len(PROBES) // 2 + 2, 256)).repeat(2, axis=0)
    vectors = (6 + topics + 0.5 * chance.normal(size=topics.shape)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    calibration = calibrate(vectors[: len(PROBES)])
    assert vectors[-1] @ vectors[-3] > 0.9
    assert calibration.cosine(vectors[-1], vectors[-3], [False, False]) < 0.2
    assert calibration.cosine(vectors[-1], vectors[-2], [False, False]) == pytest.approx(
        0.7, abs=0.1
    )


def test_a_language_that_the_model_does_not_know_leaves_the_scale_alone():
    chance = np.random.default_rng(0)
    topics = chance.normal(size=(len(PROBES) // 2, 384)).repeat(2, axis=0)
    knows_both = unit(topics + 0.8 * chance.normal(size=topics.shape))
    chinese = np.array([[is_chinese(probe)] for probe in PROBES])
    knows_english = np.where(chinese, unit(chance.normal(size=topics.shape)), knows_both)
    assert calibrate(knows_english).exponent == pytest.approx(
        calibrate(knows_both).exponent, abs=0.05
    )
