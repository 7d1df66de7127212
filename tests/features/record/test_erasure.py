"""What was erased is gone from every table and file, and does not come back."""

import pytest

from tests.entry.otlp.test_frameworks import KIND, export, span
from tests.support.agent_model import says
from tests.support.fake_dify import KEY
from tests.support.service import REFUND, chat, eventually

pytestmark = pytest.mark.database

IDS = {"X-Run-Id": "r", "X-Conversation-Id": "c"}


@pytest.mark.parametrize("path", ["/users/ann", "/conversations/c", "/runs/r"])
@pytest.mark.parametrize("moment", ["at the model", "answered"])
def test_a_run_that_is_not_in_the_record_yet_never_appears(
    service, admin, agent, model, path, moment
):
    def erase(request=None):
        admin.ok("DELETE", path)
        return says("Within 30 days.")

    said = chat("I lost my sackbut", "Within 30 days.", "Do you sell hats?")
    model.reply = erase if moment == "at the model" else model.reply
    agent.complete(said[:1], IDS, user="ann")
    if moment == "answered":
        erase()
    assert "sackbut" not in service.everything_stored()
    assert admin.read("/conversations")["items"] == []
    model.reset()
    agent.complete(said, IDS | {"X-Run-Id": "next"}, user="ann", stream=True)
    assert "sackbut" not in service.everything_stored()
    assert admin.read("/runs/next")["question"] == "Do you sell hats?"


@pytest.mark.parametrize("what", ["users", "conversations", "runs"])
@pytest.mark.parametrize("wrap", ["{}", "Context: none. Question: {}"])
def test_it_does_not_come_back_as_a_later_calls_history(service, admin, agent, model, what, wrap):
    model.reply = lambda request: says("Your pangolin is at the depot.")
    first = agent.complete(chat(wrap.format("I lost my pangolin")), user="ann", stream=True).headers
    names = {"users": "ann", "conversations": first["x-conversation-id"], "runs": first["x-run-id"]}
    admin.ok("DELETE", f"/{what}/{names[what]}")
    model.reply = lambda request: says("We do.")
    said = chat("I lost my pangolin", "Your pangolin is at the depot.", "Do you sell hats?")
    later = agent.complete(said, user="ann", stream=True).headers["x-run-id"]
    assert [x["content"] for x in admin.read(f"/runs/{later}")["messages"]] == [
        "Do you sell hats?",
        "We do.",
    ]
    assert "pangolin" not in service.everything_stored()


def test_another_user_may_still_say_the_same(admin, app):
    said = chat("When do you open?", "At nine.", "And on Sundays?", "At ten.")
    app.send_json("/reflect", messages=said[:2], user="ann")
    admin.ok("DELETE", "/users/ann")
    app.send_json("/reflect", messages=said, user="bob", run_id="r")
    assert len(admin.read("/runs/r")["messages"]) == 4


def test_a_system_prompt_goes_with_its_last_call(service, admin, app):
    said = [{"role": "system", "content": "The customer keeps axolotls."}, *chat("Hi", "Hello.")]
    for run_id in "ab":
        app.send_json("/reflect", messages=said, run_id=run_id)
    admin.ok("DELETE", "/runs/a")
    assert "axolotls" in admin.read("/runs/b")["messages"][0]["content"]
    admin.ok("DELETE", "/runs/b")
    assert "axolotls" not in service.everything_stored()


def test_a_users_lesson_stays_when_a_namesake_run_is_erased(admin, app, llm):
    for user in ("ann", "bob"):
        llm.script(
            {"experiences": [REFUND | {"problem": f"A refund of kind {len(admin.lessons())}"}]}
        )
        app.reflect(run_id="1", user=user)
    assert admin.ok("DELETE", "/users/bob")["experiences"] == 1
    assert [lesson["problem"] for lesson in admin.lessons()] == ["A refund of kind 0"]


def test_spans_that_wait_for_their_trace_are_erased_too(service, admin, app):
    export(app, span("chat", {KIND: "TOOL", "input.value": "I lost my okapi", "user.id": "ann"}))
    assert "okapi" in service.everything_stored()
    admin.ok("DELETE", "/users/ann")
    assert "okapi" not in service.everything_stored()


def test_a_new_rating_does_not_fetch_an_erased_message_again(service, admin, dify):
    message = dify.say("I lost my tapir", seconds_ago=5)
    dify.rate(message, "like")
    connection = admin.send_json("/dify/connections", base_url=dify.url, api_key=KEY)
    admin.send_json(f"/dify/connections/{connection['id']}/sync")
    assert admin.ok("DELETE", "/users/ann")["turns"] == 1
    dify.rate(message, "dislike")
    assert admin.send_json(f"/dify/connections/{connection['id']}/sync")["unmatched"] == 1
    assert "tapir" not in service.everything_stored()


def test_nothing_of_it_stays_in_the_search_index_or_its_files(start, remote_embeddings):
    client = start(remote_embeddings).operator
    for run_id, asked in (("a", "I lost my zeppelin 飞艇"), ("b", "And my hat")):
        client.send_json("/reflect", input=asked, output="Oh.", run_id=run_id, conversation_id="c")
    eventually(lambda: client.read("/conversations", q="zeppelin 飞艇")["items"])
    client.ok("DELETE", "/runs/a")
    found = [len(client.read("/conversations", q=q)["items"]) for q in ("zeppelin", "飞艇", "hat")]
    assert found == [0, 0, 1]
    files = [path.read_bytes() for path in remote_embeddings["data_dir"].glob("hindsight.db*")]
    assert not any(word.encode() in file for file in files for word in ("zeppelin", "飞艇"))
