"""Nothing merges on similarity alone."""

import json
from itertools import product

import pytest

from tests.support.provider import verdicts
from tests.support.service import REFUND, REWORDED

CURRENCIES = {
    "Japan": "yen",
    "Korea": "won",
    "India": "rupees",
    "Mexico": "pesos",
    "Poland": "zloty",
    "Thailand": "baht",
    "Brazil": "reais",
    "Turkey": "lira",
}
FAMILIES = {
    "countries": [
        (
            f"A customer in {country} asks which currency the invoice will be issued in",
            f"Issue the invoice in {currency} and state the currency on the first page",
        )
        for country, currency in CURRENCIES.items()
    ],
    "carriers": [
        (f"A parcel sent with {name} has not arrived", f"Open a claim in the {name} portal")
        for name in ("DHL", "UPS")
    ],
    "cities": [
        (f"用户询问{city}门店的营业时间", f"查询{city}门店的排班表后再回答营业时间")
        for city in ("杭州", "成都")
    ],
    "warehouses": [
        (f"{name}仓库的库存数量对不上", f"联系{name}仓库的管理员重新盘点库存")
        for name in ("一号", "二号")
    ],
}
each_family = pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)


def teach(client, llm, run_id, **lesson):
    llm.script({"experiences": [lesson]})
    steps = [{"tool": "cancel_order", "output": "See also get_refund_status"}]
    return client.reflect(run_id=run_id, steps=steps)


@each_family
def test_hygiene_keeps_lessons_that_differ_in_one_name(reviewer, family):
    for problem, advice in family:
        reviewer.write(problem=problem, right_action=advice)
    assert reviewer.send_json("/hygiene")["merged"] == 0
    assert len(reviewer.lessons(status="active")) == len(family)


@each_family
@pytest.mark.parametrize("was_served", [False, True])
def test_reflection_keeps_them_too_even_if_a_weak_model_sees_repeats(app, llm, family, was_served):
    llm.second_look = verdicts(repeats=["A"] * was_served)
    for number, (problem, advice) in enumerate(family):
        if was_served:
            app.retrieve(family[0][0], run_id=str(number))
        teach(app, llm, str(number), problem=problem, right_action=advice)
    assert [(x["problem"], x["evidence"], x["status"]) for x in app.lessons()[::-1]] == [
        (problem, 1, "active") for problem, _ in family
    ]


def test_a_lesson_that_is_equal_after_folding_is_evidence(app, llm):
    lesson = app.write()
    teach(app, llm, "r", **REFUND | {"problem": f"  {REFUND['problem'].upper()}. "})
    assert [(x["id"], x["evidence"]) for x in app.lessons()] == [(lesson["id"], 2)]


def test_a_rewording_is_stored_and_only_one_of_the_two_is_served(app, llm):
    app.write()
    teach(app, llm, "r", **REWORDED)
    assert ([x["evidence"] for x in app.lessons()], len(app.found())) == ([1, 1], 1)


def test_a_correction_of_a_wrong_lesson_is_a_conflict_and_no_evidence_for_it(app, llm):
    problem = "The customer wants to cancel one item of an order"
    wrong = app.write(problem=problem, right_action="Call cancel_order to cancel just that item")
    llm.second_look = verdicts(contradicts=["A"])
    for run_id in "ab":
        advice = "cancel_order cancels the whole order, so ask first"
        [taught] = teach(app, llm, run_id, problem=problem, right_action=advice)["experiences"]
    assert (taught["status"], taught["evidence"]) == ("pending", 2)
    assert (taught["reasons"][0]["other_id"], app.item(wrong)["evidence"]) == (wrong["id"], 1)


def test_a_look_alike_of_a_rejected_lesson_waits_for_review(reviewer, llm):
    (problem, advice), (other_problem, other_advice) = FAMILIES["countries"][:2]
    reviewer.edit(reviewer.write(problem=problem, right_action=advice), status="rejected")
    llm.second_look = verdicts(repeats=["A"])
    reflection = teach(reviewer, llm, "r", problem=other_problem, right_action=other_advice)
    assert [r["code"] for r in reflection["experiences"][0]["reasons"]] == ["look_alike"]


def test_a_rewording_merges_on_the_second_looks_word(app, llm):
    lesson = app.write()
    llm.second_look = verdicts(repeats="a")
    assert teach(app, llm, "r", **REWORDED)["findings"][0]["result"] == "merged"
    assert [(x["id"], x["evidence"]) for x in app.lessons()] == [(lesson["id"], 2)]
    assert REFUND["right_action"] in llm.second_looks[0].partition("Stored lessons:")[2]


def import_near_copies(reviewer, count):
    openings = ("The user", "A user", "A customer", "The customer", "Someone", "A shopper")
    asks = ("asks", "wonders", "wants to know", "would like to know", "is asking")
    ends = ("", " at last", " in the end", " finally")
    verbs = ("give", "tell them", "state", "report", "share")
    rows = [
        {
            "problem": f"{who} {ask} when a refund will arrive{end}",
            "right_action": f"Call get_refund_status(order_id) and {verb} the expected date",
        }
        for who, ask, end, verb in list(product(openings, asks, ends, verbs))[:: 600 // count]
    ]
    reviewer.ok("POST", "/import", content="\n".join(map(json.dumps, rows)))


def test_far_more_near_copies_than_a_search_returns_are_one_group_for_a_reviewer(reviewer):
    import_near_copies(reviewer, 60)
    report = reviewer.send_json("/hygiene")
    [group] = reviewer.read("/look-alikes")["items"]
    assert (report["merged"], report["look_alike_groups"], group["size"]) == (0, 1, 60)
    reviewer.send_json(f"/look-alikes/{group['id']}", decision="merge")
    assert [x["evidence"] for x in reviewer.lessons(status="active")] == [60]


def test_a_group_can_be_merged_in_part_and_what_is_kept_is_not_asked_about_again(reviewer):
    import_near_copies(reviewer, 4)
    reviewer.send_json("/hygiene")
    [group] = reviewer.read("/look-alikes")["items"]
    path, ids = f"/look-alikes/{group['id']}", [x["id"] for x in group["experiences"]]
    assert reviewer.post(path, json={"decision": "merge", "ids": ids[:1]}).status_code == 422
    reviewer.send_json(path, decision="merge", ids=ids[:2])
    reviewer.send_json(path, decision="keep")
    reviewer.edit({"id": ids[0]}, confidence=0.7)
    assert reviewer.send_json("/hygiene")["look_alike_groups"] == 0
    assert len(reviewer.lessons(status="active")) == 3
