"""The text goes first and the rows later. What was learned stays."""

from datetime import timedelta

import pytest
import sqlalchemy as sa

from app.features.evaluation.models import Replay
from app.kit.clock import now
from tests.features.evaluation.test_replays import replayed
from tests.support.agent_model import says
from tests.support.service import REFUND, REFUND_QUESTION, chat, eventually

pytestmark = pytest.mark.database


def test_old_text_goes_and_does_not_return_as_history(service, admin, agent):
    ids = {"X-Conversation-Id": "c"}
    said = chat("I lost my dugong", "Within 30 days.", "Do you sell hats?")
    system = {"role": "system", "content": "You look after manatees."}
    first = agent.complete([system, *said[:1]], ids, stream=True).headers["x-run-id"]
    agent.send_json("/feedback", run_id=first, outcome="like")
    service.expire(admin, days=15)
    old = admin.read(f"/runs/{first}")
    assert (old["messages"], old["question"], old["outcome"]) == ([], None, "success")
    agent.complete(said, ids, stream=True)
    stored = service.everything_stored()
    assert "dugong" not in stored and "manatees" not in stored
    found = [len(admin.read("/conversations", q=q)["items"]) for q in ("dugong", "hats")]
    assert found == [0, 1]


def test_a_run_that_waits_for_its_reflection_keeps_its_text_and_its_history(service, admin, llm):
    done = admin.reflect(run_id="done")
    admin.send_json("/reflect", input="I have a capybara", output="Nice.", conversation_id="c")
    admin.rules(daily_token_budget=0)
    waiting = admin.reflect(run_id="waiting", conversation_id="c")
    service.expire(admin, days=15)
    assert admin.post(f"/reflections/{done['id']}/retry").status_code == 409
    assert admin.read(f"/reflections/{done['id']}")["diagnosis"] is None
    admin.rules(daily_token_budget=10**6)
    assert admin.finished(waiting)["status"] == "done" and "capybara" in llm.prompts()[-1]


def test_expired_runs_leave_their_lessons_and_their_counts(service, admin, llm):
    admin.rules(holdout_rate=0.5)
    llm.script({"experiences": [REFUND]})
    [lesson] = admin.reflect(run_id="teacher")["experiences"]
    for number in range(12):
        admin.retrieve(run_id=str(number))
        if number % 4:
            admin.send_json("/feedback", run_id=str(number), outcome=number % 3 > 0)

    def measured():
        return admin.read(f"/experiences/{lesson['id']}/effect"), admin.read("/insights")[
            "measured"
        ]

    before = measured()
    service.expire(admin, days=91)
    assert admin.read("/conversations")["items"] == admin.read("/reflections")["items"] == []
    assert measured() == before and before[0]["shown"] + before[0]["withheld"] == 9
    assert admin.ok("DELETE", "/runs/teacher")["experiences"] == 1


def test_an_operator_can_keep_only_the_text_that_is_reflected_on(service, admin, agent, llm):
    admin.rules(keep_text="reflected")
    lesson = agent.write()
    agent.retrieve(f"{REFUND_QUESTION} For the gecko", run_id="r", conversation_id="c")
    agent.send_json("/reflect", input="The gecko", output="Soon.", run_id="r", conversation_id="c")
    said = chat("I lost my iguana", "Within 30 days.", "That's wrong")
    agent.complete(said[:1], stream=True)
    agent.send_json("/feedback", run_id="r", outcome="like")
    stored = service.everything_stored()
    assert "gecko" not in stored and "iguana" not in stored
    assert agent.item(lesson)["hit_count"] == 1
    # The complaint's own call has the turn that it is about.
    agent.complete(said, stream=True)
    assert "I lost my iguana" in eventually(llm.prompts)[0]
    assert len(admin.read("/conversations", q="iguana")["items"]) == 1


@pytest.mark.parametrize(
    ("rules", "last_day"),
    [
        ({"trace_retention_days": 365}, 365),
        ({"trace_retention_days": 30, "log_retention_days": 7}, 30),
        ({"log_retention_days": 7}, 7),
    ],
)
def test_a_conversation_is_kept_for_as_long_as_was_set(service, admin, rules, last_day):
    admin.rules(**rules)
    admin.send_json("/reflect", input="Do you sell hats?", output="We do.", run_id="r")
    service.expire(admin, days=last_day - 1)
    assert admin.read("/runs/r")["answer"] == "We do."
    service.expire(admin, days=last_day + 1)
    assert admin.read("/conversations")["items"] == []


def test_the_replies_in_a_replay_go_with_the_other_text(service, admin, agent, model):
    admin.send_json("/cases", messages=chat("Do you sell hats?"), expected="We do.")
    model.reply = lambda request: says("Only for a quokka.")
    replay = replayed(admin, model="any")

    def after(days):
        then = now() - timedelta(days=days)
        service.sql(sa.update(Replay).filter_by(id=replay["id"]).values(created_at=then))
        service.expire(admin, days=0)
        return admin.read(f"/replays/{replay['id']}")["cases"][0]

    young = after(13)
    assert "quokka" in young["step"]
    assert after(15) == young | {"step": None, "why": None}
    assert "quokka" not in service.everything_stored()
