import pytest

from app.core.traces.trace import Trace
from app.core.workspaces.rules import Rules
from app.features.learning import worth
from app.kit.text import draw
from tests.support.service import REFUND, eventually, in_thread


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({}, "skipped"),
        ({"user_feedback": "Thanks, perfect"}, "skipped"),
        ({"steps": ["step"] * 8}, "skipped"),
        ({"steps": ["step"] * 9}, "done"),
        ({"user_feedback": "不对，我问的是退款"}, "done"),
        ({"user_feedback": "Thanks, but that is not what I asked"}, "done"),
        ({"outcome": "失败"}, "done"),
        (
            {"outcome": "unknown", "steps": [{"tool": "t", "output": "Error: no such order"}]},
            "done",
        ),
        ({"force": True}, "done"),
    ],
)
def test_only_some_runs_are_worth_it(admin, llm, fields, status):
    admin.rules(reflect_sample_rate=0)
    reflection = admin.reflect(**{"outcome": "success"} | fields)
    assert (reflection["status"], len(llm.chats)) == (status, int(status == "done"))
    assert reflection["reason"]


def test_the_sample_is_a_tenth_and_retries_agree(monkeypatch):
    monkeypatch.setattr("app.features.learning.worth.draw", draw)

    def sampled():
        return [
            worth.decide(Trace(), None, Rules(), sample_key=str(n), force=False)[0]
            for n in range(3000)
        ]

    assert 250 < sum(sampled()) < 350 and sampled() == sampled()


def test_a_skipped_run_can_be_forced_later(admin):
    admin.rules(reflect_sample_rate=0)
    skipped = admin.reflect(outcome="success")
    forced = admin.reflect(outcome="success", force=True)
    assert (forced["id"], forced["status"]) == (skipped["id"], "done")


def test_over_the_daily_budget_jobs_wait(admin, llm):
    admin.rules(daily_token_budget=100)
    admin.reflect(run_id="first")
    waiting = admin.reflect(run_id="second")
    assert (waiting["status"], len(llm.chats)) == ("queued", 1) and "budget" in waiting["reason"]
    eventually(lambda: admin.rules(daily_token_budget=1000) and len(llm.chats) == 2)
    assert admin.finished(waiting)["status"] == "done"


def test_without_an_llm_it_names_the_settings_and_loses_no_trace(own, llm):
    llm.script({"experiences": [REFUND]})
    with in_thread(own | {"llm_base_url": None}) as service:
        reflection = service.operator.reflect()
        assert reflection["status"] == "queued" and "HINDSIGHT_LLM_BASE_URL" in reflection["reason"]
    with in_thread(own) as service:
        assert len(service.operator.finished(reflection)["experiences"]) == 1
