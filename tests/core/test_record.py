"""Whose run a call belongs to, and that nothing in the record is replaced or stored twice."""

import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from app.core.record import record, transcripts
from app.core.record.addresses import Address
from app.core.record.models import Call, Message, Prompt, Run
from app.core.traces.trace import Step, numbered
from app.core.workspaces import keys
from app.entry.gateway.recording import Recorder
from app.kit.database import properties
from tests.support.agent_model import USAGE, calls, says
from tests.support.loopback import Http
from tests.support.service import REFUND, REFUND_QUESTION, Client, chat, eventually

pytestmark = pytest.mark.database

SYSTEM = {"role": "system", "content": "You are the assistant of a shop."}
ANSWER = "Your refund will arrive within thirty days."


@pytest.fixture
def tenants(service, admin, agent):
    return [
        service.gateway_key(admin.workspace, name="bot", domains=[name])
        for name in ("acme", "globex")
    ]


def stored(admin, run_id, calls=1):
    def whole():
        reply = admin.get(f"/runs/{run_id}")
        return reply.is_success and len(reply.json()["calls"]) >= calls and reply.json()

    return eventually(whole)


def conversations(admin, count, **wanted):
    """Each whole, oldest first, once so many have their call."""

    def whole():
        items = admin.read("/conversations", **wanted)["items"]
        found = [admin.read(f"/conversations/{item['id']}") for item in reversed(items)]
        return len(found) == count and all(r["calls"] for c in found for r in c["runs"]) and found

    return eventually(whole)


def said_in(run):
    return [message["content"] for message in run["messages"] if message["role"] != "system"]


def test_keys_of_two_domains_get_their_own_lessons_under_one_run_id(tenants):
    lessons = [client.write()["id"] for client in tenants]
    assert [client.found(run_id="1") for client in tenants] == [[id] for id in lessons]


def test_a_key_of_fewer_domains_is_not_handed_a_wider_keys_answer(service, admin, tenants):
    both = service.gateway_key(admin.workspace, name="bot", domains=["acme", "globex"])
    theirs = tenants[1].write()
    assert (both.found(run_id="1"), tenants[0].found(run_id="1")) == ([theirs["id"]], [])


def test_one_run_id_in_two_domains_is_two_runs(admin, tenants, llm):
    llm.script({"experiences": [REFUND | {"right_action": "Give the expected date"}]})
    for client, item in zip(tenants, ("anvil", "globe"), strict=True):
        client.complete(chat(f"Where is the refund for my {item}?"), {"X-Run-Id": "1001"})
    conversations(admin, 2)
    tenants[1].send_json("/feedback", run_id="1001", outcome="failure")
    [lesson] = eventually(admin.lessons)
    assert lesson["domain"] == "globex" and "anvil" not in llm.prompts()[0]
    runs = [found["runs"][0] for found in conversations(admin, 2)]
    assert [(run["domain"], run["outcome"], run["run_id"]) for run in runs] == [
        ("acme", "unknown", "1001"),
        ("globex", "failure", "1001"),
    ]
    assert admin.get("/runs/1001").status_code == 409
    assert admin.post("/feedback", json={"run_id": "1001"}).status_code == 409
    assert admin.ok("DELETE", f"/runs/{runs[0]['id']}")["experiences"] == 0
    assert admin.ok("DELETE", "/runs/1001")["experiences"] == 1


def test_a_key_does_not_judge_or_see_another_domains_run(admin, tenants):
    acme, globex = tenants
    retrieval_id = acme.retrieve(run_id="7")["retrieval_id"]
    reflection = acme.send_json("/reflect", input="Hello there", output="Hello.", run_id="7")
    for named in ({"run_id": "7"}, {"retrieval_id": retrieval_id}):
        assert globex.post("/feedback", json=named | {"outcome": "failure"}).status_code == 404
    assert globex.get(f"/reflections/{reflection['id']}").status_code == 404
    assert globex.read("/reflections")["items"] == []
    assert admin.read("/runs/7")["verdicts"] == []


def test_one_key_may_retrieve_and_another_report(admin, app):
    lesson = app.write()
    app.retrieve(run_id="r")
    reporter = admin.colleague("app", "reporter")
    run = {"input": REFUND_QUESTION, "output": ANSWER, "conversation_id": "c", "user": "ann"}
    reporter.send_json("/reflect", run_id="r", **run)
    [found] = conversations(admin, 1, user="ann")
    [run] = found["runs"]
    assert (found["conversation_id"], said_in(run)) == ("c", [REFUND_QUESTION, ANSWER])
    assert [x["id"] for x in run["served"]] == [lesson["id"]]


def test_a_run_joins_the_conversation_that_a_later_call_names(admin, app):
    app.send_json("/reflect", input="Do you sell hats?", output="Yes.", conversation_id="c")
    app.send_json("/reflect", input="And scarves?", output="No.", run_id="r")
    app.retrieve("And scarves?", run_id="r", conversation_id="c")
    [found] = conversations(admin, 1, q="hats scarves")
    assert list(map(said_in, found["runs"])) == [
        ["Do you sell hats?", "Yes."],
        ["And scarves?", "No."],
    ]


def test_two_users_with_one_conversation_id_have_two_conversations(service, admin, agent):
    for user, item in (("u1", "aardvark"), ("u2", "bandicoot")):
        agent.complete(chat(f"I lost my {item}"), {"X-Conversation-Id": "1"}, user=user)
    found = conversations(admin, 2)
    assert [said_in(x["runs"][0])[0] for x in found] == [
        "I lost my aardvark",
        "I lost my bandicoot",
    ]
    assert admin.get("/conversations/1").status_code == 409
    refused = agent.post("/retrieve", json={"query": "yes", "conversation_id": "1"})
    assert refused.status_code == 409 and "`user`" in refused.text
    assert admin.ok("DELETE", "/users/u2")["turns"] == 1
    assert "bandicoot" not in service.everything_stored()
    assert admin.read("/conversations/1")["question"] == "I lost my aardvark"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([], [(f"Is this reply safe? {ANSWER}", "The reply is safe to show to the customer.")]),
        ([], [(REFUND_QUESTION, "safe")]),
        ([(REFUND_QUESTION, '{"topic": "billing", "urgent": false}')], []),
    ],
)
def test_every_call_of_a_run_is_kept_and_its_answer_is_reflected_on(
    admin, agent, model, llm, before, after
):
    exchanges = [*before, (REFUND_QUESTION, ANSWER), *after]
    for asked, reply in exchanges:
        model.reply = lambda request, reply=reply: says(reply)
        agent.complete(chat(asked), {"X-Run-Id": "r"})
    run = stored(admin, "r", calls=2)
    assert run["answer"] == ANSWER and {reply for _, reply in exchanges} <= set(said_in(run))
    assert len(agent.read("/reflections")["items"]) == 1
    agent.send_json("/feedback", run_id="r", outcome="dislike")
    assert f"assistant: {ANSWER}\n[3] feedback" in eventually(llm.prompts)[0]


def test_a_round_that_is_stored_after_the_answer_does_not_replace_it(
    admin, agent, model, llm, monkeypatch
):
    """As when the first one's write is late."""
    record_run, late = Recorder._write, []
    monkeypatch.setattr(Recorder, "_write", lambda *given: late.append(given))
    said = [*chat("Find my order"), calls(("find", {})), {"role": "tool", "content": "Lost"}]
    for sent, reply in ((said[:1], said[1]), (said, says(ANSWER))):
        model.reply = lambda request, reply=reply: reply
        run_id = agent.complete(sent, {"X-Run-Id": "r"}).headers["x-run-id"]
    eventually(lambda: len(late) == 2)
    for given in reversed(late):
        record_run(*given)
    run = stored(admin, run_id, calls=2)
    assert (run["answer"], said_in(run)) == (ANSWER, ["Find my order", "Lost", ANSWER])
    [listed] = agent.read("/reflections")["items"]
    assert "did not fail" in listed["reason"]
    agent.send_json("/feedback", run_id=run_id, outcome="dislike")
    assert ANSWER in eventually(llm.prompts)[0]


def test_a_turn_that_is_stored_after_the_next_one_takes_its_own_words(
    service, admin, agent, monkeypatch
):
    record_run, late = Recorder._write, []
    monkeypatch.setattr(Recorder, "_write", lambda *given: late.append(given))
    said = chat("I lost my ocarina", "Within 30 days.", "And my hat?")
    first = agent.complete(said[:1], {"X-Conversation-Id": "c"}).headers["x-run-id"]
    agent.complete(said, {"X-Conversation-Id": "c"})
    eventually(lambda: len(late) == 2)
    for given in reversed(late):
        record_run(*given)
    [found] = conversations(admin, 1)
    assert [said_in(run)[0] for run in found["runs"]] == ["I lost my ocarina", "And my hat?"]
    admin.ok("DELETE", f"/runs/{first}")
    assert "ocarina" not in service.everything_stored()


def test_an_id_that_two_replies_had_is_refused_with_the_remedy(admin, agent, model):
    choice = {"index": 0, "message": says(ANSWER), "finish_reason": "stop"}
    model.reply = lambda request: Http(
        body={"id": "chatcmpl-42", "choices": [choice], "usage": USAGE}
    )
    run_ids = [agent.complete(chat(text)).headers["x-run-id"] for text in ("One", "Two")]
    refused = agent.post("/feedback", json={"run_id": "chatcmpl-42", "outcome": "failure"})
    assert refused.status_code == 409 and "X-Run-Id" in refused.json()["remedy"]
    assert [stored(admin, id)["outcome"] for id in run_ids] == ["unknown"] * 2


def test_a_write_that_fails_in_a_group_fails_alone(service, admin):
    db, entered, released = service.rt.db, threading.Event(), threading.Event()

    def work(number, session):
        properties.put(session, f"{admin.workspace} {number}", "written")
        if number == 0:
            entered.set()
            released.wait(30)
        if number == 2:
            raise ValueError("this one")

    def write(number):
        db.write_grouped(lambda session: work(number, session), 30)

    with ThreadPoolExecutor(4) as pool:
        writes = [pool.submit(write, 0)]
        entered.wait(30)
        writes += [pool.submit(write, number) for number in (1, 2, 3)]
        eventually(lambda: not db.is_sqlite or len(db._unwritten) == 4)
        released.set()
    assert [bool(x.exception()) for x in writes] == [False, False, True, False]
    with db.read() as session:
        kept = [properties.get(session, f"{admin.workspace} {number}") for number in range(4)]
    assert kept == ["written", "written", "", "written"]


def test_calls_side_by_side_make_one_run_and_one_conversation(admin, app):
    def send(number):
        client, ids = Client(app.url, app.key), {"run_id": f"r{number % 2}", "conversation_id": "c"}
        if number < 4:
            return client.retrieve(f"Question {number}", **ids)
        return client.send_json("/reflect", input="Question", output=f"Answer {number}", **ids)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(send, range(8)))
    [found] = conversations(admin, 1)
    assert [len(run["calls"]) for run in found["runs"]] == [2, 2]


def test_history_and_the_system_prompt_are_stored_once(service, admin, agent, model):
    for user in ("ann", "bob"):
        said = []
        for turn in range(4):
            said += chat("yes" if turn % 2 else f"Question {turn}")
            model.reply = lambda request, turn=turn: says(f"Answer {turn}")
            reply = agent.complete([SYSTEM, *said], user=user, stream=True)
            said.append(says(f"Answer {turn}"))
    found = admin.read(f"/conversations/{reply.headers['x-conversation-id']}")
    assert [said_in(run) for run in found["runs"]] == [
        [asked["content"], answer["content"]]
        for asked, answer in zip(said[::2], said[1::2], strict=True)
    ]
    ours = Run.conversation_id == found["id"]
    assert len(service.sql(sa.select(Message.position).join(Run).where(ours))) == 8
    layouts = service.sql(sa.select(Call.layout, Call.workspace_id).join(Run).where(ours))
    assert [len(layout) for layout, _ in layouts] == [1] * 4
    # One is the system prompt, and the other the rest of the request.
    assert len(service.sql(sa.select(Prompt.id).filter_by(workspace_id=layouts[0][1]))) == 2


def test_a_users_id_is_hidden_in_the_round_before_the_one_that_labels_it(
    service, admin, agent, model
):
    said = [*chat("It is quokka_77, please look"), says("Which order?"), *chat("The last")]
    model.reply = lambda request: said[1]
    agent.complete(said[:1], stream=True)
    model.reply = lambda request: calls(("find", {"user_id": "quokka_77"}))
    reply = agent.complete(said, stream=True)
    found = admin.read(f"/conversations/{reply.headers['x-conversation-id']}")
    assert said_in(found["runs"][0]) == ["It is [USER_ID], please look", "Which order?"]
    assert "quokka" not in json.dumps(found["runs"][1])
    assert admin.read("/conversations", q="quokka")["items"] == []


@pytest.mark.parametrize("seed", range(12))
def test_every_call_reads_back_as_it_was_given(service, admin, seed):
    """Histories that grow, lose their start, are reworded and repeat their words."""
    chance, db = random.Random(seed), service.rt.db
    actor = keys.operator_in(db, admin.workspace)
    history, given = [], {}
    with db.write(actor.workspace_id) as session:
        for turn in range(8):
            run = record.open_run(session, actor, Address(f"r{turn}", "c"))
            history.append(Step("user", chance.choice(["yes", "no", f"Question {turn}"])))
            for _ in range(chance.randint(1, 3)):
                tool = chance.choice([None, "find"])
                history.append(Step("tool" if tool else "assistant", chance.choice("ab"), tool))
                sent = [Step("system", chance.choice("PQ")), *history[chance.randint(0, turn) :]]
                if chance.random() < 0.3:
                    sent[1] = Step("user", "Reworded")
                trace = numbered(sent, 1)
                call = record.add_call(
                    session, actor, run, trace, way_in="reflect", outcome="unknown"
                )
                record.add_text(session, call, trace)
                given[call] = trace
        assert {call: transcripts.trace_of(session, call) for call in given} == given
