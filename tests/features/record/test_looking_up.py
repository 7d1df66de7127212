import pytest

from app.kit.clock import now
from tests.support.service import REFUND, REFUND_QUESTION, chat, eventually

pytestmark = pytest.mark.database


def found(client, **wanted):
    return [item["conversation_id"] for item in client.read("/conversations", **wanted)["items"]]


def report(client, conversation, asked, answer="Noted.", **fields):
    run = {"input": asked, "output": answer, "conversation_id": conversation}
    return client.send_json("/reflect", **run | fields)


def test_words_of_any_turn_are_found_in_both_languages(admin, app):
    report(app, "en", "Where are my parcels?", "They left the Rotterdam depot.")
    lookup = [{"tool": "track_parcel", "input": {"carrier": "DHL"}, "output": "Held at customs"}]
    report(app, "en", "Still nothing, mail ann@example.com", steps=lookup)
    report(app, "zh", "发票抬头可以改成公司吗？", "可以，请提供税号VAT-88。")
    searches = {
        "en": ["parcel", "ROTTERDAM customs", "track_parcel", "dhl", '"depot" (parcels)*'],
        "zh": ["抬头", "抬頭", "发票，公司", "税", "ＶＡＴ-88", "改成公司"],
        None: ["Rotterdam 发票", "头抬", "ann@example.com", "parcel OR zebra", "%", "' & !"],
    }
    for conversation, words in searches.items():
        assert {q: found(admin, q=q) for q in words} == {
            q: [conversation] if conversation else [] for q in words
        }


def test_the_list_is_filtered_and_paged_within_its_workspace(service, admin, app):
    admin.rules(daily_token_budget=0)
    report(service.new_workspace(), "foreign", "Do you sell hats?")
    report(app, "liked", "Do you sell hats?", user="ann", run_id="r")
    app.send_json("/feedback", run_id="r", outcome="like")
    report(app, "failed", "Do you sell gloves?", user="bob", outcome="failure")
    report(admin, "quiet", "Do you sell hats?")
    today = f"{now():%Y/%m/%d}"
    assert found(admin, q="hats") == ["quiet", "liked"]
    assert found(admin, app="shop") == ["failed", "liked"]
    assert found(admin, user="ann") == found(admin, outcome="success") == ["liked"]
    assert found(admin, outcome="failure") == ["failed"]
    assert len(found(admin, since=today, until=today, q="")) == 3
    assert found(admin, since="2998-01-01") == found(admin, until="2020-01-01") == []
    page = admin.read("/conversations", limit=2)
    assert found(admin, cursor=page["next_cursor"]) == ["liked"]
    assert admin.get("/conversations?since=yesterday").json()["field"] == "since"


def test_a_run_is_read_whole(admin, app, llm):
    admin.rules(reflect_sample_rate=0)
    served = app.write()
    llm.script({"experiences": [{"problem": "A refund is late", "right_action": "Ask the bank"}]})
    ids = {"run_id": "a/1", "conversation_id": "c/1"}
    app.retrieve(**ids)
    system = {"role": "system", "content": "Be brief."}
    app.send_json("/reflect", messages=[system, *chat(REFUND_QUESTION, "Soon.")], **ids)
    app.send_json("/feedback", run_id="a/1", outcome="like")
    admin.send_json("/feedback", run_id="a/1", outcome="dislike", comment="Give a date")
    eventually(lambda: admin.read("/runs/a/1")["learned"])
    run = admin.read("/runs/a/1")
    assert [(x["role"], x["content"]) for x in run["messages"]] == [
        ("system", "Be brief."),
        ("user", REFUND_QUESTION),
        ("assistant", "Soon."),
    ]
    assert [(x["id"], x["right_action"]) for x in run["served"]] == [
        (served["id"], REFUND["right_action"])
    ]
    assert [(x["app"], x["outcome"], x["comment"]) for x in run["verdicts"]] == [
        ("shop", "success", None),
        ("boss", "failure", "Give a date"),
    ]
    assert (run["outcome"], run["learned"][0]["problem"]) == ("failure", "A refund is late")
    assert admin.read(f"/runs/{run['id']}") == run
    for id in ("c/1", run["conversation_id"]):
        assert admin.read(f"/conversations/{id}")["runs"] == [run]


@pytest.mark.parametrize("path", ["/runs/r", "/conversations/c"])
def test_only_its_workspaces_reviewers_read_it(service, app, path):
    report(app, "c", "Hello there", run_id="r")
    assert (app.get(path).status_code, service.new_workspace().get(path).status_code) == (403, 404)


def test_a_run_without_ids_is_a_conversation_by_itself(admin, app, llm):
    llm.script({"passed": True, "score": 90})
    retrieval_id = app.retrieve("Do you sell hats?")["retrieval_id"]
    reflection = app.send_json("/reflect", input="Do you sell gloves?", output="No.")
    app.send_json("/refine", query="Do you sell socks?", draft="We do.", mode="light")
    items = admin.read("/conversations", q="sell")["items"]
    assert [(x["question"][12:], x["run_count"]) for x in items] == [
        ("socks?", 1),
        ("gloves?", 1),
        ("hats?", 1),
    ]
    assert admin.read(f"/conversations/{items[0]['id']}")["runs"][0]["answer"] == "We do."
    assert admin.read(f"/runs/{retrieval_id}")["question"] == "Do you sell hats?"
    assert (reflection["run_id"], admin.read(f"/runs/{reflection['id']}")["answer"]) == (
        None,
        "No.",
    )


def test_a_lesson_lists_the_runs_that_it_was_served_in(admin, app):
    lesson = app.write()
    for run_id in "ab":
        app.retrieve(run_id=run_id)
    app.retrieve("How tall is a giraffe?", run_id="unrelated")
    admin.rules(shadow_mode=True)
    app.retrieve(run_id="shadow")
    page = admin.read(f"/experiences/{lesson['id']}/runs", limit=1)
    rest = admin.read(f"/experiences/{lesson['id']}/runs", cursor=page["next_cursor"])
    assert [x["run_id"] for x in page["items"] + rest["items"]] == ["b", "a"]
    shadow = admin.read("/runs/shadow")
    assert (shadow["served"], shadow["withheld"][0]["decision"]) == ([], "shadow_mode")


def test_reflections_and_skipped_runs_are_paged_as_one_list(admin):
    admin.rules(reflect_sample_rate=0, daily_token_budget=0)
    for number in range(5):
        report(admin, "c", f"Number {number}", run_id=str(number), force=number % 2)
    listed, cursor = [], ""
    while cursor is not None:
        page = admin.read("/reflections", limit=2, cursor=cursor)
        listed, cursor = listed + page["items"], page["next_cursor"]
    assert [(x["run_id"], x["status"] == "skipped") for x in listed] == [
        (str(number), not number % 2) for number in (4, 3, 2, 1, 0)
    ]
