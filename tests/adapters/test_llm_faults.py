import json

import pytest
import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st

from app.adapters.llm.errors import UnreadableReply
from app.adapters.llm.replies import object_with
from app.kit.clock import now
from app.kit.jobs import queue
from app.kit.jobs.models import Job
from tests.support.loopback import Http
from tests.support.provider import Held
from tests.support.service import REFUND, eventually

LESSON = {"experiences": [REFUND]}


@pytest.mark.parametrize(
    "reply",
    [
        f'<think>{{"a":1}}</think>Here is what I found.\n```json\n{json.dumps(LESSON)}\n```',
        f'{{"experiences": []}} is wrong, so</think>{json.dumps(LESSON)}',
        f"```json\n{json.dumps([REFUND])}\n```",
        json.dumps(LESSON)[:-1],
    ],
)
def test_the_answer_is_found_among_thoughts_and_prose(app, llm, reply):
    llm.script(reply)
    assert app.reflect()["experiences"][0]["problem"] == REFUND["problem"]


@pytest.mark.parametrize("confidence", ["0.7", 70, "70%", 7])
def test_confidence_is_understood_on_any_scale(app, llm, confidence):
    llm.script(
        {"experiences": [REFUND | {"confidence": confidence, "parameters": "none", "step": "two"}]}
    )
    assert app.reflect()["experiences"][0]["confidence"] == 0.7


@pytest.mark.parametrize(
    "reply",
    [
        "",
        json.dumps({"experiences": [REFUND, REFUND]})[:-30],
        "Nothing to learn",
        '<think>{"experiences": []}',
    ],
)
def test_an_unreadable_reply_fails_after_three_metered_attempts(app, llm, reply):
    llm.script(reply)
    reflection = app.reflect()
    assert (reflection["status"], app.lessons(), len(llm.chats)) == ("failed", [], 3)
    assert (reflection["usage"]["calls"], reflection["usage"]["total_tokens"]) == (3, 360)


@pytest.mark.parametrize("option", ["response_format", "temperature", "max_tokens"])
def test_a_refused_option_is_left_out_and_that_is_remembered(start, llm, option):
    refusal = Http(400, {"error": {"message": f"Unsupported parameter: '{option}'"}})
    llm.script(lambda body: refusal if option in body else LESSON)
    client = start().operator
    assert [client.reflect(run_id=run)["status"] for run in "ab"] == ["done", "done"]
    assert [option in chat for chat in llm.chats] == [True, False, False]
    assert len({"response_format", "temperature", "max_tokens"} & llm.chats[-1].keys()) == 2


def test_a_request_that_is_refused_outright_fails_and_teaches_no_lesson_about_options(app, llm):
    llm.script(Http(400, {"error": {"message": "Context too long"}}))
    reflection = app.reflect()
    assert reflection["status"] == "failed" and "Context too long" in reflection["reason"]
    llm.script(LESSON)
    app.reflect(run_id="next")
    assert "temperature" in llm.chats[0]


def test_retry_after_is_honoured(service, app, llm):
    llm.script(Http(429, headers={"Retry-After": "600"}), LESSON)
    reflection = app.reflect(wait=False)
    waiting = sa.select(Job.run_at).filter_by(subject=reflection["id"], lease=None, postponed=1)
    [(run_at,)] = eventually(lambda: service.sql(waiting))
    assert (run_at - now()).total_seconds() > 500 and len(llm.chats) == 1
    service.sql(sa.update(Job).values(run_at=now()))
    assert app.finished(reflection)["status"] == "done"


def test_jobs_outlast_a_long_outage_and_retrieval_goes_on(service, app, llm):
    lesson = app.write()
    llm.script(Http(503))
    reflection = app.reflect(wait=False)

    def skip_the_wait():
        service.sql(sa.update(Job).filter_by(lease=None).values(run_at=now()))
        queue.work_arrived.set()

    # At the longest pause, 25 attempts are more than an hour.
    eventually(lambda: skip_the_wait() or len(llm.chats) >= 25)
    assert "503" in app.read(f"/reflections/{reflection['id']}")["reason"]
    assert app.found() == [lesson["id"]]
    llm.script(LESSON)
    eventually(lambda: skip_the_wait() or llm.chats)
    assert app.finished(reflection)["status"] == "done"


def test_reflect_answers_while_the_model_is_still_thinking(app, llm):
    llm.script(slow := Held(LESSON))
    reflection = app.reflect(wait=False)
    eventually(lambda: llm.chats)
    assert app.read(f"/reflections/{reflection['id']}")["status"] == "running"
    slow.released.set()
    assert len(app.finished(reflection)["experiences"]) == 1


@given(
    st.text(max_size=60),
    st.lists(st.dictionaries(st.text("abc"), st.text('{}[]"\\x中')), max_size=3),
    st.data(),
)
def test_a_whole_object_is_always_found_and_a_cut_one_never(prose, lessons, data):
    text = json.dumps({"experiences": lessons})
    assert object_with("experiences", f"Well. {prose.replace('{', '')}\n{text}") == {
        "experiences": lessons
    }
    with pytest.raises(UnreadableReply):
        object_with("experiences", text[: data.draw(st.integers(0, len(text) - 1))])
