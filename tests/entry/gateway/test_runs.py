"""Calls become runs and conversations, with or without headers."""

import json
import threading
from itertools import zip_longest

import pytest
import sqlalchemy as sa

from app.core.record.models import Run
from app.entry.gateway.pending import PendingCalls
from tests.entry.otlp.test_frameworks import dify as dify_span
from tests.entry.otlp.test_frameworks import export
from tests.support.agent_model import calls, says
from tests.support.fake_dify import KEY
from tests.support.service import REFUND, REFUND_QUESTION, chat, eventually

SYSTEM = {"role": "system", "content": "You are the assistant of a shop."}


def result(text):
    return {"role": "tool", "tool_call_id": "call_0", "content": text}


def booking(name):
    """Three turns. The first and the last are the same for everyone."""
    return [
        *chat("Hi, I want to change my flight", "What is your name?", f"I am {name}"),
        calls(("find", {"who": name})),
        result(f"One booking for {name}"),
        calls(("list_flights", {})),
        result("At nine"),
        *chat("", f"{name}, shall I move it to nine?", "yes", "Done.")[1:],
    ]


def as_dify_rebuilds(messages):
    """The calls of earlier turns get new ids, and the oldest turn drops off."""
    asked = [at for at, message in enumerate(messages) if message["role"] == "user"]
    earlier = json.loads(json.dumps(messages[: asked[-1]]).replace("call_0", "rebuilt"))
    return earlier[asked[-2:][0] :] + messages[asked[-1] :]


def replay(agent, model, conversations, rebuild=list, **fields):
    """Side by side, a call of each in turn. Gives each conversation's run ids, a call each."""
    moments = [
        [(name, said, at) for at, message in enumerate(said) if message["role"] == "assistant"]
        for name, said in conversations.items()
    ]
    run_ids = {name: [] for name in conversations}
    for name, said, at in filter(None, (m for row in zip_longest(*moments) for m in row)):
        model.reply = lambda request, message=said[at]: message
        user = {"user": name} if fields.get("named") else {}
        reply = agent.complete([SYSTEM, *rebuild(said[:at])], stream=at % 3 == 0, **user)
        run_ids[name].append(reply.headers["x-run-id"])
    return run_ids


def conversations_of(service, run_ids):
    query = sa.select(Run.name, Run.conversation_id).where(Run.name.in_(run_ids))
    eventually(lambda: len(service.sql(query)) == len(set(run_ids)))
    found = dict(service.sql(query))
    return [found[id] for id in run_ids]


def shape(ids):
    return [list(dict.fromkeys(ids)).index(id) for id in ids]


@pytest.mark.parametrize("rebuild", [list, as_dify_rebuilds])
@pytest.mark.parametrize("named", [True, False])
@pytest.mark.database
def test_conversations_side_by_side_are_never_mixed(service, agent, model, rebuild, named):
    people = {name: booking(name) for name in ("Ann", "Bob", "Cy")}
    run_ids = replay(agent, model, people, rebuild, named=named)
    talks = [conversations_of(service, ids) for ids in run_ids.values()]
    assert [shape(ids) for ids in run_ids.values()] == [[0, 1, 1, 1, 2]] * 3
    # Without a user, identical openings can't be told apart, so they stay on their own.
    assert [shape(ids) for ids in talks] == [[0] * 5 if named else [0, 1, 1, 1, 1]] * 3
    assert sum(len(set(ids)) for ids in talks) == len({id for ids in talks for id in ids})


def test_headers_name_the_run_and_its_conversation_and_domain(admin, agent, model):
    shop, other = (
        agent.write(domain="商店"),
        agent.write(domain="bank", right_action="Ring the bank"),
    )
    headers = {"X-Run-Id": agent.workspace, "X-Conversation-Id": "c", "X-Domain": "商店".encode()}
    given = agent.complete(chat(REFUND_QUESTION), headers).headers
    assert (given["x-run-id"], given["x-conversation-id"]) == (agent.workspace, "c")
    assert [run["run_id"] for run in admin.read("/conversations/c")["runs"]] == [agent.workspace]
    assert [agent.item(x)["retrieved"] for x in (shop, other)] == [1, 0]


def test_a_dislike_by_the_completions_id_is_reflected_on_without_the_lessons_as_evidence(
    agent, llm
):
    lesson = agent.write()
    completion = agent.complete([SYSTEM, *chat(f"{REFUND_QUESTION} Call 13800138000")]).json()
    agent.send_json("/feedback", run_id=completion["id"], outcome="dislike")
    run = eventually(llm.prompts)[0].partition("one step a line")[2]
    assert "Call [PHONE]" in run and REFUND["right_action"] not in run
    assert agent.item(lesson)["confidence"] == 0.55


def test_a_tool_error_is_reflected_on_once_and_not_if_it_was_made_good(service, agent, model, llm):
    failed = [calls(("find", {})), result("Error: no name")]
    left = [
        *chat("Find my order"),
        *failed,
        *chat("", "Sorry.", "When do you open?", "At nine.")[1:],
    ]
    mended = [
        *chat("Find my parcel"),
        *failed,
        calls(("find", {"a": 1})),
        result("Here"),
        says("Here."),
    ]
    replay(agent, model, {"left": left, "mended": mended})
    eventually(
        lambda: [r["status"] for r in agent.read("/reflections")["items"]].count("skipped") == 2
    )
    service.finish_jobs("close_run")
    assert ["Find my order" in prompt for prompt in eventually(llm.prompts)] == [True]


def test_a_run_that_is_abandoned_after_an_error_is_reflected_on(agent, model, llm):
    said = [
        *chat("Find my order"),
        calls(("find", {})),
        result("Error: no name"),
        calls(("ask", {})),
    ]
    replay(agent, model, {"gone": said})
    assert "tool ERROR: find" in eventually(llm.prompts)[0]


def test_a_react_agents_continue_is_no_new_turn(agent, model, llm):
    action = 'Thought: Look.\nAction:\n```\n{"action": "find", "action_input": {"a": 1}}\n```'
    final = 'Action: {"action": "Final Answer", "action_input": "It is lost."}'
    pad = f"{action}\nObservation: tool invoke error: no such order\n\n"
    ids = []
    for said, reply in ((["Find my order"], action), (["Find my order", pad, "continue"], final)):
        model.reply = lambda request, reply=reply: says(reply)
        ids.append(agent.complete(chat(*said)).headers["x-run-id"])
    assert ids[0] == ids[1]
    assert (
        'ERROR: find({"a": 1}) -> tool invoke error: no such order\n[3] assistant: It is lost.'
        in eventually(llm.prompts)[0]
    )


@pytest.mark.parametrize(
    "text",
    [
        "ping",
        f"You are asked to generate a concise chat title. User Input: {REFUND_QUESTION}",
        f"### Task:\nGenerate a short title summarizing the chat history.\n{REFUND_QUESTION}",
    ],
)
def test_key_checks_and_titles_are_no_runs(agent, model, text):
    agent.write()
    assert "x-run-id" not in agent.complete(chat(text)).headers
    assert model.requests[0]["messages"] == chat(text)
    assert "x-run-id" in agent.complete(chat("Write a title for my essay on refunds")).headers


def test_a_call_that_has_its_lessons_already_gets_no_more(agent, model):
    agent.write()
    messages = [{"role": "system", "content": agent.retrieve()["prompt"]}, *chat(REFUND_QUESTION)]
    assert "x-run-id" not in agent.complete(messages).headers
    assert model.requests[0]["messages"] == messages


def test_shadow_mode_and_the_holdout_hold_for_a_whole_conversation(admin, agent, model):
    lesson = agent.write()
    admin.rules(shadow_mode=True)
    agent.complete(chat(REFUND_QUESTION))
    assert len(model.requests.pop()["messages"]) == 1
    admin.rules(shadow_mode=False, holdout_rate=0.5)
    said = chat(REFUND_QUESTION, "For the jacket?", "yes", "Paid by card?", "yes", "On Friday.")
    replay(agent, model, dict.fromkeys(map(str, range(16)), said), named=True)
    sides = {(r["user"], r["messages"][0] != SYSTEM) for r in model.requests}
    assert len(sides) == 16 and {shown for _, shown in sides} == {True, False}
    effect = agent.read(f"/experiences/{lesson['id']}/effect")
    assert effect["shown_without_outcome"] + effect["withheld_without_outcome"] == 16


@pytest.mark.parametrize("webapp", [False, True])
@pytest.mark.database
def test_a_dify_rating_finds_its_run(admin, agent, dify, llm, webapp):
    lesson = agent.write()
    run_ids = {
        u: agent.complete(chat(REFUND_QUESTION), user=f"id-{u}").headers["x-run-id"]
        for u in ("ann", "bob")
    }
    eventually(lambda: len(agent.read("/reflections")["items"]) == 2)
    dify.rate(dify.say(REFUND_QUESTION, webapp=webapp), "dislike")
    connection = admin.send_json("/dify/connections", base_url=dify.url, api_key=KEY)
    assert admin.send_json(f"/dify/connections/{connection['id']}/sync")["applied"] == 1
    [done] = eventually(lambda: agent.read("/reflections", status="done")["items"])
    assert (done["run_id"], agent.item(lesson)["confidence"]) == (run_ids["ann"], 0.55)
    assert admin.read("/insights")["total"]["without_lessons"]["runs"] == 0
    assert admin.ok("DELETE", "/conversations/c" if webapp else "/users/ann")["retrievals"] == 1


@pytest.mark.database
def test_a_turn_that_is_traced_too_is_one_run(service, admin, agent):
    run_id = agent.complete(chat(REFUND_QUESTION), user="id-ann").headers["x-run-id"]
    eventually(lambda: agent.read("/reflections")["items"])
    about = {"trace_entity_type": "message", "message_id": "m1", "from_end_user_id": "id-ann"}
    export(agent, dify_span("Shop", "CHAIN", REFUND_QUESTION, "Within 30 days.", about, parent=0))
    service.finish_jobs("assemble")
    assert [r["run_id"] for r in agent.read("/reflections")["items"]] == [run_id]
    assert agent.send_json("/feedback", run_id="m1", outcome="like")["run_id"] == run_id


def test_erasing_a_run_erases_its_words_from_the_turns_after_it(service, admin, agent, model):
    [[first, _]] = replay(
        agent, model, {"c": chat("I lost my oboe", "Where?", "On the bus", "Oh.")}
    ).values()
    eventually(lambda: len(agent.read("/reflections")["items"]) == 2)
    admin.ok("DELETE", f"/runs/{first}")
    assert "my oboe" not in service.everything_stored()


def test_a_prompt_around_each_message_hides_no_complaint_and_fakes_no_repeat(
    admin, agent, model, llm
):
    wrap = "Answer the customer's question below politely, briefly and in their language. Question: {}".format
    said = [
        wrap("Where is my parcel?"),
        "Lost.",
        wrap("Do you sell vouchers?"),
        "No.",
        wrap("That is wrong."),
        "Oh.",
    ]
    replay(agent, model, {"c": chat(*said)})
    assert "feedback: " in eventually(llm.prompts)[0] and "vouchers" in llm.prompts()[0]
    outcomes = admin.read("/insights")["total"]["without_lessons"]
    assert (outcomes["failed"], outcomes["asked_again"]) == (1, 0)


def test_two_messages_of_the_users_in_a_row_are_one_turn(service, agent, model):
    context = chat("[The cart is empty]")
    said = [
        *chat("Where is it?"),
        *context,
        says("Lost."),
        *chat("Since when?"),
        *context,
        says("May."),
    ]
    [run_ids] = replay(agent, model, {"c": said}).values()
    assert (shape(run_ids), shape(conversations_of(service, run_ids))) == ([0, 1], [0, 0])


def test_one_workspaces_stalled_runs_hold_up_no_others(service, agent, monkeypatch):
    other, released = service.gateway_key(service.new_workspace().workspace), threading.Event()
    record, stalled = PendingCalls.record, service.workspace_id(agent.workspace)

    def stall_the_first(self, workspace_id):
        if workspace_id == stalled:
            released.wait(60)
        record(self, workspace_id)

    def is_recorded(run_id):
        return bool(service.sql(sa.select(Run.id).filter_by(name=run_id)))

    monkeypatch.setattr(PendingCalls, "record", stall_the_first)
    first, second = (x.complete(chat(REFUND_QUESTION)).headers["x-run-id"] for x in (agent, other))
    eventually(lambda: is_recorded(second))
    assert not is_recorded(first)
    released.set()
    eventually(lambda: is_recorded(first))
