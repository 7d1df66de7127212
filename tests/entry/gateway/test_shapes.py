"""Real traffic's shapes make no false run and no false failure."""

import json

import pytest
import sqlalchemy as sa

from app.core.record.models import Message
from app.core.traces import trace
from tests.entry.gateway.test_runs import SYSTEM, conversations_of, result, shape
from tests.support.agent_model import calls, says
from tests.support.loopback import Http
from tests.support.service import REFUND_QUESTION, chat, eventually

ANSWER = "Refunds arrive within thirty days."
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


@pytest.fixture
def ask(agent, model):
    """One call, which the model answers as given. Returns its run's id."""

    def ask(messages, reply=ANSWER, headers=None, **fields):
        model.reply = lambda request: says(reply) if isinstance(reply, str) else reply
        return agent.complete(messages, headers, **fields).headers.get("x-run-id")

    return ask


def outcomes(service, admin, runs):
    """By conversation, oldest first, once so many runs are stored."""
    eventually(lambda: len({x["run_id"] for x in admin.read("/reflections")["items"]}) >= runs)
    service.finish_learning()
    talks = [admin.read(f"/conversations/{x['id']}") for x in admin.read("/conversations")["items"]]
    return [[run["outcome"] for run in talk["runs"]] for talk in reversed(talks)]


def system(text):
    return {"role": "system", "content": text}


@pytest.mark.parametrize("whose", [{"headers": {"X-Conversation-Id": "c"}}, {"user": "ann"}])
@pytest.mark.parametrize("has_prompts", [True, False])
@pytest.mark.database
def test_a_classifier_an_answer_and_a_formatter_are_one_run(
    service, admin, ask, llm, whose, has_prompts
):
    def step(order, text):
        return [system(order), *chat(text)] if has_prompts else chat(f"{order}: {text}")

    history, ids = [SYSTEM], []
    for question, answer in (
        (REFUND_QUESTION, ANSWER),
        ("That's wrong", "I am sorry to hear that."),
    ):
        history += chat(question)
        ids.append(ask(step("Classify the message", question), "billing", **whose))
        ids.append(ask(history, answer, **whose))
        ids.append(ask(step("Make this polite", answer), f"Dear customer! {answer}", **whose))
        history.append(says(f"Dear customer! {answer}"))
    assert shape(ids) == [0, 0, 0, 1, 1, 1]
    assert outcomes(service, admin, 2) == [["failure", "unknown"]]
    [reflected] = llm.prompts()
    assert f"user: {REFUND_QUESTION}\n[3] assistant: {ANSWER}\n" in reflected
    first = admin.send_json(f"/runs/{ids[0]}/teach", confirm=True)
    assert f"Dear customer! {ANSWER}" in str(first) and f"'{REFUND_QUESTION}'" in str(first)


def test_an_app_that_sends_no_history_or_a_transcript_has_a_run_for_each_message(ask):
    headers, first = {"X-Conversation-Id": "c"}, "Show revenue by region"
    told = "The following is a friendly talk between a person and a machine.\n" * 2
    ids = [
        ask([SYSTEM, *chat(text)], headers=headers)
        for text in (first, f"{first} and product", f"You said: {ANSWER} No.")
    ]
    assert shape(ids) == [0, 1, 2]
    said = [f"Human: {first}", f"Human: {first}\nAI: {ANSWER}\nHuman: And in May?"]
    assert shape([ask(chat(told + text), headers={"X-Conversation-Id": "d"}) for text in said]) == [
        0,
        1,
    ]


def test_a_user_who_opens_two_conversations_alike_has_two(service, ask):
    ids = [ask([SYSTEM, *chat(REFUND_QUESTION)], user="ann") for _ in range(2)]
    assert shape(conversations_of(service, ids)) == [0, 1]


TRANSCRIPT = f"### Chat History:\n<chat_history>\nUSER: {REFUND_QUESTION}\nASSISTANT: {ANSWER}\n</chat_history>"


@pytest.mark.parametrize(
    "messages",
    [
        chat(f"### Task:\nGenerate 1-3 broad tags for the main themes.\n{TRANSCRIPT}"),
        chat(f"### Task:\nSuggest 3-5 follow-up questions that the user might ask.\n{TRANSCRIPT}"),
        chat(REFUND_QUESTION, ANSWER, "Summarize this conversation as a title"),
        chat(
            REFUND_QUESTION, ANSWER, "Give the above conversation a short title, in its language."
        ),
        chat(REFUND_QUESTION, ANSWER, "请为这段对话生成一个简短的标题"),
    ],
)
def test_a_front_ends_own_calls_pass_through(agent, model, ask, messages):
    agent.write()
    assert ask(messages) is None and model.requests[0]["messages"] == messages


@pytest.mark.parametrize(
    "text",
    [
        f"### Task:\nAnswer from the context.\n<context>A chat history is kept.</context>\n{REFUND_QUESTION}",
        "### Task: write the SQL for May's revenue",
        "Which title did we pick in this conversation?",
        "Our chat widget shows an empty title, how do I fix it?",
        "Write a catchy title for my blog post about chat apps",
        "Start the conversation with a polite title such as Ms.",
    ],
)
def test_a_users_message_that_looks_like_one_is_a_run(ask, text):
    assert ask(chat("Hello", "Hi.", text))


def test_a_complaint_lands_on_the_answer_and_not_on_a_call_in_between(service, admin, ask, llm):
    turn = chat(REFUND_QUESTION, ANSWER)
    ask(turn[:1], user="ann")
    ask([*turn, *chat("Pick an emoji for all of the above")], "💶", user="ann")
    ask([*turn, *chat("That's wrong")], "Sorry.", user="ann")
    assert outcomes(service, admin, 3) == [["failure", "unknown", "unknown"]]
    assert "feedback: That's wrong" in llm.prompts()[0]


@pytest.mark.parametrize(
    "added",
    [
        [{"type": "text", "text": "Here is the screenshot."}, PICTURE],
        "<system-reminder>Be brief.</system-reminder>",
    ],
)
def test_what_an_app_adds_behind_a_tools_result_is_no_turn(service, admin, ask, added):
    messages, ids = chat("Book the room on this page"), []
    for step in range(3):
        ids.append(ask(messages, wanted := calls(("click", {"step": step}))))
        messages += [wanted, result("Done"), {"role": "user", "content": added}]
    assert shape([*ids, ask(messages, "Booked.")]) == [0] * 4
    assert outcomes(service, admin, 1) == [["unknown"]]


def whole(*messages):
    choices = [{"index": n, "message": x, "finish_reason": "stop"} for n, x in enumerate(messages)]
    return Http(body={"id": "a", "choices": choices})


THINKING = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}


@pytest.mark.parametrize(
    ("prefill", "reply", "shown"),
    [
        ([], whole(says([THINKING, {"type": "text", "text": ANSWER}])), ANSWER),
        ([], f"<thought>Hm.</thought>{ANSWER}", ANSWER),
        ([says("Refunds arrive ")], "within thirty days.", ANSWER),
        ([says("Refunds arrive ")], ANSWER, ANSWER),
        ([says("Refunds arrive ")], "within thirty days.", "within thirty days."),
        ([], whole(says("Who knows, it may be never."), says(ANSWER)), ANSWER),
    ],
)
def test_the_answer_is_the_text_that_the_next_turn_shows(
    service, admin, ask, llm, prefill, reply, shown
):
    ask([*chat(REFUND_QUESTION), *prefill], reply)
    eventually(lambda: admin.read("/reflections")["items"])
    ask(chat(REFUND_QUESTION, shown, "That's wrong"), "Sorry.")
    assert outcomes(service, admin, 2) == [["failure", "unknown"]]
    assert f"[2] assistant: {ANSWER}\n[3] feedback: " in llm.prompts()[0]


@pytest.mark.parametrize("headers", [None, {"X-Conversation-Id": "c"}])
def test_a_regenerated_turn_is_the_same_run(service, admin, ask, headers):
    said = chat("Hello there, shop", "Hi.", REFUND_QUESTION, "On Friday.", "And my voucher?")
    opening = [ask(said[:1], "Hi.", headers) for _ in range(2 if headers else 1)]
    second = [ask(said[:3], answer, headers) for answer in ("Soon.", "On Friday.")]
    assert shape([opening[0], opening[-1], *second, ask(said, headers=headers)]) == [0, 0, 1, 1, 2]
    assert outcomes(service, admin, 3) == [["unknown"] * 3]


@pytest.mark.parametrize("where", ["user", "tool", "tool's JSON"])
def test_what_the_app_has_retrieved_itself_is_not_added_again(admin, agent, model, ask, where):
    agent.write()
    admin.fact("退款五天内到账")
    found = agent.retrieve()
    messages = [
        *chat(REFUND_QUESTION),
        calls(("retrieve", {})),
        result(found["prompt"] if where == "tool" else json.dumps(found)),
    ]
    if where == "user":
        messages = chat(f"{found['prompt']}\n\n{REFUND_QUESTION}")
    assert ask(messages) and model.requests[0]["messages"] == messages


def long_talk(turns):
    said = chat(
        *(
            text
            for n in range(turns)
            for text in (f"What about parcel {n}?", f"Parcel {n} is late.")
        )
    )
    said[0]["content"] += " My user_id is ann_4711."
    return [SYSTEM, *said]


@pytest.mark.database
def test_a_long_history_is_read_once_and_still_kept_whole(service, admin, ask, llm, monkeypatch):
    said = [*long_talk(30), *chat("Is ann_4711 known to you?", "Yes, it is.", "That's wrong")]
    ask(said[:-4], said[-4]["content"])
    eventually(lambda: admin.read("/reflections")["items"])
    redacted, hidden = [], trace.hidden
    monkeypatch.setattr(
        trace, "hidden", lambda text, **ids: redacted.append(text) or hidden(text, **ids)
    )
    ask(said[:-2], said[-2]["content"])
    eventually(lambda: len(admin.read("/reflections")["items"]) == 2)
    assert "Yes, it is." in redacted and "Parcel 3 is late." not in redacted
    ask(said, "Sorry.")
    reflected = eventually(llm.prompts)[0]
    assert "[3] assistant: Parcel 0 is late." in reflected
    assert "[62] user: Is [USER_ID] known to you?\n[63] assistant: Yes, it is." in reflected
    stored = sa.select(sa.func.count()).where(Message.text == "Parcel 28 is late.")
    assert service.sql(stored) == [(1,)]


@pytest.mark.database
def test_words_from_both_ends_of_a_long_conversation_are_found(admin, ask):
    def filler(turn):
        return " ".join(f"w{turn}x{n}" for n in range(700))

    said = []
    for turn, word in enumerate(["tuba", "and", "then", "zeppelin"]):
        said += chat(f"My {word}", filler(turn))
        ask(said[:-1], said[-1]["content"])
    ask(chat("A tuba alone"))
    eventually(lambda: len(admin.read("/reflections")["items"]) == 5)
    found = [
        len(admin.read("/conversations", q=q)["items"])
        for q in ("tuba zeppelin w2x699", "tuba", "tuba harp")
    ]
    assert found == [1, 2, 0]
