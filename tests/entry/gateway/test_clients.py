"""Real clients drive the gateway."""

import asyncio
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest

from tests.support.agent_model import KEY, calls, says
from tests.support.service import REFUND, REFUND_QUESTION, chat, eventually

DIFY_PYTHON = os.environ.get("TEST_DIFY_PYTHON")
EXAMPLES = Path(__file__).parents[3] / "examples"
BOTH = calls(("get_refund_status", {"order": "甲"}), ("get_refund_status", {"order": "乙"}))


def tool_loop(request):
    return says("On Friday.") if request["messages"][-1]["role"] == "tool" else BOTH


def one_run_got_the_lesson(agent, model):
    calls_with_tools = [r for r in model.requests if len(r["messages"]) > 1]
    assert [REFUND["right_action"] in r["messages"][0]["content"] for r in calls_with_tools] == [
        True,
        True,
    ]
    eventually(lambda: "did not fail" in str(agent.read("/reflections")["items"]))
    assert (len(agent.read("/reflections")["items"]), agent.lessons()[0]["retrieved"]) == (1, 1)


def blocking(options, messages):
    return openai.OpenAI(**options).chat.completions.create(model="m", messages=messages)


def streaming(options, messages):
    with openai.OpenAI(**options).chat.completions.stream(model="m", messages=messages) as stream:
        return stream.get_final_completion()


def asynchronous(options, messages):
    async def ask():
        async with (
            openai.AsyncOpenAI(**options) as client,
            client.chat.completions.stream(model="m", messages=messages) as stream,
        ):
            return await stream.get_final_completion()

    # A browser test may have left an event loop running in this thread.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, ask()).result()


@pytest.mark.parametrize("ask", [blocking, streaming, asynchronous])
def test_the_openai_client_with_parallel_tools(agent, model, ask):
    agent.write()
    model.reply, messages = tool_loop, chat(REFUND_QUESTION)
    options = {"base_url": f"{agent.url}/v1", "api_key": agent.key}
    message = ask(options, messages).choices[0].message
    assert [json.loads(call.function.arguments)["order"] for call in message.tool_calls] == [
        "甲",
        "乙",
    ]
    messages += [
        BOTH,
        *({"role": "tool", "tool_call_id": c.id, "content": "Friday"} for c in message.tool_calls),
    ]
    final = ask(options, messages)
    assert (final.choices[0].message.content, final.usage.total_tokens) == ("On Friday.", 40)
    one_run_got_the_lesson(agent, model)


@pytest.mark.skipif(not DIFY_PYTHON, reason="set TEST_DIFY_PYTHON, as .ci/run does")
@pytest.mark.parametrize("mode", ["stream", "blocking"])
def test_difys_own_model_client(agent, model, mode):
    agent.write()
    model.reply = tool_loop
    script = Path(__file__).with_name("ask_as_dify.py")
    arguments = [DIFY_PYTHON, script, f"{agent.url}/v1", agent.key, REFUND_QUESTION, mode]
    done = subprocess.run(arguments, capture_output=True, text=True, timeout=90)
    assert json.loads(done.stdout or "{}") == {"answer": "On Friday.", "messages": 5}, done.stderr
    one_run_got_the_lesson(agent, model)


def converse(example, agent, model, *lines):
    settings = {"HINDSIGHT_URL": agent.url, "HINDSIGHT_KEY": agent.key, "MODEL": "m"}
    settings |= {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": KEY}
    done = subprocess.run(
        [sys.executable, EXAMPLES / example],
        input="\n".join(lines),
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=90,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


ONE_ITEM = {
    "problem": "The user wants to remove one item from an order",
    "wrong_action": "Call cancel_order, which cancels every item",
    "right_action": "Call edit_order with that item",
    "triggers": ["Can you take the hat off my order?"],
    "quote": "is cancelled, with all of its items",
}


def shop_agent(request):
    """It takes the wrong tool unless a lesson tells it better."""
    last, is_taught = (
        request["messages"][-1],
        ONE_ITEM["right_action"] in str(request["messages"][0]),
    )
    if last["role"] == "tool" or "wrong" in last["content"]:
        return says("Done." if last["role"] == "tool" else "Sorry.")
    item = "scarf" if "scarf" in last["content"] else "socks"
    tool = "edit_order" if is_taught else "cancel_order"
    return calls((tool, {"order_id": "1042", "item": item}))


def test_after_a_complaint_the_lesson_arrives_before_the_tool_is_called(agent, model, llm):
    model.reply = shop_agent
    llm.script({"experiences": [ONE_ITEM]})
    first = converse(
        "gateway_agent.py", agent, model, "Remove the socks from order 1042", "That's wrong!"
    )
    [lesson] = eventually(agent.lessons)
    second = converse("gateway_agent.py", agent, model, "Please take the scarf off my order 1042")
    assert "cancel_order:" in first and "edit_order:" in second and "cancel_order:" not in second
    assert (lesson["status"], len(llm.chats)) == ("active", 1)


def test_the_plain_example_learns_too(agent, model, llm):
    llm.script({"experiences": [REFUND | {"right_action": "Give the date of the payment"}]})
    converse("plain_agent.py", agent, model, REFUND_QUESTION, "不对")
    eventually(agent.lessons)
    converse("plain_agent.py", agent, model, "When does my refund arrive?")
    assert "Give the date of the payment" in model.requests[-1]["messages"][0]["content"]
