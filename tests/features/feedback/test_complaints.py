"""Most runs are never rated, so the user's next message is what there is to go by."""

import random
from datetime import timedelta

import pytest
import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st

from app.core.knowledge import confidence
from app.core.knowledge.models import Item, RetrievedCount
from app.core.record.verdicts import Verdict
from app.core.workspaces.rules import Rules
from app.features.feedback import service as steps
from app.features.feedback.reader import is_complaint
from app.kit.clock import now
from tests.support.service import REFUND, REFUND_QUESTION, chat, eventually, in_process

COMPLAINTS = """不对！你搞错了|that's wrong|No, that is not what I asked.|You're wrong|Wrong!|错了，会员是三十天
你理解错了，我问的是退款|答非所问|你說錯了|不对不对|Your answer is incorrect|Thanks, but that is not correct
回答得不对|不对 我问的是退款|不，不对"""
OTHERS = """对不对？|不错，谢谢|没错|我搞错了，是周三|收货地址不对，怎么改|好的，我没问题了|No, thanks|Not right now.
You sent me the wrong size|What's wrong with my card?|I gave you the wrong id|Is that wrong?|密码输错了
That's right|不用了|If that is wrong, can I change it later?|My invoice is incorrect|Nothing wrong with that
错误：连接超时，怎么办？|登录时提示 错误 403|接口返回 {"success": false}|订单号是12345，不对，是12346
不好意思，搞错了，是另一个订单
我买的体重秤，不准，想退货|I bought a blender, it is useless, I want a refund|I got the shirt today. It is wrong size"""


def phrases(text):
    return text.replace("\n", "|").split("|")


def test_a_complaint_is_about_the_answer():
    assert [text for text in phrases(COMPLAINTS) if not is_complaint(text)] == []
    assert [text for text in phrases(OTHERS) if is_complaint(text)] == []


@given(st.sampled_from(phrases(COMPLAINTS)), st.text(max_size=30))
def test_it_stays_one_in_capitals_and_whatever_follows(text, rest):
    assert is_complaint(f"{text.upper()}. {rest}")


def say(client, conversation, run_id, question, answer="Within 30 days."):
    """One turn, as our chatflow reports it."""
    ids = {"run_id": run_id, "conversation_id": conversation}
    client.retrieve(question, **ids)
    return client.send_json("/reflect", input=question, output=answer, **ids)


@pytest.fixture
def app(admin, app):
    admin.rules(reflect_sample_rate=0, selector="off")
    return app


@pytest.mark.parametrize("complaint", ["不对！你搞错了", "that's wrong"])
def test_the_turn_before_a_complaint_fails_and_is_seen_with_its_conversation(
    admin, app, llm, complaint
):
    llm.script({"experiences": [REFUND | {"right_action": "Give the date of the payment"}]})
    say(app, "c", "1", REFUND_QUESTION, "For the jacket?")
    say(app, "c", "2", "是的")
    assert say(app, "c", "3", complaint, "Sorry.")["status"] == "skipped"
    [lesson] = eventually(app.lessons)
    assert (lesson["run_id"], lesson["source_query"]) == ("2", REFUND_QUESTION)
    assert (
        f"[3] user: 是的\n[4] assistant: Within 30 days.\n[5] feedback: {complaint}\n"
        in llm.prompts()[0]
    )
    assert (len(llm.chats), admin.read("/insights")["total"]["without_lessons"]["failed"]) == (1, 1)


def test_a_long_hesitation_does_not_stall_the_service(own):
    # Time that doubled with each 嗯 would never end, and only a process can be stopped then.
    hesitation = "嗯" * 60 + "我想想"
    with in_process(own) as service:
        try:
            say(service.operator, "c", "1", REFUND_QUESTION)
            say(service.operator, "c", "2", hesitation)
            assert hesitation in str(service.operator.read("/runs/2"))
        finally:
            service.process.kill()


@pytest.mark.parametrize("run_id", ["1", "3"])
def test_erasing_a_turn_erases_what_was_drawn_from_its_words(service, admin, app, llm, run_id):
    llm.script({"experiences": [REFUND | {"right_action": "Give the date of the payment"}]})
    said = {"1": "When is the refund for my kazoo paid?", "2": "是的", "3": "Wrong, you nincompoop"}
    said[run_id] += f" (case {run_id})"
    for id, question in said.items():
        say(app, "c", id, question)
    eventually(app.lessons)
    admin.ok("DELETE", f"/runs/{run_id}")
    assert said[run_id] not in service.everything_stored()


@pytest.mark.parametrize("ids", [{}, {"conversation_id": "c"}])
def test_a_growing_conversation_has_its_complaint_reflected_on_once(service, app, llm, ids):
    said = [REFUND_QUESTION, "30 days.", "That's wrong", "Sorry.", "When do you open?", "At nine."]
    for end in (2, 4, 6):
        app.send_json("/reflect", messages=chat(*said[:end]), run_id=str(end), **ids)
    eventually(lambda: llm.chats)
    for kind in ("reconsider", "reflect"):
        service.finish_jobs(kind)
    assert ["went wrong" in prompt and "That's wrong" in prompt for prompt in llm.prompts()] == [
        True
    ]


def test_a_complaint_does_not_count_against_a_lesson_that_had_nothing_to_do_with_it(app, llm):
    lesson = app.write()
    llm.script({"experiences": [], "served": [{"lesson": 1, "relevant": False}]})
    say(app, "c", "1", REFUND_QUESTION)
    app.retrieve("That's wrong", conversation_id="c")
    eventually(lambda: app.item(lesson)["triggers"])
    assert (app.item(lesson)["confidence"], app.item(lesson)["failed"]) == (0.6, 0)


@pytest.mark.parametrize(("misled", "left"), [(False, 0.6), (True, 0.55)])
def test_a_rare_complaint_counts_against_a_lesson_only_if_it_misled(
    service, app, llm, misled, left
):
    lesson = app.write()
    llm.script({"experiences": [], "served": [{"lesson": 1, "relevant": True, "misled": misled}]})
    for name in "abcde":
        say(app, name, name, REFUND_QUESTION)
    say(app, "e", "e-2", "不对")
    eventually(lambda: app.read("/reflections", status="done")["items"])
    assert (app.item(lesson)["confidence"], app.item(lesson)["failed"]) == (left, 1)


def test_an_unrated_run_undoes_its_lessons_decay(service, admin, app):
    lesson = app.write(domain="shop")
    month_ago = sa.update(Item).values(anchored_at=now() - timedelta(days=30))
    service.sql(month_ago.filter_by(id=lesson["id"]))
    admin.send_json("/decay")
    assert app.item(lesson)["confidence"] < 0.5
    say(app, "c", "r", REFUND_QUESTION)
    assert app.item(lesson)["confidence"] == 0.6


def after_a_year(complaining, blamed):
    """A lesson that is served once a week and never rated."""
    chance, rules, at = random.Random(1), Rules(), now()
    lesson = Item(id="x", status="active", domain="shop", hit_count=0, succeeded=0, failed=0)
    lesson.review_reasons = []
    confidence.anchor(lesson, 0.6, at)
    for week in range(1, 53):
        at += timedelta(days=7)
        lesson.__dict__["_retrieved"] = RetrievedCount(count=week)
        confidence.renew(lesson, at)
        if chance.random() < complaining:
            bearing = {"x": "misled" if chance.random() < blamed else "related"}
            steps.step(
                lesson, Verdict(outcome="failure", inferred=True, bearing=bearing), {}, rules, at
            )
    return lesson


def test_in_a_year_without_a_rating_a_good_lesson_lives_and_a_misleading_one_goes_to_review():
    good, bad = after_a_year(complaining=0.2, blamed=0.1), after_a_year(complaining=0.4, blamed=1)
    assert (good.status, good.succeeded, good.review_reasons) == ("active", 0, [])
    assert (bad.status, bad.review_reasons[0]["code"]) == ("active", "complained_of")
    assert good.failed >= 8 and good.confidence >= 0.45
