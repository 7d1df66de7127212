"""The model's context may be smaller than the trace's budget."""

from app.kit.text import estimate_tokens
from tests.support.provider import Http
from tests.support.service import REFUND, command

LONG_STEPS = [
    {"tool": "get_refund_status", "output": f"row {n} " + "text " * 400} for n in range(20)
]
TOO_LONG = Http(400, {"error": {"message": "This model's maximum context length is 4096 tokens."}})


def size(chat):
    return estimate_tokens("".join(message["content"] for message in chat["messages"]))


def test_both_prompts_leave_room_for_the_reply(start, llm):
    llm.script({"experiences": [REFUND]})
    assert start(llm_context_tokens=4096).operator.reflect(steps=LONG_STEPS)["experiences"]
    assert 3000 < size(llm.chats[0]) + llm.chats[0]["max_tokens"] <= 4096
    assert estimate_tokens(llm.second_looks[0]) < 3072


def test_a_context_error_cuts_further_and_costs_no_option(app, llm):
    llm.script(lambda body: TOO_LONG if size(body) > 4096 else {"experiences": [REFUND]})
    assert app.reflect(steps=LONG_STEPS)["experiences"][0]["status"] == "active"
    assert len(llm.chats) == 3 and all("response_format" in chat for chat in llm.chats)


def test_a_context_that_nothing_fits_fails_with_the_cause(app, llm):
    llm.script(TOO_LONG)
    reflection = app.reflect(steps=LONG_STEPS)
    assert reflection["status"] == "failed" and "too long" in reflection["reason"]


def test_doctor_notices_a_server_that_cuts_in_silence(remote_embeddings, llm):
    llm.script(lambda body: body["messages"][-1]["content"][-3 * 4096 :])
    unset, too_large, right = (
        command(remote_embeddings | {"llm_context_tokens": tokens}, "doctor")
        for tokens in (None, 32_000, 4096)
    )
    assert (unset.returncode, too_large.returncode, right.returncode) == (0, 1, 0)
    assert "warn context" in unset.stdout and "HINDSIGHT_LLM_CONTEXT_TOKENS" in too_large.stdout
    assert "ok   context" in right.stdout
