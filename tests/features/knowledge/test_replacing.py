"""Of two items that can't both hold, one rule says which is served."""

import json
import threading
from datetime import timedelta

import pytest
import sqlalchemy as sa

from app.core.knowledge.models import Item
from app.kit.clock import now
from tests.features.learning.hearing.conftest import codes, learns
from tests.support.policies import figures_served, knows_policies
from tests.support.service import chat, eventually

QUESTION = "How long do I have to return an item?"
HOTEL = "How much may a hotel cost a night?"
PROBLEMS = [
    "The user asks how long they have to return an item",
    "The user asks how long they have to return a product",
    "A user asks how long they have to return an item they bought",
]


@pytest.fixture(autouse=True)
def a_model_that_knows(admin, llm):
    admin.rules(reflect_sample_rate=0, selector="off", write_hints=False)
    llm.compare = knows_policies


@pytest.fixture
def judged(service):
    return lambda: service.finish_jobs("compare")


@pytest.fixture
def staff(admin):
    return admin.colleague("app", "desk", trusted=True)


def policy(client, days, problem=PROBLEMS[0], **fields):
    advice = f"Say that returns are accepted within {days} days"
    return client.write(problem=problem, wrong_action=None, right_action=advice, **fields)


def against(admin, item):
    return {x["other_id"] for x in admin.item(item)["reasons"] if x["other_id"]}


def served_days(app):
    return sorted(figures_served(app, QUESTION))


def approve(admin, item, **fields):
    return admin.send_json(f"/review/{item['id']}", decision="approve", **fields)


def says(service, llm, client, text, question=HOTEL, user="u1"):
    """A user corrects an answer, and the model makes a fact of it."""
    learns(llm, text)
    client.reflect(
        messages=chat(question, "I am not sure.", text),
        input=None,
        steps=None,
        output=None,
        user=user,
    )
    service.finish_learning()


def replayed(admin):
    return {x["expected"]: x["replayed"] for x in admin.read("/cases")["items"] if x["expected"]}


def teach(admin, app, question, answer, run_id):
    app.retrieve(question, run_id=run_id)
    return admin.send_json(f"/runs/{run_id}/teach", answer=answer)["example"]


@pytest.mark.database
def test_what_staff_say_replaces_a_fact_a_lesson_an_example_and_its_test(
    service, llm, admin, app, staff, judged
):
    old = [
        admin.fact("A hotel may cost 150 a night"),
        admin.write(
            problem="The user books a hotel", wrong_action=None, right_action="Keep it under 150"
        ),
        teach(admin, staff, HOTEL, "Up to 150.", "r1"),
    ]
    says(service, llm, staff, "The hotel limit is now 200 a night")
    judged()
    assert figures_served(staff, HOTEL) == figures_served(staff, "Book me a hotel") == {200}
    assert figures_served(app, HOTEL) == {150}
    assert replayed(admin) == {"Up to 150.": False}
    [new] = admin.queue()
    assert (new["status"], against(admin, new)) == ("active", {x["id"] for x in old})

    admin.send_json(f"/review/{new['id']}", decision="reject")
    assert (figures_served(staff, HOTEL), replayed(admin)) == ({150}, {"Up to 150.": True})


def test_an_edit_is_the_later_statement(admin, app, judged):
    first, second = admin.fact("Returns take 7 days"), admin.fact("A return is possible for 7 days")
    judged()
    admin.edit(first, text="Returns take 15 days")
    judged()
    assert (served_days(app), against(admin, first)) == ([15], {second["id"]})


def test_an_edit_is_judged_afresh_against_what_it_had_replaced(admin, app, judged):
    old, new = admin.fact("Returns take 7 days"), admin.fact("Returns take 15 days")
    judged()
    admin.edit(new, text="A taxi may cost 15")
    judged()
    assert (served_days(app), admin.queue(), admin.item(old)["links"]) == ([7], [], [])


def test_editing_the_replaced_one_turns_the_two_round_at_once(llm, admin, app, judged):
    old = admin.fact("Returns take 7 days")
    admin.fact("Returns take 15 days")
    judged()
    llm.compare = lambda statements: "no verdict"
    admin.edit(old, text="Returns take 30 days")
    assert served_days(app) == [30]
    judged()
    assert served_days(app) == [30]


@pytest.mark.parametrize(
    "old",
    [
        {"wrong_action": "Accept a return after 7 days", "right_action": "Check the delivery date"},
        {"right_action": "Call check_window", "tool": "check_window", "parameters": {"days": 7}},
    ],
)
def test_a_figure_is_found_in_all_of_a_lessons_text(admin, judged, old):
    lesson = admin.write(problem=PROBLEMS[0], **{"wrong_action": None} | old)
    new = admin.fact("Items can be returned for 15 days")
    judged()
    [near] = admin.read(f"/experiences/{new['id']}/related")["items"]
    assert near["other_figures"][0].startswith("7")
    assert against(admin, new) == {lesson["id"]}


def test_this_was_wrong_replaces_a_fact(admin, app, judged):
    admin.fact("A refund takes 30 days")
    teach(admin, app, "How long does a refund take?", "5 working days.", "r1")
    judged()
    assert figures_served(app, "How long does a refund take?") == {5}


def test_a_line_of_an_old_log_has_its_own_date(service, llm, admin, staff, judged):
    says(service, llm, staff, "Returns take 15 days", QUESTION)
    learns(llm, "Returns take 7 days")
    log = {
        "conversation_id": "old",
        "created_at": (now() - timedelta(days=730)).isoformat(),
        "messages": chat(QUESTION, "I am not sure.", "Returns take 7 days", "Thank you."),
    }
    options = {"app": "desk", "trusted": True}
    admin.ok("POST", "/conversations/import", params=options, content=json.dumps(log))
    admin.send_json("/conversations/import/learning")
    eventually(lambda: len(admin.lessons(kind="fact")) == 2)
    judged()
    assert served_days(staff) == [15]


@pytest.mark.database
def test_two_statements_that_arrive_together_still_meet(llm, admin, staff, judged):
    asked, go_on = threading.Event(), threading.Event()

    def slowly(statements):
        asked.set()
        go_on.wait(30)
        return knows_policies(statements)

    admin.fact("A return needs its receipt"), admin.fact("A return needs its box")
    judged()
    llm.compare = slowly
    staff.fact("A return is possible for 7 days")
    asked.wait(30)
    later = staff.fact("A return is possible for 15 days")
    go_on.set()
    judged()
    assert (served_days(staff), [x["id"] for x in admin.queue()]) == ([15], [later["id"]])


def test_one_apps_version_leaves_the_others_theirs(admin, app, judged):
    other, shared = admin.colleague("app", "other"), admin.fact("Returns take 7 days")
    claim = app.fact("Returns take 15 days")
    judged()
    assert (served_days(app), against(admin, claim)) == ([7], {shared["id"]})
    approve(admin, claim)
    assert (served_days(app), served_days(other), admin.queue()) == ([15], [7], [])


def test_two_claims_show_their_contradiction_before_anyone_approves(admin, app, judged):
    many, one = app.fact("A taxi may cost 50"), app.fact("A taxi may cost 20")
    judged()
    assert (against(admin, many), against(admin, one)) == ({one["id"]}, {many["id"]})
    approve(admin, many)
    assert against(admin, one) == {many["id"]}
    approve(admin, one)
    assert (figures_served(app, "What may a taxi cost?"), admin.queue()) == ({20}, [])


def test_a_models_inference_waits_behind_what_a_person_said(admin, app, judged):
    said, inferred = policy(admin, 7), policy(app, 15)
    judged()
    assert (admin.item(inferred)["status"], against(admin, inferred)) == ("pending", {said["id"]})
    assert served_days(app) == [7]


def test_only_a_reviewer_replaces_what_is_pinned(admin, staff, judged):
    policy(admin, 7, pinned=True)
    new = staff.fact("Returns take 15 days")
    judged()
    assert (served_days(staff), admin.item(new)["status"]) == ([7], "pending")
    approve(admin, new)
    assert served_days(staff) == [15]


def test_the_old_one_is_back_when_a_temporary_one_ends(service, admin, app, judged):
    old = admin.fact("Returns take 7 days")
    sale = admin.fact("Returns take 30 days", expires_at="2099-01-01")
    judged()
    approve(admin, sale)
    assert (served_days(app), admin.item(old)["status"]) == ([30], "active")
    soon = now() + timedelta(seconds=1)
    admin.edit(sale, expires_at=soon.isoformat())
    eventually(lambda: served_days(app) == [7])
    service.make_due("lapse")
    eventually(lambda: codes(admin.item(sale)) == ["expired", "replaced"])
    admin.edit(sale, expires_at="2099-01-01")
    assert served_days(app) == [30]


def test_confirming_turns_off_the_old_one_with_all_that_it_had_replaced(admin, app, llm, judged):
    first, second = admin.fact("Returns take 7 days"), admin.fact("Returns take 15 days")
    judged()
    llm.compare = lambda statements: "no verdict"
    third = admin.fact("Returns take 30 days")
    admin.send_json(f"/experiences/{third['id']}/supersede", other_ids=[second["id"]])
    assert [admin.item(x)["status"] for x in (first, second)] == ["rejected", "rejected"]
    admin.edit(third, status="archived")
    assert served_days(app) == []


def test_a_policy_that_stands_in_many_places_is_replaced_in_all(admin, app, judged):
    rows = "".join(
        f"Can I return the item from shop {chr(65 + n)}?,Within 7 days.\n" for n in range(20)
    )
    admin.ok("POST", "/import", content=f"question,answer\n{rows}")
    judged()
    new = admin.fact("Items can be returned for 15 days")
    judged()
    assert (len(against(admin, new)), served_days(app)) == (20, [15])


def test_both_can_be_right_until_one_is_edited(admin, app, judged):
    old, new = admin.fact("Returns take 7 days"), admin.fact("Returns take 15 days")
    judged()
    approve(admin, new, keep_both=True)
    judged()
    assert (served_days(app), admin.read("/conflicts")["items"]) == ([7, 15], [])
    admin.edit(old, text="Returns take 8 days")
    judged()
    assert served_days(app) == [8]


def test_saying_the_replaced_one_again_puts_it_back(admin, app, judged):
    old = admin.fact("Returns take 7 days")
    admin.fact("Returns take 15 days")
    judged()
    assert admin.fact("Returns take 7 days")["id"] == old["id"]
    assert served_days(app) == [7]


def test_no_rule_on_wording_sets_two_items_against_each_other(llm, admin, judged):
    llm.compare = lambda statements: {"contradictions": []}
    texts = ["female is K73", "male is M83", "Returns take 7 days", "Returns take 15 days"]
    for text in texts:
        admin.fact(text)
    judged()
    assert (admin.facts_for(), admin.queue()) == (texts, [])


def test_a_person_can_say_that_two_contradict(admin):
    first, second = admin.fact("We close at five"), admin.fact("We are open all night")
    admin.send_json(f"/experiences/{first['id']}/links", kind="conflicts", other_id=second["id"])
    [pair] = admin.read("/conflicts")["items"]
    assert (pair["lesson"]["id"], admin.facts_for()) == (second["id"], ["We are open all night"])


def test_a_new_lesson_is_found_by_the_questions_of_the_one_that_it_replaces(admin, judged):
    old, new = (
        admin.send_json(
            "/experiences",
            problem="用户询问退货期限",
            right_action=f"签收{days}天内才可退货",
            triggers=hints,
        )
        for days, hints in (
            (7, ["买了十天还能退吗", "退货期限是多久", "过几天就不能退了？"]),
            (15, []),
        )
    )
    judged()
    decisions = {
        x["id"]: x["decision"] for x in admin.retrieve("退货期限是多久", explain=True)["explain"]
    }
    assert decisions == {new["id"]: "served", old["id"]: "conflict"}


def test_nothing_is_left_to_compare_once_the_job_has_run(service, admin, judged):
    admin.fact("Returns take 7 days"), policy(admin, 15), admin.example(QUESTION, "30 days")
    judged()
    waiting = sa.select(Item.id).filter_by(needs_comparing=True)
    assert service.sql(waiting.filter_by(workspace_id=service.workspace_id(admin.workspace))) == []


def test_staff_can_go_back_to_an_earlier_figure(service, llm, staff, judged):
    for user, days in (("ann", 15), ("bo", 30), ("cy", 15)):
        says(service, llm, staff, f"Returns take {days} days", QUESTION, user)
        judged()
    assert served_days(staff) == [15]


def test_an_answer_that_replaces_a_fact_reaches_every_question_that_the_fact_did(
    admin, app, judged
):
    admin.fact("Returns take 7 days")
    example = teach(admin, app, QUESTION, "15 days.", "r1")
    judged()
    approve(admin, example)
    assert "15 days" in app.retrieve("Is it too late to send the teapot back?")["prompt"]
    assert "15 days" not in admin.retrieve("Is it too late to send the teapot back?")["prompt"]


def test_a_full_stop_is_no_new_statement(admin, app, judged):
    shared, own = (
        admin.fact("Returns take 7 days"),
        admin.fact("Returns take 30 days", only_for="shop"),
    )
    judged()
    approve(admin, own)
    admin.edit(shared, text="Returns take 7 days.")
    judged()
    assert (served_days(app), admin.queue()) == ([30], [])


def test_a_replacement_that_has_just_ended_is_not_made_permanent_unseen(service, admin, judged):
    old, sale = (
        admin.fact("Returns take 7 days"),
        admin.fact("Returns take 30 days", expires_at="2099-01-01"),
    )
    judged()
    service.sql(sa.update(Item).filter_by(id=sale["id"]).values(expires_at=now()))
    reply = admin.post(f"/experiences/{sale['id']}/supersede", json={"other_ids": [old["id"]]})
    assert (reply.status_code, admin.item(old)["status"]) == (409, "active")


def test_a_comparison_that_failed_is_tried_again(service, admin, app, llm):
    faults = ["Hard to say"] * 3
    llm.compare = lambda statements: faults.pop() if faults else knows_policies(statements)
    admin.fact("Returns take 7 days")
    admin.fact("Returns take 15 days")
    service.finish_jobs("compare")
    assert (faults, served_days(app)) == ([], [15])
