"""A call that offers tools opens with the lessons that guard them."""

import os

import pytest

from app.core.knowledge.prompt import NOTE_START
from tests.entry.gateway.talking import KEPT, SENT_WHOLE, Talk
from tests.support.prompts import PrefixCache
from tests.support.service import REFUND, REFUND_QUESTION, chat, eventually

TASK = "Pick up ticket 142"
BAN = {
    "problem": "A change needs a database migration",
    "wrong_action": "Run it on prod",
    "right_action": "Migrate staging, and leave prod to the release",
    "tool": "bash",
}
MAKE = {
    "problem": "The tests are to be run",
    "wrong_action": "Run `pytest`",
    "right_action": "Use `make test`",
    "tool": "bash",
}


@pytest.fixture
def model(model):
    model.cache = PrefixCache()
    return model


@pytest.fixture
def admin(admin):
    admin.rules(write_hints=False, reader_sample_rate=0)
    return admin


def with_shell(agent, model, way="chat", **fields):
    if way == "chat":
        tool = {"type": "function", "function": {"name": "Bash"}}
    elif way in ("messages", "thread"):
        tool = {"type": "bash_20250124", "name": "bash"}
    else:
        tool = {"type": "namespace", "name": "box", "tools": [{"type": "function", "name": "bash"}]}
    return Talk(agent, model, way, tools=[tool], **fields)


@pytest.mark.parametrize("way", [*SENT_WHOLE, *KEPT])
def test_a_ban_is_in_the_prompt_at_step_twenty(admin, agent, model, way):
    admin.write(**BAN)
    assert BAN["right_action"] not in Talk(agent, model, way).ask(TASK)
    talk = with_shell(agent, model, way)
    prompts = [talk.ask(TASK, None), *(talk.give_result(f"File {n}", None) for n in range(19))]
    assert [x.count(BAN["right_action"]) for x in prompts] == [1] * 20
    assert model.cache.extended()[1:] == [True] * 19 and not model.refusals


def test_the_lesson_on_make_test_comes_before_the_failure_and_only_once(admin, agent, model):
    admin.write(**MAKE)
    talk = with_shell(agent, model)
    assert MAKE["right_action"] in talk.ask(TASK, None)
    talk.give_result("Error: pytest could not run the tests")
    assert NOTE_START not in talk.ask(MAKE["problem"])


def test_what_conversations_share_comes_first(admin, agent, model):
    admin.fact("Delivery takes three days"), admin.write(), admin.write(**BAN), admin.write(**MAKE)
    admin.fact("Anna likes tea", only_for="agent", for_user="anna")
    first = with_shell(agent, model, user="anna").ask(REFUND_QUESTION)
    second = with_shell(agent, model).ask(MAKE["problem"])
    shared = os.path.commonprefix([first, second])  # noqa: RUF071
    assert all(x in shared for x in ("three days", BAN["right_action"], MAKE["right_action"]))
    assert "tea" in first and REFUND["right_action"] in first


@pytest.mark.parametrize("way", [*SENT_WHOLE, *KEPT])
def test_a_new_guard_comes_as_a_note(admin, agent, model, way):
    talk = with_shell(agent, model, way)
    talk.ask(TASK, None)
    if way == "thread":
        del talk.fields["tools"]
    admin.write(**BAN)
    assert BAN["right_action"] in talk.give_result("File 1", None).partition(NOTE_START)[2]
    assert way == "thread" or model.cache.extended() == [True]


def test_one_that_is_taken_away_leaves_at_once(admin, agent, model):
    ban, talk = admin.write(**BAN), with_shell(agent, model)
    talk.ask(TASK, None)
    admin.ok("DELETE", f"/experiences/{ban['id']}")
    assert BAN["right_action"] not in talk.give_result("File 1")


def test_a_conversation_shows_what_it_was_given(admin, agent, model):
    ban, talk = admin.write(**BAN), with_shell(agent, model)
    talk.ask(TASK)
    admin.edit(ban, right_action="Ask first")
    [run] = admin.read(f"/conversations/{talk.replies[0].headers['x-conversation-id']}")["runs"]
    assert (run["served"], run["facts"]) == ([], [])
    assert [BAN["right_action"] in x["text"] for x in run["guards"]] == [True]
    assert [x["id"] for x in admin.read(f"/experiences/{ban['id']}/runs")["items"]] == [run["id"]]


def test_a_replay_opens_with_them_too(admin, agent, model):
    admin.write(**BAN)
    tools = [{"type": "function", "function": {"name": "bash"}}]
    admin.send_json("/cases", messages=chat(TASK), tools=tools, expected="Within 30 days.")
    path = f"/replays/{admin.send_json('/replays', model='m')['id']}"
    eventually(lambda: admin.read(path)["finished_at"])
    assert BAN["right_action"] in model.cache.prompts[0]


def test_what_the_draw_withholds_is_not_in_the_opening(admin, agent, model):
    admin.write(**BAN), admin.rules(holdout_rate=0.3)
    sides = set()
    for n in range(20):
        talk = with_shell(agent, model)
        had = BAN["right_action"] in talk.ask(f"{TASK} for team {n}")
        assert (BAN["right_action"] in talk.ask(BAN["problem"])) == had
        runs = admin.read(f"/conversations/{talk.replies[1].headers['x-conversation-id']}")["runs"]
        assert [len(x["guards"]) for x in runs] == [had, had]
        assert (len(runs[1]["served"]), len(runs[1]["withheld"])) == (had, not had)
        sides.add(had)
    assert sides == {True, False}
