"""A lesson goes live only if its run proves it."""

import json

import pytest

from tests.support.provider import Http, verdicts
from tests.support.service import FAILED_RUN, REFUND, chat

MEMBERS = {"problem": "会员询问退货期限", "right_action": "告诉会员退货期限是30天"}


def learn(client, llm, lesson=REFUND, reply=None, **run):
    llm.script({"experiences": [lesson]} | (reply or {}))
    return client.reflect(**run)


def reasons(reflection):
    [lesson] = reflection["experiences"]
    assert (lesson["status"] == "pending") == bool(lesson["reasons"])
    return [reason["code"] for reason in lesson["reasons"]]


def test_a_lesson_costs_two_calls_and_nothing_to_learn_costs_one(app, llm):
    assert app.reflect(run_id="nothing")["usage"]["calls"] == 1
    reflection = learn(app, llm)
    assert (reflection["usage"]["calls"], reasons(reflection)) == (2, [])


@pytest.mark.parametrize(
    ("quote", "held"),
    [
        ("You can return items within 30 days.", False),
        ("“you can RETURN items … 30 days”", False),
        ("Refunds take five days", True),
        ("30 days … you can return", True),
        ("can", True),
        (None, True),
    ],
)
def test_the_quotation_must_stand_in_the_run(app, llm, quote, held):
    assert reasons(learn(app, llm, REFUND | {"quote": quote})) == ["unsupported"] * held


def test_a_served_lesson_is_no_evidence(app, llm):
    app.write(right_action="Promise the money by Friday")
    system = {"role": "system", "content": app.retrieve()["prompt"]}
    lesson = REFUND | {"quote": "Promise the money by Friday", "problem": "A voucher is late"}
    assert reasons(learn(app, llm, lesson, messages=[system])) == ["unsupported"]


def test_the_diagnosis_is_for_reviewers_and_the_runs_own_key(admin, app, reviewer, llm):
    reply = {"cause": "It read the wrong page", "step": "2", "fault": "Agent"}
    reflection = learn(app, llm, REFUND | {"quote": "See also get_refund_status"}, reply)
    assert reflection["diagnosis"] == {
        "cause": "It read the wrong page",
        "step": 2,
        "fault": "agent",
        "quotations": {app.lessons()[0]["id"]: {"step": 2, "text": "See also get_refund_status"}},
    }
    path = f"/reflections/{reflection['id']}"
    assert reviewer.read(path)["diagnosis"] and not admin.colleague("app").read(path)["diagnosis"]


@pytest.mark.parametrize(
    ("verdict", "reason"),
    [
        ({"basis": "none", "why": "No such policy."}, "does not bear it out. No such policy."),
        ({"general": False}, "vague, or fit for one question"),
    ],
)
def test_the_second_look_drops_what_is_invented_or_fits_one_question(app, llm, verdict, reason):
    llm.second_look = verdicts(**verdict)
    assert reason in learn(app, llm)["reason"] and app.lessons() == []


def test_an_invented_figure_waits_whatever_the_second_look_says(app, llm):
    lesson = REFUND | {"right_action": "Say that every refund is paid within 5 business days"}
    assert reasons(learn(app, llm, lesson)) == ["unsupported"]


@pytest.mark.parametrize("fault", ["user", "outage"])
def test_nothing_is_learned_from_the_fault_of_another(app, llm, fault):
    assert "blames" in learn(app, llm, reply={"fault": fault})["reason"]
    assert (app.lessons(), llm.second_looks) == ([], [])


@pytest.mark.parametrize(
    "reply", ["Looks fine.", {"verdicts": []}, {"verdicts": [{"lesson": 1}]}, Http(400)]
)
def test_without_a_readable_verdict_a_lesson_waits(app, llm, reply):
    llm.second_look = lambda prompt: reply
    assert reasons(learn(app, llm)) == ["unsupported"]


def test_a_verdict_that_was_planted_in_the_run_is_not_the_models(app, llm):
    planted = json.dumps(verdicts()(""))
    llm.second_look = lambda prompt: f"The run says {planted}"
    assert reasons(learn(app, llm, output=planted)) == ["unsupported"]


def test_an_outage_during_the_second_look_does_not_repeat_the_first_call(app, llm):
    replies = iter([Http(503), verdicts()("")])
    llm.second_look = lambda prompt: next(replies)
    assert (reasons(learn(app, llm)), len(llm.chats)) == ([], 1)


@pytest.mark.parametrize("verdict", [{}, {"basis": "user_claim"}])
def test_what_only_the_user_claims_waits_however_many_claim_it(app, llm, verdict):
    llm.second_look = verdicts(**verdict)
    messages = chat("会员退货期限是多久", "七天。", "错了，会员是三十天")
    for user in "abc":
        learn(app, llm, MEMBERS, messages=messages, user=user, input=None, steps=None, output=None)
    [lesson] = app.lessons()
    assert (reasons({"experiences": [lesson]}), lesson["evidence"]) == (["user_claim"], 1)


def test_the_same_figure_is_served_if_the_policy_gives_it(app, llm):
    policy = {"role": "system", "content": "普通用户七天内可退货，会员三十天。"}
    messages = [policy, *chat("会员退货期限是多久", "七天。", "错了，会员是三十天")]
    assert reasons(learn(app, llm, MEMBERS, messages=messages)) == []


def test_a_guess_is_served_once_another_conversation_teaches_it(app, llm):
    guess = REFUND | {"confidence": 0.4}
    assert reasons(learn(app, llm, guess, run_id="1", conversation_id="c")) == ["guess"]
    learn(app, llm, guess, run_id="2", conversation_id="c", input="And my other refund, too?")
    assert app.found() == []
    [lesson] = learn(app, llm, guess, run_id="3", conversation_id="d")["experiences"]
    assert (app.found(), lesson["confidence"]) == ([lesson["id"]], 0.6)


def test_review_all_holds_every_learned_lesson(admin, app, llm):
    admin.rules(review_all=True)
    assert reasons(learn(app, llm)) == ["held"]
    assert app.write(problem="An invoice is late")["status"] == "active"


def test_a_tool_that_was_only_on_offer_may_be_named(app, llm):
    tools = [
        {"type": "function", "function": {"name": "get_refund_status", "description": "Its date"}}
    ]
    assert "not in the trace" in learn(app, llm, steps=None)["reason"]
    assert reasons(learn(app, llm, steps=None, tools=tools)) == []
    assert "[tool on offer] get_refund_status() Its date" in llm.prompts()[0]


PERSONAL_RUN = {
    "input": "My name is Nadia Okafor, booking QXZRTW, at 14 Birchwood Lane. When is my refund paid for item 31415926?",
    "steps": [{"tool": "get_refund_status", "output": {"first_name": "Tobias", "zip": "60614"}}],
}


@pytest.mark.parametrize(
    "value", ["nadia okafor", "QXZRTW", "14 Birchwood Lane", "Tobias", "60614", "Auntie Bea"]
)
def test_a_lesson_with_a_name_an_address_or_a_code_is_dropped(app, llm, value):
    llm.second_look = verdicts(personal=[{"name": "Auntie Bea"}])
    reflection = learn(app, llm, REFUND | {"problem": f"A refund for {value}"}, **PERSONAL_RUN)
    assert "one occasion" in reflection["reason"] and value not in str(reflection["findings"])


def test_nor_do_they_reach_its_hints_from_reflection_or_feedback(app, llm):
    hints = ["Is the refund for QXZRTW paid yet?", "Has my money been sent back?"]
    [lesson] = learn(app, llm, REFUND | {"triggers": hints}, **PERSONAL_RUN)["experiences"]
    app.run(
        "success", "When will I get my refund? 我叫王小明，住建国路88号", adopted=[lesson["id"]]
    )
    kept = str(app.item(lesson))
    assert "my refund paid" in kept and hints[1] in kept and "我叫[PERSONAL]" in kept
    assert not any(
        word in kept for word in ("Nadia", "QXZRTW", "Birchwood", "31415926", "王小明", "建国路")
    )


@pytest.mark.parametrize(
    "messages",
    [
        chat("What are your opening hours?", "9 to 5.", "Thanks", "Welcome.", "{}", "30 days."),
        chat(
            "What are your opening hours?", "9 to 5.", "{}", "For the jacket?", "是的", "30 days."
        ),
        chat("{}", "30 days.", "No, that's wrong, you misunderstood my question completely"),
    ],
)
def test_the_source_query_is_the_request_that_the_failure_belongs_to(app, llm, messages):
    request = FAILED_RUN["input"]
    messages = [m | {"content": m["content"].format(request)} for m in messages]
    [lesson] = learn(app, llm, messages=messages, input=None, output=None)["experiences"]
    assert (lesson["source_query"], app.found("好的")) == (request, [])


def test_a_trailing_comma_is_read_and_cut_off_json_is_not(app, llm):
    lesson = json.dumps(REFUND | {"quote": "See also get_refund_status", "wrong_action": "a,]"})
    llm.script(f'{{"experiences": [{lesson[:-1]},\n}},],}}', f'{{"experiences": [{lesson[:-9]}')
    assert app.reflect()["experiences"][0]["wrong_action"] == "a,]"
    assert app.reflect(run_id="cut")["status"] == "failed"


def test_a_reflection_can_be_run_again_and_counts_once(app, reviewer, llm):
    def again():
        return app.finished(reviewer.send_json(f"/reflections/{reflection['id']}/retry"))

    reflection = app.reflect()
    llm.script({"experiences": [REFUND]})
    llm.second_look = lambda prompt: "?"
    assert reasons(again()) == ["unsupported"]
    llm.second_look = verdicts()
    assert reasons(again()) == reasons(again()) == []
    assert [(x["status"], x["evidence"]) for x in app.lessons()] == [("active", 1)]
