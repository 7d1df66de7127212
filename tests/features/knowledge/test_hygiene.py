from tests.support.policies import knows_policies
from tests.support.service import REFUND, REWORDED

RECEIPT = {
    "problem": "A document must be attached to an email",
    "right_action": "Attach it as a PDF",
}


def link(client, lesson, kind, other):
    return client.send_json(f"/experiences/{lesson['id']}/links", kind=kind, other_id=other["id"])


def test_equal_lessons_merge_with_their_counts_triggers_and_history(app, reviewer):
    keeper = reviewer.write()
    for _ in range(2):
        app.run("success")
    # Two equal lessons are in service only if one comes back after the other was edited.
    reviewer.edit(keeper, status="archived")
    copy, other = reviewer.write(right_action="Wait"), reviewer.write(**RECEIPT)
    reviewer.edit(copy, right_action=REFUND["right_action"].upper())
    app.run("success", "Any news on my refund?", adopted=[copy["id"]])
    reviewer.edit(keeper, status="active")
    assert [reviewer.send_json("/hygiene")["merged"] for _ in range(2)] == [1, 0]
    assert [x["id"] for x in app.lessons(status="active")] == [other["id"], keeper["id"]]
    merged = app.item(keeper)
    assert (merged["hit_count"], merged["evidence"]) == (3, 2) and "Any news on my refund?" in str(
        merged["triggers"]
    )
    events = app.read(f"/experiences/{keeper['id']}/history")["items"]
    assert (copy["id"], "feedback") in [
        (event["experience_id"], event["action"]) for event in events
    ]
    reviewer.edit(copy, status="active")
    assert reviewer.send_json("/hygiene")["merged"] == 0


def test_a_contradiction_is_shown_side_by_side_until_one_supersedes_the_other(
    service, llm, reviewer
):
    llm.compare = knows_policies
    rows = "用户询问退款期限,退款期限是7天\n用户询问退款的期限,退款期限是15天"
    reviewer.ok("POST", "/import", content=f"problem,right_action\n{rows}")
    new, old = reviewer.lessons()
    service.finish_jobs("compare")
    assert reviewer.send_json("/hygiene")["conflicts"] == 1
    [pair] = reviewer.read("/conflicts")["items"]
    assert (pair["lesson"]["id"], pair["other"]["id"], len(reviewer.found("退款期限是多久"))) == (
        new["id"],
        old["id"],
        1,
    )
    link(reviewer, new, "supersedes", old)
    assert (reviewer.found("退款期限是多久"), reviewer.read("/review")["items"]) == (
        [new["id"]],
        [],
    )
    assert reviewer.item(old)["links"] == [
        {"id": new["id"], "kind": "superseded_by", "learned": False}
    ]


def test_approving_both_sides_settles_a_conflict_for_good(app, reviewer):
    *_, second = (
        app.write(problem="用户询问退款期限", right_action=f"退款期限是{days}天")
        for days in (7, 15)
    )
    reviewer.send_json(f"/review/{second['id']}", decision="approve")
    assert reviewer.send_json("/hygiene")["conflicts"] == 0


def test_a_lesson_confirmed_in_three_domains_is_proposed_once_for_the_general_layer(reviewer):
    for domain in ("shop", "travel"):
        reviewer.write(domain=domain)
    assert reviewer.send_json("/hygiene")["proposed"] == 0
    reviewer.write(domain="bank", **REWORDED)
    reviewer.write(domain="gym")
    assert reviewer.send_json("/hygiene")["proposed"] == 1
    [proposal] = reviewer.read("/review")["items"]
    assert (proposal["domain"], proposal["status"], proposal["reasons"][0]["code"]) == (
        None,
        "pending",
        "general",
    )


def test_a_linked_lesson_fills_a_free_place_only(reviewer):
    lesson, companion = reviewer.write(), reviewer.write(**RECEIPT)
    link(reviewer, lesson, "goes_with", companion)
    assert (reviewer.found(), reviewer.found(top_k=1)) == (
        [lesson["id"], companion["id"]],
        [lesson["id"]],
    )
    reviewer.edit(companion, domain="law")
    assert reviewer.found(domain="shop") == [lesson["id"]]
    link(reviewer, lesson, "distinct", companion)
    assert reviewer.found() == [lesson["id"]]


def test_three_joint_adoptions_make_a_link(app):
    ids = [app.write()["id"], app.write(right_action="Look in the ledger")["id"]]
    linked = []
    for _ in range(3):
        app.run("success", adopted=ids)
        linked.append(bool(app.item({"id": ids[0]})["links"]))
    assert linked == [False, False, True]
