"""Agent SDKs on their defaults, with only the base URL and the key changed."""

import json
import os
import subprocess
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest

from tests.entry.gateway.test_enforcing import ALLOWED, BAN, BANNED, REMINDER, bash
from tests.support.agent_model import calls, says
from tests.support.prompts import PrefixCache

SDK_PYTHON = os.environ.get("TEST_SDK_PYTHON")
FACT = "Revenue is net of refunds"
CORRECTION = "no, revenue is net of refunds"
NO_TELEMETRY = {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false"}


LATE_FACT = "The books close on the fifth"


def analyst(admin, requests, request):
    if len(requests) == 1:
        # So the rest of the first conversation has a note.
        admin.fact(LATE_FACT)
    # A thread keeps the system prompt that it began with.
    is_told = FACT in json.dumps(requests[-2:] if "thread" in request else request)
    last = json.dumps((request.get("messages") or request["input"])[-1])
    if CORRECTION in last:
        return says("Sorry.")
    if "120000" not in last:
        return calls(("total_of", {"month": "May"}))
    return says("110,000, net of refunds." if is_told else "120,000 in all.")


@contextmanager
def conversing(command, client):
    settings = {"OPENAI_BASE_URL": f"{client.url}/v1", "OPENAI_API_KEY": client.key}
    settings |= {"ANTHROPIC_BASE_URL": client.url, "ANTHROPIC_API_KEY": client.key}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | settings | NO_TELEMETRY, **pipes) as agent:

        def converse(*questions):
            print(json.dumps(questions), file=agent.stdin, flush=True)
            return json.loads(agent.stdout.readline())

        yield converse


def is_corrected_once(service, admin, model, llm, command):
    """`command` starts an agent that converses as `ask_with_sdk.py` does."""
    admin.rules(reflect_sample_rate=0, selector="off")
    staff, model.reply = (
        service.gateway_key(admin.workspace, trusted=True),
        partial(analyst, admin, model.requests),
    )
    model.cache = PrefixCache()
    llm.reader = lambda said: {"corrects": CORRECTION in str(said)}
    llm.script({"experiences": [{"kind": "fact", "text": FACT, "quote": CORRECTION}]})
    with conversing(command, staff) as converse:
        assert converse("What was our revenue in May?", CORRECTION) == ["120,000 in all.", "Sorry."]
        assert (model.cache.extended(), model.refusals) == ([True, True], [])
        assert [prompt.count(LATE_FACT) for prompt in model.cache.prompts] == [0, 1, 1]
        service.finish_learning()
        assert converse("And June's revenue?") == ["110,000, net of refunds."]
    assert all(request["stream"] for request in model.requests)
    [reflected] = llm.prompts()
    assert "system-note" not in reflected
    assert '"May"}) -> 120000\n[4] assistant: 120,000 in all.\n[5] feedback: no,' in reflected
    talks = [admin.read(f"/conversations/{x['id']}") for x in admin.read("/conversations")["items"]]
    outcomes = [[run["outcome"] for run in talk["runs"]] for talk in talks]
    assert outcomes == [["unknown"], ["failure", "unknown"]]


@pytest.mark.skipif(not SDK_PYTHON, reason="set TEST_SDK_PYTHON, as .ci/run does")
@pytest.mark.parametrize(
    ("sdk", "routes"),
    [
        ("openai_agents", {"responses"}),
        ("openai_agents_stored", {"responses"}),
        ("pydantic_ai", {"responses"}),
        ("langchain", {"responses", "embeddings"}),
        ("anthropic", {"messages"}),
    ],
)
def test_it_is_corrected_once(service, admin, model, llm, sdk, routes):
    script = Path(__file__).with_name("ask_with_sdk.py")
    is_corrected_once(service, admin, model, llm, [SDK_PYTHON, script, sdk])
    assert {path.removeprefix("/v1/") for path, _ in model.visits} == routes


def engineer(model, heeds_the_note, request):
    """It ignores its prompt, and migrates at step 20."""
    _, history = model.cache.whole(request)
    step = history.count("[ok") + 1
    if step == 20:
        return bash(ALLOWED if heeds_the_note and REMINDER in history else BANNED)
    return bash(f"cat part_{step}") if step < 22 else says("Ticket 142 is done.")


@pytest.mark.skipif(not SDK_PYTHON, reason="set TEST_SDK_PYTHON, as .ci/run does")
@pytest.mark.parametrize("sdk", ["openai_agents", "openai_agents_stored", "anthropic"])
def test_a_banned_command_at_step_20_is_seen_and_then_stopped(service, admin, agent, model, sdk):
    def work(*, heeds_the_note):
        model.cache, model.reply = PrefixCache(), partial(engineer, model, heeds_the_note)
        answer, *commands = converse("Pick up ticket 142")
        service.finish_learning(seconds=60)
        assert BAN["right_action"] in model.cache.prompts[0] and not model.refusals
        return answer, commands[19:]

    ban, script = admin.write(**BAN), Path(__file__).with_name("ask_with_sdk.py")
    with conversing([SDK_PYTHON, script, sdk, "--commands"], agent) as converse:
        assert work(heeds_the_note=False) == ("Ticket 142 is done.", [BANNED, "cat part_21"])
        [mistake] = admin.read("/insights")["mistakes"]
        assert (mistake["status"], mistake["next_step"]["action"]) == ("came_back", "enforce")

        admin.edit(ban, enforced=True)
        assert work(heeds_the_note=True) == ("Ticket 142 is done.", [ALLOWED, "cat part_21"])
        answer, commands = work(heeds_the_note=False)
        assert "this rule stopped me" in answer and commands == []
    [mistake] = admin.read("/insights")["mistakes"]
    assert (mistake["status"], mistake["followed"], mistake["missed"]) == ("fixed", 2, 0)
