import pytest
import sqlalchemy as sa

from app.core.record.models import Run
from tests.support.service import REFUND, REFUND_QUESTION, eventually

pytestmark = pytest.mark.database


def test_a_turn_is_remembered_once_redacted_with_its_answer_until_traces_expire(service, admin):
    def remembered():
        [run] = admin.read("/conversations/c")["runs"]
        return [message["content"] for message in run["messages"]]

    ids, asked = {"conversation_id": "c", "run_id": "r"}, "Call 13800138000 please"
    admin.rules(reflect_sample_rate=0)
    admin.retrieve(asked, **ids)
    admin.retrieve(asked, tool_call="dial", **ids)
    admin.send_json("/reflect", input=asked, output="Mail ann@example.com?", **ids)
    assert remembered() == ["Call [PHONE] please", "Mail [EMAIL]?"]
    service.expire(admin, days=15)
    assert remembered() == []


@pytest.mark.parametrize("path", ["/conversations/talk", "/users/ann@example.com"])
def test_a_conversation_or_a_user_is_erased_with_all_that_it_taught(
    start, remote_embeddings, llm, path
):
    service = start(remote_embeddings)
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
    assert "walrus" in client.item(lesson)["triggers"][0]["text"]
    eventually(lambda: service.sql(sa.select(Run.question).filter_by(name="first")))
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
