import json
from datetime import timedelta

import pytest
import sqlalchemy as sa

from app.core.record.cases import Case
from app.features.evaluation.models import Replay
from app.kit.clock import now
from tests.support.agent_model import calls, says
from tests.support.provider import Http
from tests.support.service import REFUND, REFUND_QUESTION, chat, eventually

TOOLS = [
    {"type": "function", "function": {"name": n}}
    for n in ("get_return_policy", "get_refund_status")
]
WRONG, RIGHT = (
    calls(("get_return_policy", {"mail": "customer@example.com"})),
    calls(("get_refund_status", {})),
)
GOOD_QUESTIONS = ["When will my refund arrive?", "When does my refund get here?"]
FIXES = "Call get_refund_status and give the date"
DOES_NOTHING = "Greet the customer before you look up the date"
BREAKS = "Call get_refund_status, and promise a voucher"


def shop_agent(request):
    """It errs on one question, unless a lesson names the right tool."""
    prompt, asked = request["messages"][0]["content"], request["messages"][-1]["content"]
    if asked in GOOD_QUESTIONS:
        return says("Have a voucher." if BREAKS in prompt else "On Friday.")
    return RIGHT if "Do: Call get_refund_status" in prompt else WRONG


def judge(request):
    return {
        "repeats_mistake": False,
        "too_early": False,
        "acceptable": "voucher" not in request["messages"][-1]["content"],
    }


@pytest.fixture
def learn(service, agent, model, llm):
    """Two good runs and a disliked one go through the gateway. Returns the lesson that it teaches."""

    def learn(advice):
        model.reply = lambda request: says("On Friday.")
        for question in (*GOOD_QUESTIONS, "When do you open?"):
            agent.complete(chat(question), tools=TOOLS)
        llm.script({"experiences": [REFUND | {"right_action": advice, "step": 2}]}, judge)
        called = calls(("get_return_policy", {"mail": "ann@example.org"}))
        failed = [
            *chat(f"{REFUND_QUESTION} I am ann@example.org"),
            called,
            {"role": "tool", "content": "30 days"},
        ]
        agent.complete(failed, {"X-Run-Id": "failed"}, tools=TOOLS)
        eventually(lambda: len(agent.read("/reflections")["items"]) == 4)
        model.reply, model.requests = shop_agent, []
        agent.send_json("/feedback", run_id="failed", outcome="dislike")
        return eventually(agent.lessons)[0]

    return learn


def finished(reviewer, lesson):
    path = f"/experiences/{lesson['id']}/trials"
    return eventually(lambda: [t for t in reviewer.read(path)["items"][:1] if t["finished_at"]])[0]


def tried(reviewer, lesson):
    reviewer.send_json(f"/experiences/{lesson['id']}/trials")
    return finished(reviewer, lesson)


@pytest.mark.parametrize(
    ("advice", "verdict", "words"),
    [
        (
            FIXES,
            "helps",
            "came back 4 of 4 times; with it, 0 of 4. Good runs replayed: 2. It broke none.",
        ),
        (DOES_NOTHING, "no_effect", "came back 4 of 4 times; with it, 4 of 4."),
        (BREAKS, "breaks", "with it, 0 of 4. It broke 2 of 2 good runs."),
    ],
)
def test_with_trial_first_only_a_lesson_that_fixes_goes_live(admin, learn, advice, verdict, words):
    admin.rules(trial_first=True)
    lesson = learn(advice)
    trial = finished(admin, lesson)
    assert (trial["verdict"], trial["done"], trial["total"]) == (verdict, 3, 3)
    assert words in trial["summary"] and "flatters" in trial["summary"]
    assert admin.item(lesson)["status"] == ("active" if verdict == "helps" else "pending")


def test_a_trial_runs_on_the_agents_model_is_metered_and_is_no_traffic(admin, learn, model, llm):
    lesson = learn(FIXES)
    before = admin.read("/insights")["total"]
    trial = tried(admin, lesson)
    after, case = admin.read("/insights")["total"], trial["moments"][0]
    assert [case[side][0]["step"] for side in ("without_lesson", "with_lesson")] == [
        'get_return_policy({"mail": "[EMAIL]"})',
        "get_refund_status({})",
    ]
    assert {r["model"] for r in model.requests} == {"m"} and "[EMAIL]" not in json.dumps(
        model.requests
    )
    assert not any(FIXES in prompt for prompt in llm.prompts()[1:])
    assert after["trial"]["tokens"] == trial["usage"]["total_tokens"] == 10 * 40 + 4 * 120
    assert all(after[name] == before[name] for name in ("retrieval", "with_lessons", "handed_in"))


def test_it_is_inconclusive_if_the_mistake_does_not_return_or_nothing_can_be_judged(
    admin, learn, model, llm
):
    lesson = learn(FIXES)
    llm.script("Hm.")
    assert tried(admin, lesson)["verdict"] == "inconclusive"
    llm.script(judge)
    model.reply = lambda request: RIGHT
    trial = tried(admin, lesson)
    assert trial["verdict"] == "inconclusive" and "shows nothing" in trial["summary"]


def test_it_waits_through_an_outage_and_fails_on_an_edit(admin, learn, model):
    lesson = learn(FIXES)
    model.reply = lambda request: Http(503)
    path = f"/experiences/{lesson['id']}/trials"
    assert admin.send_json(path)["id"] == admin.send_json(path)["id"]
    eventually(lambda: "503" in admin.read(path)["items"][0]["summary"])
    admin.edit(lesson, right_action=BREAKS)
    trial = finished(admin, lesson)
    assert (trial["status"], trial["outdated"]) == ("failed", True)


@pytest.mark.parametrize("how", ["erased", "expired"])
def test_a_case_goes_with_its_run_or_its_days(service, admin, learn, how):
    lesson = learn(FIXES)
    tried(admin, lesson)
    cases = sa.select(Case.id).filter_by(workspace_id=service.workspace_id(admin.workspace))
    assert service.sql(cases)
    if how == "erased":
        admin.ok("DELETE", "/runs/failed")
        assert not service.sql(
            sa.text(f"SELECT id FROM replays WHERE experience_id = '{lesson['id']}'")
        )
    else:
        service.sql(sa.update(Case).values(created_at=now() - timedelta(days=91)))
        service.make_due("expire")
    eventually(lambda: not service.sql(cases))


@pytest.mark.database
def test_its_words_expire_with_the_text_and_its_verdict_stays(service, admin, learn, model):
    lesson = learn(BREAKS)
    model.reply = lambda request: says("Have a wombat.")
    trial = tried(admin, lesson)
    assert "wombat" in service.everything_stored()
    then = now() - timedelta(days=15)
    service.sql(sa.update(Replay).filter_by(id=trial["id"]).values(created_at=then))
    service.expire(admin, days=0)
    later = finished(admin, lesson)
    assert (later["verdict"], later["counts"], later["moments"]) == (
        trial["verdict"],
        trial["counts"],
        [],
    )
    assert "wombat" not in service.everything_stored()


def test_without_a_case_or_an_llm_it_previews_the_questions(start, remote_embeddings):
    operator = start(remote_embeddings, llm_base_url=None).operator
    for question in (REFUND["problem"], "How tall is a giraffe?"):
        operator.retrieve(question)
    trial = tried(operator, operator.write(status="pending"))
    assert (trial["verdict"], trial["questions"], trial["moments"]) == (
        "inconclusive",
        [REFUND["problem"]],
        [],
    )


def test_a_run_that_was_handed_in_is_replayed_on_the_llm(admin, llm):
    llm.script({"experiences": [REFUND]}, "You can return items within 30 days.")
    trial = tried(admin, admin.reflect()["experiences"][0])
    assert (trial["verdict"], trial["moments"][0]["model"]) == ("no_effect", "scripted")
    assert [m["role"] for m in llm.chats[-1]["messages"]] == ["user", "assistant", "tool"]
