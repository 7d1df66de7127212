"""A conflict stays open until every side of it is decided."""

import pytest

from tests.support.service import eventually

QUESTION = "How long do I have to return an item?"
PROBLEMS = [
    "The user asks how long they have to return an item",
    "The user asks how long they have to return a product",
    "A user asks how long they have to return an item they bought",
]


def policy(client, days, problem=PROBLEMS[0], **fields):
    advice = f"Say that returns are accepted within {days} days"
    return client.write(problem=problem, wrong_action=None, right_action=advice, **fields)


def against(admin, lesson):
    return {x["other_id"] for x in admin.lesson(lesson)["reasons"] if x["code"] == "conflict"}


def served_days(app):
    prompt = app.retrieve(QUESTION)["prompt"]
    return [days for days in (7, 15) if f"{days} days" in prompt]


@pytest.mark.parametrize("writer", ["admin", "app"])
@pytest.mark.parametrize("act", ["retire", "approve", "edit"])
def test_three_say_seven_days_and_one_fifteen(request, admin, app, writer, act):
    admin.rules(write_hints=False, selector="off")
    old = [policy(admin, 7, problem)["id"] for problem in PROBLEMS]
    new = policy(request.getfixturevalue(writer), 15)
    path = f"/experiences/{new['id']}"
    if act == "retire":
        admin.send_json(f"{path}/links", kind="supersedes", other_id=old.pop())
    elif act == "approve":
        admin.send_json(f"/review/{new['id']}", decision="approve")
    else:
        admin.edit(new, right_action="Tell them: returns are accepted within 15 days")
    assert (against(admin, new), len(served_days(app))) == (set(old), 1)
    admin.send_json(f"/review/{new['id']}", decision="approve")
    for id in old:
        assert admin.queue()
        admin.ok("DELETE", f"/experiences/{id}")
    assert (admin.queue(), served_days(app)) == ([], [15])


@pytest.mark.parametrize(
    ("older", "newer"), [({"pinned": True}, {}), ({}, {"pinned": True}), ({"only_for": "shop"}, {})]
)
def test_one_side_is_served_if_either_is_pinned_or_for_one_app(admin, app, older, newer):
    policy(admin, 7, **older), policy(admin, 15, **newer)
    assert (served_days(app), len(admin.queue())) == ([15], 1)


def test_putting_the_older_right_or_keeping_both_closes_it(admin):
    old, new = policy(admin, 7, PROBLEMS[1]), policy(admin, 15)
    admin.edit(old, right_action=new["right_action"])
    assert admin.queue() == []
    other = policy(admin, 30, PROBLEMS[2])
    admin.send_json(f"/review/{other['id']}", decision="approve", keep_both=True)
    assert (admin.queue(), admin.read("/conflicts")["items"]) == ([], [])


def test_no_rule_on_wording_sets_two_facts_against_each_other(service, admin):
    texts = ["female is K73", "male is M83", "Returns take 7 days", "Returns take 15 days"]
    for text in texts:
        admin.fact(text)
    service.finish_jobs("compare")
    assert (admin.facts_for(), admin.queue()) == (texts, [])


def test_facts_that_a_model_or_a_person_finds_in_conflict_are_never_in_one_prompt(admin, llm):
    def compare(facts):
        return {"contradictions": [[int(n) for n, text in facts.items() if "Returns" in text]]}

    llm.compare = compare
    admin.fact("Returns take 7 days"), admin.fact("Returns take 15 days")
    eventually(admin.queue)
    first, second = admin.fact("We close at five"), admin.fact("We are open all night")
    admin.send_json(f"/experiences/{second['id']}/links", kind="conflicts", other_id=first["id"])
    assert admin.facts_for() == ["Returns take 15 days", "We are open all night"]
