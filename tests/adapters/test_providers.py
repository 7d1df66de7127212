"""What real providers answer. The errors have the codes and forms that their docs give."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from app.adapters.embeddings import embedder
from app.adapters.index import server
from app.adapters.index.interface import IndexUnavailable
from tests.features.refinement.test_refine import BETTER, DRAFT, refine, verdict
from tests.support.loopback import Http, Loopback
from tests.support.provider import USAGE, Held
from tests.support.service import REFUND, command, eventually, in_process

LESSON = {"experiences": [REFUND]}
OPTIONS = {"response_format", "temperature", "max_tokens"}


def error(status, code, message):
    return Http(status, {"error": {"code": code, "message": message}})


def completion(ending, **message):
    return Http(body={"choices": [{"message": message, "finish_reason": ending}], "usage": USAGE})


def drip():
    for _ in range(1200):
        time.sleep(0.1)
        yield b" "


@pytest.mark.parametrize(
    "fault",
    [
        error(400, "Arrearage", "Access denied, the account is overdue."),
        error(429, "insufficient_quota", "Check your plan."),
        error(402, None, "Payment required"),
    ],
)
def test_jobs_wait_for_an_account_without_credit_and_readyz_names_it(
    start, remote_embeddings, llm, fault
):
    llm.script(fault)
    client = start(remote_embeddings).operator
    reflection = client.reflect(wait=False)
    eventually(lambda: client.read("/readyz")["llm"] == "unavailable")
    assert "out of credit" in client.read("/readyz")["reasons"][0]
    llm.script(LESSON)
    assert client.finished(reflection)["status"] == "done"
    assert client.read("/readyz")["llm"] == "ok"


def test_a_refusal_is_shown_and_paid_for_once(app, llm):
    llm.script(completion("stop", content=None, refusal="I can't help with that."))
    reflection = app.reflect()
    assert "I can't help with that." in reflection["reason"]
    assert (reflection["status"], reflection["usage"]["calls"]) == ("failed", 1)


def test_a_model_that_thinks_gets_one_try_with_more_room(start, remote_embeddings, llm):
    client = start(remote_embeddings, llm_reply_tokens=1000).operator
    thought = completion("length", content="")
    llm.script(thought, LESSON)
    assert client.reflect()["status"] == "done"
    assert [chat["max_tokens"] for chat in llm.chats] == [1000, 4000]
    llm.script(thought)
    assert "HINDSIGHT_LLM_REPLY_TOKENS" in client.reflect(run_id="next")["reason"]
    assert len(llm.chats) == 2


def test_the_limit_goes_under_the_name_that_the_model_asks_for(start, remote_embeddings, llm):
    words = "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
    refusal = error(400, "unsupported_parameter", words)
    llm.script(lambda body: refusal if "max_tokens" in body else LESSON)
    assert start(remote_embeddings).operator.reflect()["status"] == "done"
    assert llm.chats[-1]["max_completion_tokens"] == 4096


@pytest.mark.parametrize(
    "fault",
    [
        error(400, "data_inspection_failed", "The input may be inappropriate."),
        error(400, "context_length_exceeded", "The maximum context length is 8192 tokens."),
        error(400, None, "max_tokens and the prompt exceed the context length."),
    ],
)
def test_an_error_about_the_prompt_drops_no_option(start, remote_embeddings, llm, fault):
    client = start(remote_embeddings).operator
    llm.script(fault, LESSON)
    client.reflect()
    llm.script(LESSON)
    client.reflect(run_id="next")
    assert llm.chats[0].keys() >= OPTIONS


def test_an_answer_that_is_cut_off_is_degraded(app, llm):
    llm.script(completion("length", content="In 2.8, use"))
    reply = refine(app, draft=None, mode="off")
    assert reply["degraded"] and "cut off" in reply["reason"]
    llm.script(verdict(40), completion("length", content=json.dumps({"answer": BETTER})[:20]))
    reply = refine(app)
    assert (reply["answer"], reply["degraded"]) == (DRAFT, True)


def test_a_stop_during_refinement_gives_the_best_version(remote_embeddings, llm):
    llm.script(verdict(40), {"answer": BETTER}, verdict(60), Held({"answer": "Never"}))
    with in_process(remote_embeddings) as service, ThreadPoolExecutor() as pool:
        refining = pool.submit(refine, service.operator)
        eventually(lambda: len(llm.chats) == 4)
        service.process.terminate()
        reply = refining.result()
        service.process.wait(60)
    assert (reply["answer"], reply["degraded"]) == (BETTER, True) and "stopping" in reply["reason"]


def test_refinement_can_have_a_daily_limit(admin, llm):
    llm.script(verdict(90))
    admin.rules(daily_refine_budget=100)
    assert not refine(admin)["degraded"]
    reply, refused = refine(admin), admin.post("/evaluate", json={"query": "a", "answer": "b"})
    assert (reply["answer"], reply["degraded"], len(llm.chats)) == (DRAFT, True, 1)
    assert refused.status_code == 503 and "daily_refine_budget" in refused.text
    admin.rules(daily_refine_budget=None)
    assert not refine(admin)["degraded"]


def test_texts_are_cut_to_what_the_embedding_model_takes(start, remote_embeddings, llm):
    too_long = error(413, 20042, "input must have less than 512 tokens")
    llm.embedding_fault = lambda texts: too_long if max(map(len, texts)) > 512 else None
    client = start(remote_embeddings).operator
    lesson = client.write(problem=(problem := "客户询问退款何时到账，" * 80))
    reply = client.retrieve(problem + "请回答")
    assert ([x["id"] for x in reply["experiences"]], reply["degraded"]) == ([lesson["id"]], None)


def test_a_model_that_loads_slowly_gets_one_patient_call(
    start, remote_embeddings, llm, monkeypatch
):
    monkeypatch.setattr(embedder, "QUERY_SECONDS", 0.5)
    client, is_loaded = start(remote_embeddings).operator, threading.Event()

    waited = []

    def load(texts):
        if not is_loaded.wait(1.5) and texts == ["warm-up"]:
            waited.append(texts)
            is_loaded.set()

    llm.embedding_fault = load
    assert "keywords only" in client.retrieve()["degraded"]
    eventually(lambda: not client.retrieve()["degraded"])
    # On a busy machine a later call may time out too, so only the slow start is counted.
    assert waited == [["warm-up"]]


def test_an_embedding_endpoint_that_drips_holds_neither_a_request_nor_a_stop(
    remote_embeddings, llm
):
    with in_process(remote_embeddings) as service:
        lesson = service.operator.write()
        llm.embedding_fault = lambda texts: Http(body=drip())
        reply = service.operator.retrieve(REFUND["problem"])
        assert reply["experiences"][0]["id"] == lesson["id"] and "Timeout" in reply["degraded"]
    assert service.process.returncode == 0


def test_a_qdrant_that_drips_is_cut_off(monkeypatch):
    monkeypatch.setattr(server, "CALL_SECONDS", 0.5)
    dripping = Loopback()
    dripping.answer = lambda *_: Http(body=drip())
    with pytest.raises(IndexUnavailable, match="TimeoutError"):
        server.ServerIndex(server.connect(dripping.url, None), "test").count()
    assert dripping.hung_up.wait(30)
    dripping.close()


def test_an_error_that_is_bare_text_is_read(start, remote_embeddings, llm):
    lm_studio = Http(400, {"error": "'response_format.type' must be 'json_schema' or 'text'"})
    llm.script(lambda asked: lm_studio if "response_format" in asked else LESSON)
    assert start(remote_embeddings).operator.reflect()["status"] == "done"
    llm.script(Http(400, {"error": "No JSON for you"}))
    assert "No JSON for you" in command(remote_embeddings, "doctor").stdout
    assert "response_format" in llm.chats[0]


def test_jobs_wait_for_a_key_that_gemini_refuses_with_a_400(start, remote_embeddings, llm):
    detail = {"message": "API key not valid.", "details": [{"reason": "API_KEY_INVALID"}]}
    llm.script(Http(400, [{"error": detail}]))
    client = start(remote_embeddings).operator
    reflection = client.reflect(wait=False)
    assert "HINDSIGHT_LLM_API_KEY" in eventually(lambda: client.read("/readyz").get("reasons"))[0]
    llm.script(Http(400, [{"error": {"message": "The role is unknown."}}]))
    assert client.finished(reflection)["reason"].endswith("request: The role is unknown.")


def test_thinking_that_only_the_total_has_is_counted(app, llm):
    usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 900}
    llm.script(
        Http(body={"choices": [{"message": {"content": '{"experiences": []}'}}], "usage": usage})
    )
    assert app.reflect()["usage"]["total_tokens"] == 900


def test_a_qdrant_that_answers_with_an_error_is_quoted():
    class Full(Loopback):
        def answer(self, path, params, body, headers):
            return Http(500, {"status": {"error": "No space left on device"}})

    with (
        closing(Full()) as qdrant,
        pytest.raises(IndexUnavailable, match=r"500: No space left on device$"),
    ):
        server.ServerStore(server.connect(qdrant.url, None), prefix="a").open("b").count()
