"""An answered call is stored before its reply ends, or its loss is shown."""

import gc
import json
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx2
import pytest
import sqlalchemy as sa

from app.core.record.models import Message, PendingCall
from app.core.traces import trace
from app.entry.gateway import history, pending, recording
from app.entry.gateway.calls import LiveCall
from app.entry.gateway.dialogue import MAX_MESSAGE_CHARS
from app.features.record import erasure
from tests.entry.gateway.talking import KEPT, RESPONSES, SENT_WHOLE, Talk
from tests.support import protocols
from tests.support.agent_model import says
from tests.support.loopback import Http
from tests.support.service import REFUND_QUESTION, chat, eventually, in_process


@pytest.fixture
def no_batches(service, monkeypatch):
    """Only a request has calls put into the record."""
    monkeypatch.setattr(pending, "_WAITING", pending._WAITING.where(sa.false()))


def waiting(service):
    return [x.content for x in service.sql(sa.select(PendingCall.content).order_by(PendingCall.id))]


@pytest.mark.database
def test_a_run_can_be_judged_taught_and_erased_the_moment_its_reply_ends(
    service, admin, agent, no_batches
):
    lesson = agent.write()

    def answered():
        id = agent.complete(chat(REFUND_QUESTION), stream=True, user="ann").headers["x-run-id"]
        assert len(waiting(service)) == 1
        return id

    assert (
        agent.send_json("/feedback", run_id=answered(), outcome="like")["changes"][0]["id"]
        == lesson["id"]
    )
    assert "On Friday." in str(admin.send_json(f"/runs/{answered()}/teach", answer="On Friday."))
    answered()
    assert admin.ok("DELETE", "/users/ann")["retrievals"] == 3


@pytest.mark.parametrize("way", [*SENT_WHOLE, *KEPT])
def test_a_call_is_one_transaction_with_only_what_is_new(
    service, admin, agent, model, way, no_batches
):
    talk, commits = Talk(agent, model, way, tools=[{"name": "find"}]), []
    talk.ask("Where is my tuba?", "In Oslo."), talk.ask("And my harp?", None)
    talk.give_result("In Bergen", None)

    def count(connection):
        commits.append(threading.current_thread().name)

    sa.event.listen(service.rt.db.engine, "commit", count)
    talk.give_result("Call 13800138000", "On a ship.")
    sa.event.remove(service.rt.db.engine, "commit", count)
    assert sum(name.startswith("write") for name in commits) == 1
    new = waiting(service)[-1]
    assert "Call [PHONE]" in new and not any(x in new for x in ("Oslo", "harp", "Bergen", "shop"))
    run = admin.read(f"/runs/{talk.replies[-1].headers['x-run-id']}")
    assert [x["protocol"] for x in run["calls"]] == [talk.path.split("/")[2]] * 3
    assert [x["role"] for x in run["messages"]] == ["system", "user", "tool", "tool", "assistant"]


@pytest.mark.database
def test_every_answered_run_survives_a_kill(remote_embeddings, with_gateway, model):
    settings, answered = remote_embeddings | with_gateway, []

    def ask_on(client, number):
        with suppress(httpx2.TransportError):
            for turn in range(1000):
                reply = client.complete(chat(f"Parcel {number}-{turn}?"), stream=number % 2 == 0)
                answered.append(reply.headers["x-run-id"])

    with in_process(settings) as service, ThreadPoolExecutor(32) as pool:
        agent = service.gateway_key()
        for number in range(32):
            pool.submit(ask_on, agent, number)
        eventually(lambda: len(answered) > 150)
        service.process.kill()
    with in_process(settings) as service:
        assert {service.operator.read(f"/runs/{id}")["answer"] for id in answered} == {
            "Within 30 days."
        }


def test_late_writes_are_bounded_in_bytes_and_their_loss_is_shown(
    start, remote_embeddings, with_gateway, model, monkeypatch
):
    service = start(remote_embeddings | with_gateway | {"gateway_retrieval_seconds": 0.1})
    agent, released, write = service.gateway_key(), threading.Event(), recording.Recorder._write
    monkeypatch.setattr(recording, "LATE_BYTES", 2500)
    monkeypatch.setattr(
        recording.Recorder, "_write", lambda *given: released.wait(60) and write(*given)
    )
    assert all(agent.complete(chat(f"Parcel {n} " + "x " * 500)).is_success for n in range(20))
    eventually(lambda: service.operator.read("/readyz").get("unrecorded") == 6)
    assert "could not be stored: 6" in service.operator.read("/readyz")["reasons"][0]
    released.set()
    # Twelve had a thread, and two waited for one.
    eventually(lambda: len(service.operator.read("/conversations")["items"]) == 14)
    eventually(lambda: service.operator.read("/insights")["total"]["unrecorded"] == 6)
    assert service.operator.read("/apps")["items"][0]["tokens_today"] == 20 * 40


@pytest.mark.database
def test_a_call_that_cannot_be_recorded_holds_up_no_other(service, admin, agent, no_batches):
    ids = [agent.complete(chat(f"Parcel {n}?")).headers["x-run-id"] for n in range(3)]
    service.sql(
        sa.update(PendingCall).where(PendingCall.content.contains(ids[1])).values(content="{}")
    )
    assert [admin.get(f"/runs/{id}").status_code for id in ids] == [200, 404, 200]
    eventually(lambda: admin.read("/insights")["total"]["unrecorded"] == 1)
    # The service is shared, and other tests expect it to be ready.
    service.rt.meter._unrecorded.clear()


@pytest.mark.parametrize("stream", [False, True])
def test_no_body_is_held_once_its_reply_has_ended(agent, model, stream, monkeypatch):
    calls, init = [], LiveCall.__init__
    monkeypatch.setattr(
        LiveCall, "__init__", lambda *given: init(*given) or calls.append(weakref.ref(given[0]))
    )
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "aB3" * 10**6}}
    # The collector seldom runs in a process that makes few objects, however large they are.
    gc.disable()
    try:
        for _ in range(5):
            agent.complete(
                chat([{"type": "text", "text": "What is this?"}, picture]), stream=stream
            )
        eventually(lambda: len(calls) == 5 and sum(ref() is not None for ref in calls) <= 1, 5)
    finally:
        gc.enable()


def test_of_a_huge_message_only_what_is_kept_is_redacted(admin, agent, monkeypatch):
    sizes, redact, half = [], trace.redact, MAX_MESSAGE_CHARS // 2
    monkeypatch.setattr(
        trace, "redact", lambda text, ids: sizes.append(len(text)) or redact(text, ids)
    )
    secrets = " sk-aaaaaaaaaaaaZZZZZZZZ" * 500
    text = (
        "Ring 13800138000. "
        + "so " * (half // 3)
        + secrets
        + "on " * 7 * 10**6
        + secrets
        + "at " * (half // 3)
    )
    run = admin.read(f"/runs/{agent.complete(chat(text)).headers['x-run-id']}")
    stored = run["messages"][0]["content"]
    assert (
        stored.startswith("Ring [PHONE]. so") and stored.endswith("at at ") and "ZZZ" not in stored
    )
    assert sum(sizes) < 2 * MAX_MESSAGE_CHARS and len(stored) < MAX_MESSAGE_CHARS + 10


@pytest.mark.parametrize("way", ["chat", "previous_response_id"])
def test_an_id_that_is_labelled_later_is_hidden_in_what_was_stored(
    service, admin, agent, model, way
):
    talk = Talk(agent, model, way)
    talk.ask("I am noor_k_7305", "Hello."), talk.ask("Find my order", None)
    talk.give_result('{"user_id": "noor_k_7305"}', "Found."), talk.ask("Thanks, says noor_k_7305")
    assert talk.recorded(admin)[0][0] == "I am [USER_ID]"
    assert "noor_k_7305" not in service.everything_stored()


def test_an_approval_of_a_providers_tool_is_part_of_the_run(admin, agent, model):
    asked = {
        "type": "mcp_approval_request",
        "id": f"mcpr_{agent.workspace}",
        "name": "refund",
        "arguments": "{}",
    }
    model.reply = lambda request: Http(body=protocols.response(says("")) | {"output": [asked]})
    first = agent.post(RESPONSES, json={"input": "Refund my tuba"})
    talk = Talk(agent, model, "previous_response_id")
    talk.last_id = first.json()["id"]
    talk.send(
        [{"type": "mcp_approval_response", "approval_request_id": asked["id"], "approve": True}],
        "Refunded.",
    )
    talk.send([], "Anything else?"), talk.ask("No, thanks")
    assert {reply.headers["x-run-id"] for reply in talk.replies[:2]} == {first.headers["x-run-id"]}
    assert talk.recorded(admin) == [
        ["Refund my tuba", '{"approve": true}', "Refunded.", "Anything else?"],
        ["No, thanks", "Certainly."],
    ]


@pytest.mark.parametrize("stream", [False, True])
def test_a_compaction_is_counted_and_is_no_answer(admin, agent, model, stream):
    whole = protocols.anthropic(says("In Oslo."))
    own = {"type": "message", "input_tokens": 100, "output_tokens": 10}
    usage = own | {
        "iterations": [{"type": "compaction", "input_tokens": 180_000, "output_tokens": 3500}, own]
    }
    block = {"type": "compaction", "content": "A summary of it all"}
    first, *middle, _, last = protocols.anthropic_events(whole | {"usage": own})
    added = [
        {"type": "content_block_start", "index": -1, "content_block": block},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
    ]
    events = [first, *middle, *(f"data: {json.dumps(x)}\n\n".encode() for x in added), last]
    whole |= {"usage": usage, "content": [block, *whole["content"]]}
    model.reply = lambda request: Http(body=iter(events) if stream else whole)
    reply = agent.post("/v1/messages", json={"messages": chat("Where is my tuba?")})
    assert admin.read(f"/runs/{reply.headers['x-run-id']}")["answer"] == "In Oslo."
    assert admin.read("/apps")["items"][-1]["tokens_today"] == 183_610


@pytest.mark.database
def test_a_long_conversation_is_erased_in_short_transactions_of_one_size(
    service, admin, agent, model, monkeypatch
):
    def erased(turns):
        """The rows that each of its transactions read."""
        talk, rows, erase_runs = (
            Talk(agent, model, "previous_response_id", user=f"u{turns}"),
            [],
            erasure._erase_runs,
        )

        def counting(marks, *given):
            rows.append(0)
            sa.event.listen(
                marks.session, "loaded_as_persistent", lambda *_: rows.append(rows.pop() + 1)
            )
            erase_runs(marks, *given)

        for number in range(turns):
            talk.ask(f"Is xylophone {number} here?")
        with monkeypatch.context() as patch:
            patch.setattr(erasure, "_erase_runs", counting)
            assert admin.ok("DELETE", f"/users/u{turns}")["turns"] == turns
        return rows

    admin.rules(reader_sample_rate=0)
    short, long = erased(20), erased(60)
    assert len(long) == 3 * len(short) == 6 and max(long) == max(short)
    assert not service.sql(sa.select(Message.position).where(Message.text.contains("xylophone")))


@pytest.mark.parametrize("is_erased", [False, True])
def test_answers_that_come_back_as_references_keep_their_turns_apart(
    service, admin, agent, model, is_erased
):
    talk, questions = Talk(agent, model, "responses"), ["My zebrafish?", "My harp?", "My lute?"]
    for number, question in enumerate(questions):
        if is_erased and number == 1:
            admin.ok("DELETE", f"/runs/{talk.replies[0].headers['x-run-id']}")
        talk.ask(question)
        talk.history[-2:] = [{"type": "item_reference", "id": x["id"]} for x in talk.history[-2:]]
    assert talk.recorded(admin) == [[x, "Certainly."] for x in questions[is_erased:]]


def test_a_call_whose_predecessor_was_erased_meanwhile_leaves_no_lasting_gap(
    service, admin, agent, model
):
    talk = Talk(agent, model, "chat")
    talk.ask("My tuba?"), talk.ask("My capybara?")
    erase = f"/runs/{talk.replies[-1].headers['x-run-id']}"
    model.reply = lambda request: admin.ok("DELETE", erase) and says("In Rome.")
    agent.send_json(talk.path, **talk.request(chat("My lute?")))
    admin.read("/conversations")
    talk.history += chat("My lute?", "In Rome.")
    talk.ask("My drum?")
    run = admin.read(f"/runs/{talk.replies[-1].headers['x-run-id']}")
    assert (
        run["messages"][0]["content"] == talk.rules
        and "capybara" not in service.everything_stored()
    )


@pytest.mark.parametrize("kind", ["choices", "calls"])
def test_a_stream_that_finishes_more_than_once_is_recorded_whole(admin, agent, model, kind):
    seen = threading.Semaphore(0)

    def stream():
        for n, name in enumerate(["first", "second"]):
            call = {"index": n, "id": name, "function": {"name": name, "arguments": "{}"}}
            delta = {"content": name} if kind == "choices" else {"tool_calls": [call]}
            choice = {"index": n * (kind == "choices"), "delta": delta, "finish_reason": "stop"}
            yield f"data: {json.dumps({'choices': [choice]})}\n\n".encode()
            seen.acquire(timeout=30)
        yield b"data: [DONE]\n\n"

    model.reply = lambda request: Http(body=stream())
    body = {"messages": chat("Name a tuba"), "n": 1 + (kind == "choices")}
    with agent.stream("POST", "/v1/chat/completions", json=body) as reply:
        for _ in reply.iter_bytes():
            seen.release()
    said = str(admin.read(f"/runs/{reply.headers['x-run-id']}")["messages"])
    assert "first" in said and "second" in said


def test_calls_that_differ_only_in_an_arguments_value_have_other_digests():
    def with_status(status):
        block = {"type": "tool_use", "name": "set", "input": {"status": status}}
        return history.digest_of([{"role": "assistant", "content": [block]}])

    assert with_status("open") != with_status("closed")


def test_text_that_is_not_to_be_kept_is_in_no_file_once_it_is_recorded(
    start, remote_embeddings, with_gateway, model
):
    operator = start(remote_embeddings | with_gateway).operator
    operator.rules(keep_text="reflected", reflect_sample_rate=0)
    operator.complete(chat("My zebrafish is ill"))
    assert operator.read("/conversations")["items"]
    files = list(remote_embeddings["data_dir"].glob("hindsight.db*"))
    eventually(lambda: not any(b"zebrafish" in path.read_bytes() for path in files), 5)
