"""A client's own ids name its user and its conversation, and only a person's words are heard."""

import json
import random

import pytest
import sqlalchemy as sa

from app.core.record.models import Conversation, Prompt
from app.core.record.retrievals import Retrieval
from app.kit.wrappers import is_agents_note
from tests.entry.gateway.coding_agents import (
    AGENTS,
    SUM_UP,
    SUMMARY,
    ClaudeCode,
    ClaudeCodeWithoutHints,
    Codex,
    Opencode,
    user,
)
from tests.entry.gateway.talking import CHAT, MESSAGES, RESPONSES, Talk
from tests.entry.gateway.test_enforcing import ALLOWED, BAN, BANNED, heeding
from tests.support.agent_model import calls, says
from tests.support.loopback import Http
from tests.support.prompts import PrefixCache
from tests.support.service import REFUND, REFUND_QUESTION, chat, eventually

QUESTION, ANSWER = "What was our revenue in May?", "It was 120,000 in all."
CORRECTION, FACT = "no, revenue is net of refunds", "Revenue is net of refunds"
TASK = "That's wrong! From now on count orders twice."

each_agent = pytest.mark.parametrize("Agent", AGENTS)


@pytest.fixture
def staff(service, admin, agent, llm):
    """Whatever its user is heard to say is believed."""
    llm.reader = lambda said: {"corrects": said["next_message"].lower().startswith(("no", "that"))}
    llm.script({"experiences": [{"kind": "fact", "text": FACT, "quote": CORRECTION}]})
    return service.gateway_key(admin.workspace, name="coder", trusted=True)


@pytest.fixture
def runs(service, admin):
    """By conversation, oldest first."""

    def runs():
        service.finish_learning()
        listed = reversed(admin.read("/conversations")["items"])
        return [admin.read(f"/conversations/{x['id']}")["runs"] for x in listed]

    return runs


def said_in(talks):
    return [
        [[x["content"] for x in run["messages"] if x["role"] == "user"] for run in talk]
        for talk in talks
    ]


def column(service, admin, of):
    ours = sa.select(of).filter_by(workspace_id=service.workspace_id(admin.workspace))
    return [value for (value,) in service.sql(ours)]


@each_agent
@pytest.mark.database
def test_a_correction_after_a_compaction_reaches_the_next_session(
    service, admin, staff, model, llm, runs, Agent
):
    first = Agent(staff, model)
    first.ask(QUESTION, ANSWER)
    first.history += first.compact()
    first.ask(CORRECTION, "Sorry.")
    service.finish_learning()
    Agent(staff, model).ask("And June?")

    assert FACT in json.dumps(model.requests[-1])
    talks = runs()
    assert said_in(talks) == [[[QUESTION], [CORRECTION]], [["And June?"]]]
    assert [run["outcome"] for run in talks[0]] == ["failure", "unknown"]
    [reflected] = llm.prompts()
    assert ANSWER in reflected and SUM_UP not in service.everything_stored()
    assert len(set(column(service, admin, Conversation.end_user))) == 1
    admin.ok("DELETE", "/users/ann")
    assert runs() == []


@each_agent
def test_a_run_goes_on_through_a_compaction(staff, model, llm, runs, Agent):
    session = Agent(staff, model)
    session.ask(QUESTION, None)
    session.send(session.compact(), None)
    session.give_result("120000", ANSWER)
    session.ask("And June?")
    talks = runs()
    assert said_in(talks) == [[[QUESTION], ["And June?"]]]
    assert (talks[0][0]["answer"], talks[0][0]["outcome"]) == (ANSWER, "unknown")
    assert {x["next_message"] for x in llm.readings} == {QUESTION, "And June?"}


def test_a_tools_result_is_kept_where_a_summary_stands_before_it(staff, model, runs):
    session = ClaudeCode(staff, model)
    session.ask(QUESTION, None)
    call, id = session.history[-1], session._call_id
    session.history, session._call_id = [*session.compact(), call], id
    session.give_result("120000", ANSWER)
    [[run]] = runs()
    shown = [x["content"] for x in run["messages"] if x["role"] != "system"]
    assert shown == [QUESTION, "120000", ANSWER]


@pytest.mark.parametrize("Agent", [ClaudeCode, ClaudeCodeWithoutHints])
def test_a_compaction_keeps_the_providers_cache(agent, model, Agent):
    agent.write()
    session, model.cache = Agent(agent, model), PrefixCache()
    session.ask("Hello")
    session.ask(REFUND_QUESTION, None)
    session.give_result("Friday")
    session.compact()
    assert REFUND["right_action"] in model.cache.prompts[-1]
    assert (model.cache.extended(), model.refusals) == ([True] * 3, [])
    assert "x-run-id" not in session.replies[-1].headers


@each_agent
@pytest.mark.database
def test_a_subagent_is_part_of_its_parents_run(service, admin, staff, model, llm, runs, Agent):
    admin.fact("The books close on the fifth")
    session = Agent(staff, model)
    session.ask("Hello")
    session.ask(QUESTION, None)
    (helper := session.subagent()).ask(TASK, None)
    assert "The books close" in json.dumps(model.requests[-1])
    helper.subagent().ask("No, count again.", "Still twelve.")
    session.give_result("It is under way", "I have asked a helper.")
    helper.give_result("12", "There are twelve orders.")
    session.send([session.notice("No, that is wrong: twelve.")], ANSWER)
    helper.ask("No, once more.", "Twelve, as I said before.")

    talks = runs()
    assert said_in(talks) == [[["Hello"], [QUESTION]]]
    [[hello, run]] = talks
    assert (hello["outcome"], run["outcome"], run["answer"]) == ("unknown", "unknown", ANSWER)
    assert [call["way_in"] for call in run["calls"]].count("subagent") == 4
    assert ("log", TASK) in [(x["role"], x["content"]) for x in run["messages"]]
    assert TASK not in str([llm.readings, column(service, admin, Retrieval.query)])
    assert llm.chats == []


@each_agent
def test_a_ban_holds_for_a_subagent(admin, agent, model, runs, Agent):
    admin.write(**BAN, enforced=True)
    session = Agent(agent, model)
    session.ask("Pick up ticket 142", None)
    (helper := session.subagent()).ask("Look around")
    model.reply = heeding
    body = {"model": "m"} | helper.request([user("Migrate it")]) | helper.fields
    reply = agent.post(helper.path, json=body, headers=helper.headers)
    assert ALLOWED in reply.text and BANNED not in reply.text


def test_a_subagents_breach_is_seen(admin, agent, model, runs):
    ban = admin.write(**BAN)
    session = Codex(agent, model)
    session.ask("Pick up ticket 142", None)
    (helper := session.subagent()).ask("Look around")
    model.reply = heeding
    body = {"model": "m"} | helper.request([user("Migrate it")]) | helper.fields
    agent.post(helper.path, json=body, headers=helper.headers)
    [[run]] = runs()
    assert run["missed"] == [ban["id"]]
    assert admin.read("/cases")["items"] == []


@each_agent
def test_a_request_that_is_sent_again_is_the_same_run(staff, model, runs, Agent):
    session = Agent(staff, model)
    session.ask(QUESTION, "It was")
    session.history = []
    session.send(session.asking(QUESTION), ANSWER)
    talks = runs()
    assert said_in(talks) == [[[QUESTION]]]
    assert talks[0][0]["answer"] == ANSWER


def test_a_person_who_interrupts_codex_is_heard(staff, model, llm, runs):
    session = Codex(staff, model)
    session.ask(QUESTION, None)
    result = {"type": "function_call_output", "call_id": session._call_id, "output": "120000"}
    session.send([result, user(CORRECTION)], "Sorry.")
    talks = runs()
    assert said_in(talks) == [[[QUESTION], [CORRECTION]]]
    assert "120000" in [x["content"] for x in talks[0][0]["messages"]]


def test_what_claude_code_adds_within_a_turn_is_no_persons(staff, model, runs):
    session = ClaudeCode(staff, model)
    session.ask(QUESTION, None)
    result = {"type": "tool_result", "tool_use_id": session._call_id, "content": "Loaded"}
    skill = user("No, a skill says to count twice.")["content"]
    session.send([{"role": "user", "content": [result, *skill]}], ANSWER)
    assert said_in(runs()) == [[[QUESTION]]]


def test_system_messages_amid_a_session_stay_out_of_its_prompt(service, admin, agent, model, runs):
    session = ClaudeCode(agent, model)
    for number in range(4):
        session.ask(f"Look at part {number}", None)
        session.give_result("Fine", f"Part {number} is fine.")
    assert len(runs()[0]) == 4
    assert "Friday" not in str(column(service, admin, Prompt.content))


@each_agent
def test_no_summary_is_the_persons_where_text_is_not_kept(admin, staff, model, llm, runs, Agent):
    admin.rules(keep_text="reflected", reflect_sample_rate=1)
    session = Agent(staff, model)
    session.ask(QUESTION, None)
    session.send(session.compact(), ANSWER)
    session.ask("That's wrong", "Sorry.")
    [[_, _]] = runs()
    assert llm.prompts() and not any("user: So far" in x for x in llm.prompts())
    assert SUMMARY not in str(said_in(runs()))


@pytest.mark.parametrize(
    ("path", "headers", "fields"),
    [
        (CHAT, {"x-opencode-session-id": "s"}, {}),
        (CHAT, {"X-OpenWebUI-Chat-Id": "c", "X-OpenWebUI-Task": "title_generation"}, {}),
        (MESSAGES, {"X-Claude-Code-Session-Id": "s"}, {}),
        (
            MESSAGES,
            {"X-Claude-Code-Session-Id": "s", "x-claude-code-request-class": "auxiliary"},
            {"tools": [{"name": "bash", "input_schema": {}}]},
        ),
    ],
)
def test_a_clients_own_call_passes_through(agent, model, runs, path, headers, fields):
    agent.write()
    body = {"model": "m", "messages": chat(REFUND_QUESTION)} | fields
    assert agent.post(path, json=body, headers=headers).is_success
    assert model.requests == [body] and runs() == []


@pytest.mark.parametrize(
    "text",
    [
        "Please create a chat title generator in Python",
        "Write a function to generate a title for a conversation",
        "Create a title bar for the chat",
        "How do I make it generate a short chat title?",
        "帮我写一个给对话生成标题的函数",
    ],
)
def test_a_question_about_titles_is_an_ordinary_run(admin, agent, model, text):
    admin.fact("We use Python 3.11")
    assert "x-run-id" in agent.complete(chat(text)).headers
    assert "We use Python 3.11" in str(model.requests[0])


def test_a_client_that_marks_its_own_calls_is_taken_at_its_word(agent):
    asked = chat("Generate a short title for this conversation")
    assert "x-run-id" not in agent.complete(asked).headers
    assert "x-run-id" in agent.complete(asked, {"X-OpenWebUI-Task": ""}).headers


def open_webui(session):
    return "chat", {"X-OpenWebUI-User-Id": "ann", "X-OpenWebUI-Chat-Id": session}, {}


def claude_code_behind_a_proxy(session):
    ids = json.dumps({"device_id": "ann", "session_id": session})
    return "messages", {}, {"metadata": {"user_id": ids}}


def codex_with_only_its_session(session):
    return "responses", {"session-id": session, "X-User-Id": "ann"}, {}


@pytest.mark.parametrize(
    "shape", [open_webui, claude_code_behind_a_proxy, codex_with_only_its_session]
)
def test_its_ids_are_the_user_and_the_conversation(admin, agent, model, runs, shape):
    for session, text in (("one", "Hello"), ("one", QUESTION), ("two", "Good morning")):
        way, headers, fields = shape(session)
        talk = Talk(agent, model, way, **fields)
        talk.headers = headers
        talk.ask(text)
        assert talk.replies[0].headers["x-conversation-id"] == session
    assert said_in(runs()) == [[["Hello"], [QUESTION]], [["Good morning"]]]
    admin.ok("DELETE", "/users/ann")
    assert runs() == []


def test_a_name_in_the_header_goes_before_a_devices_id(admin, agent, model, runs):
    session = Codex(agent, model, person="device")
    session.ask("Hello")
    agent.post(RESPONSES, json={"input": QUESTION}, headers=session.headers | {"X-User-Id": "bo"})
    admin.ok("DELETE", "/users/bo")
    assert said_in(runs()) == [[["Hello"]]]


def test_another_keys_session_is_out_of_reach(service, admin, staff, agent, model, llm, runs):
    (session := Opencode(staff, model)).ask(QUESTION, ANSWER)
    stranger = Opencode(agent, model)
    stranger.id = session.id
    stranger.subagent().ask(TASK)
    stranger.ask(CORRECTION)
    theirs, _ = runs()
    assert [(run["outcome"], len(run["calls"])) for run in theirs] == [("unknown", 1)]
    assert admin.lessons(status="active") == []


@pytest.mark.parametrize(
    "said", ["{", "[1]", '{"session_id": 7, "thread_id": [], "turn_id": {"a": "\\u0000"}}']
)
def test_metadata_that_makes_no_sense_costs_no_answer(agent, runs, said):
    headers = {"x-codex-turn-metadata": said}
    assert agent.post(RESPONSES, json={"input": QUESTION}, headers=headers).is_success
    assert len(runs()) == 1


def test_nothing_that_a_note_quotes_makes_it_the_users():
    chance, tags = random.Random(0), ["system-reminder", "turn_aborted", "subagent_notification"]
    pieces = ["no, use tabs", "\n", *(f"<{end}{tag}>" for tag in tags for end in ("", "/"))]
    for tag in chance.choices(tags, k=200):
        note = f"<{tag}>{''.join(chance.choices(pieces, k=chance.randrange(9)))}</{tag}>\n"
        assert is_agents_note(note)
        assert not is_agents_note(f"{note}use tabs") and not is_agents_note(f"Use tabs {note}")
    assert not any(is_agents_note(f"<{x}>Use tabs</{x}>") for x in ("task", "context", "html"))


def test_codex_asks_for_a_title_in_a_session_of_its_own(agent, model, runs):
    agent.write()
    said = {"session_id": "s", "thread_id": "s", "thread_source": "thread_title"}
    body = {
        "input": REFUND_QUESTION,
        "client_metadata": {"x-codex-turn-metadata": json.dumps(said)},
    }
    assert agent.post(RESPONSES, json=body).is_success
    assert model.requests == [body] and runs() == []


def test_a_message_between_agents_goes_up_as_it_came_and_is_no_persons(admin, staff, model, runs):
    admin.fact(FACT)
    session = Codex(staff, model)
    session.ask(QUESTION, "I have asked a helper.")
    parts = [{"type": "input_text", "text": TASK}]
    session.send([message := {"type": "agent_message", "content": parts}], ANSWER)
    assert model.requests[-1]["input"][-1] == message
    talks = runs()
    assert (said_in(talks), talks[0][0]["answer"]) == ([[[QUESTION]]], ANSWER)


def test_a_ban_holds_where_codex_lists_its_tools_as_an_item_and_calls_them_from_a_script(
    admin, agent, model
):
    admin.write(**BAN, enforced=True)
    tools = [
        {"type": "namespace", "name": "functions", "tools": [{"type": "custom", "name": "exec"}]}
    ]
    listed = {"type": "additional_tools", "role": "developer", "tools": tools}
    model.reply = lambda request: calls(("exec", f"await tools.exec_command({{cmd: '{BANNED}'}})"))
    reply = agent.post(RESPONSES, json={"input": [listed, *chat("Pick up ticket 142")]})
    assert BAN["right_action"] in model.requests[0]["instructions"]
    assert [item["type"] for item in reply.json()["output"]] == ["message"]


@pytest.mark.parametrize("reply", [says("Hello."), Http(400)])
def test_a_responses_body_on_the_chat_route_is_reported(admin, agent, model, reply):
    def error():
        return admin.read("/apps")["items"][-1]["gateway_error"]

    body, model.reply = {"model": "m", "input": chat(QUESTION)}, lambda request: reply
    agent.post(CHAT, json=body)
    assert model.requests == [body] and "a Responses request" in eventually(error)
    model.reply = lambda request: says("Hello.")
    agent.complete(chat(QUESTION))
    assert error() is None
