from datetime import timedelta

import pytest
import sqlalchemy as sa

from app.core.runs.models import RememberedTurn, Run
from app.kit.clock import now
from tests.support.service import REFUND, REFUND_QUESTION, eventually


def remembered(service, conversation_id):
    turns = sa.select(RememberedTurn.question, RememberedTurn.answer)
    ours = turns.filter_by(conversation_id=conversation_id).order_by(RememberedTurn.created_at)
    return [tuple(row) for row in service.sql(ours)]


def test_a_turn_is_remembered_once_redacted_with_its_answer_until_traces_expire(service, app):
    ids, asked = {"conversation_id": app.workspace, "run_id": "r"}, "Call 13800138000 please"
    app.retrieve(asked, **ids)
    app.retrieve(asked, tool_call="dial", **ids)
    app.send_json("/reflect", input=asked, output="Mail ann@example.com?", **ids)
    assert remembered(service, app.workspace) == [("Call [PHONE] please", "Mail [EMAIL]?")]
    long_ago = sa.update(RememberedTurn).values(created_at=now() - timedelta(days=15))
    service.sql(long_ago.filter_by(conversation_id=app.workspace))
    service.make_due("expire")
    eventually(lambda: not remembered(service, app.workspace))


@pytest.mark.parametrize("path", ["/conversations/talk", "/users/ann@example.com"])
def test_a_conversation_or_a_user_is_erased_with_all_that_it_taught(start, llm, path):
    service = start()
    client = service.operator
    llm.script({"experiences": [REFUND | {"problem": "A walrus wants its refund"}]})
    client.retrieve("walrus one", conversation_id="talk", user="ann@example.com")
    client.reflect(input="Where is my walrus refund?", conversation_id="talk")
    client.retrieve("penguin", conversation_id="another", user="bob")
    eventually(lambda: service.everything_stored().count("walrus one") >= 3)
    assert "ann@" not in service.everything_stored()
    erased = client.ok("DELETE", path)
    assert erased == {"experiences": 1, "reflections": 1, "retrievals": 1, "turns": 2}
    assert "walrus" not in service.everything_stored() and "penguin" in service.everything_stored()


def test_erasing_a_user_spares_others_with_the_same_conversation_id_or_words(admin, app):
    for client, user in ((app, "ann"), (app, "bob"), (admin, None)):
        run = {"input": "When do you open?", "output": "At nine.", "conversation_id": "1"}
        client.send_json("/reflect", **run, user=user)
    assert admin.ok("DELETE", "/users/bob")["turns"] == 1
    assert admin.ok("DELETE", "/users/ann")["turns"] == 1
    assert [x["app"] for x in admin.read("/reflections")["items"]] == ["boss"]


def test_an_erased_runs_words_do_not_live_on_in_the_yes_that_followed(start):
    service = start()
    client, lesson = service.operator, service.operator.write()
    client.retrieve("When will I get my walrus refund?", conversation_id="c", run_id="first")
    client.retrieve("yes", conversation_id="c", run_id="second")
    client.send_json("/feedback", run_id="second", outcome="success", adopted=[lesson["id"]])
    assert "walrus" in client.lesson(lesson)["triggers"][0]["text"]
    eventually(lambda: service.sql(sa.select(Run.question).filter_by(run_id="first")))
    client.ok("DELETE", "/runs/first")
    assert "walrus" not in service.everything_stored()


def test_a_second_yes_under_one_run_id_belongs_to_the_second_request(app):
    refund = app.write()["id"]
    said = [
        REFUND_QUESTION,
        "yes",
        "Could you tell me tomorrow's weather forecast for Lisbon?",
        "yes",
    ]
    found = [app.found(text, conversation_id="c", run_id="r") for text in said]
    assert found == [[refund], [refund], [], []]
