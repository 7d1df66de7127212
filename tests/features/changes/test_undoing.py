"""A change is one act, and is taken back whole."""

import pytest

from tests.features.knowledge.test_replacing import QUESTION, approve, served_days, teach
from tests.support.policies import knows_policies
from tests.support.service import REWORDED

pytestmark = pytest.mark.database


@pytest.fixture(autouse=True)
def a_model_that_knows(admin, llm):
    admin.rules(reflect_sample_rate=0, selector="off", write_hints=False)
    llm.compare = knows_policies


def changes(client, **params):
    return client.read("/changes", **params)["items"]


def undo(client, id=None, **body):
    return client.send_json(f"/changes/{id or changes(client)[0]['id']}/undo", **body)


def refusal(client, id):
    reply = client.post(f"/changes/{id}/undo")
    assert reply.status_code == 409
    return reply.json()["detail"]


def test_a_change_has_its_author_its_reason_and_what_it_did(admin, reviewer):
    fact = admin.fact("Returns take 7 days")
    reviewer.edit(fact, text="Returns take 15 days", note="New policy")
    edit, first = changes(admin)
    assert (edit["action"], edit["actor"], edit["reason"]) == ("edited", "reviewer", "New policy")
    [item] = edit["items"]
    assert (item["before"]["problem"], item["after"]["problem"]) == (
        fact["text"],
        "Returns take 15 days",
    )
    assert (first["id"], first["items"][0]["before"]) == (fact["change_id"], None)


def test_feedback_and_an_act_that_alters_nothing_are_no_changes(admin, app):
    lesson = admin.write()
    app.run("success")
    assert "change_id" not in admin.edit(lesson, right_action=lesson["right_action"])
    assert len(changes(admin)) == 1


def test_what_the_model_found_it_to_replace_goes_with_the_statement(service, admin, app):
    old, new = admin.fact("Returns take 7 days"), admin.fact("Returns take 15 days")
    service.finish_jobs("compare")
    assert {x["experience_id"] for x in changes(admin)[0]["items"]} == {old["id"], new["id"]}
    undone = undo(admin, note="Not yet")
    assert (undone["undoes"], undone["reason"]) == (new["change_id"], "Not yet")
    assert (served_days(app), admin.queue(), admin.item(old)["links"]) == ([7], [], [])
    undo(admin)
    assert (served_days(app), len(admin.queue())) == ([15], 1)


def test_it_is_refused_while_a_later_change_stands_and_names_the_item(admin, app):
    fact = admin.fact("Returns take 7 days")
    first, second = (admin.edit(fact, text=f"Returns take {n} days")["change_id"] for n in (15, 30))
    assert fact["id"] in refusal(admin, first)
    undo(admin, second)
    assert "nothing to undo" in refusal(admin, second)
    undo(admin, first)
    assert served_days(app) == [7]


def test_only_an_undo_brings_back_what_a_confirmed_replacement_turned_off(service, admin, app):
    old, new = admin.fact("Returns take 7 days"), admin.fact("Returns take 15 days")
    service.finish_jobs("compare")
    confirmed = approve(admin, new)["change_id"]
    assert admin.item(old)["status"] == "rejected"
    assert old["id"] in refusal(admin, new["change_id"])
    undo(admin, confirmed), undo(admin, new["change_id"])
    assert served_days(app) == [7]


def test_what_comes_back_meets_what_was_written_while_it_was_away(service, admin, app):
    gone = admin.edit(admin.fact("Returns take 7 days"), status="archived")["change_id"]
    admin.fact("Returns take 15 days")
    service.finish_jobs("compare")
    undo(admin, gone)
    service.finish_jobs("compare")
    assert served_days(app) == [15]


def test_a_second_answer_to_a_question_is_told_and_can_be_undone(admin, app):
    old, new = admin.example(QUESTION, "7 days"), admin.example(QUESTION, "15 days")
    assert [(x["id"], x["kind"]) for x in new["links"]] == [(old["id"], "supersedes")]
    assert served_days(app) == [15]
    undo(admin, new["change_id"])
    assert served_days(app) == [7]


@pytest.mark.parametrize("format", ["csv", "jsonl"])
def test_the_wrong_file_is_one_change(service, admin, app, format):
    other = service.new_workspace()
    rows = "".join(f"Question {n},Answer {n}\n" for n in range(150))
    other.ok("POST", "/import", content=f"question,answer\n{rows}{QUESTION},15 days\n")
    kept = admin.example(QUESTION, "7 days")
    report = admin.ok("POST", "/import", content=other.get(f"/export?format={format}").content)
    imported, _ = changes(admin)
    assert (imported["id"], imported["action"]) == (report["change_id"], "imported")
    assert (imported["item_count"] >= 151, len(imported["items"])) == (True, 20)
    undo(admin)
    assert [x["id"] for x in admin.lessons(kind="example")] == [kept["id"]]
    assert served_days(app) == [7]


def test_a_merge_is_undone_with_its_counts_and_questions(admin):
    keeper, copy = admin.write(), admin.write(**REWORDED, triggers=["Is my ibex paid for?"])
    merged = admin.send_json(
        f"/experiences/{keeper['id']}/links", kind="merge", other_id=copy["id"]
    )
    undo(admin)
    again = admin.item(keeper)
    assert (again["evidence"], again["triggers"], admin.item(copy)["status"]) == (1, [], "active")
    undo(admin)
    assert admin.item(keeper)["triggers"] == merged["triggers"]


def test_a_teaching_is_undone_with_its_test_and_its_verdict(admin, app):
    admin.example(QUESTION, "7 days", only_for="shop")
    taught = teach(admin, app, QUESTION, "15 days", "r1")
    [case] = admin.read("/cases")["items"]
    assert (changes(admin)[0]["case_ids"], changes(admin)[0]["run_id"]) == ([case["id"]], "r1")
    undo(admin, taught["change_id"])
    assert (served_days(app), admin.read("/cases")["items"]) == ([7], [])
    assert admin.read("/runs/r1")["outcome"] == "unknown"


def test_what_no_reviewer_did_can_be_listed(admin, app):
    admin.fact("We close at five")
    lesson = app.send_json("/experiences", **REWORDED)
    assert [x["id"] for x in changes(admin, by_reviewer=False)] == [lesson["change_id"]]
    assert [x["id"] for x in changes(admin, experience_id=lesson["id"])] == [lesson["change_id"]]


def test_changes_are_for_a_workspaces_own_reviewers(service, admin, app):
    id = admin.fact("We close at five")["change_id"]
    assert service.new_workspace().post(f"/changes/{id}/undo").status_code == 404
    assert (app.get("/changes").status_code, app.post(f"/changes/{id}/undo").status_code) == (
        403,
        403,
    )


def test_a_purged_item_leaves_no_words_in_a_change(service, admin):
    fact = admin.fact("The okapi gate closes at five")
    edit = admin.edit(fact, text="The okapi gate closes at six", note="The okapi keeper said so")
    admin.ok("DELETE", f"/experiences/{fact['id']}", params={"purge": True})
    assert (changes(admin), "okapi" in service.everything_stored()) == ([], False)
    assert admin.post(f"/changes/{edit['change_id']}/undo").status_code in (404, 409)


def test_statements_can_be_undone_in_any_order(service, admin, app):
    _, second, third = (admin.fact(f"Returns take {days} days") for days in (7, 15, 30))
    service.finish_jobs("compare")
    undo(admin, second["change_id"]), undo(admin, third["change_id"])
    assert (served_days(app), admin.queue()) == ([7], [])
