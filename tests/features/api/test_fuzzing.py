import json

import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

from tests.support.agent_model import says
from tests.support.loopback import Http
from tests.support.service import REFUND, chat

EXAMPLES = 4
QUICKLY = {"suppress_health_check": list(HealthCheck), "phases": [Phase.generate]}


def fuzz(operation, mode, key):
    @settings(max_examples=EXAMPLES, **QUICKLY)
    @given(operation.as_strategy(generation_mode=mode))
    def call(case):
        case.headers.pop("X-Workspace", None)
        assert case.call(headers={"Authorization": f"Bearer {key}"}).status_code != 500

    call()


def test_schemathesis_finds_no_500(start, remote_embeddings, with_gateway, model):
    client = start(remote_embeddings | with_gateway).operator
    client.write()
    # A made-up Dify address must never be called, so the routes that store or use one are left out.
    schema = schemathesis.openapi.from_url(f"{client.url}/openapi.json").exclude(
        path_regex="^/dify/connections"
    )
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) > 40
    for operation in operations:
        for mode in GenerationMode if operation.body else [GenerationMode.POSITIVE]:
            fuzz(operation, mode, client.key)
    assert model.requests


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=20)
anything = st.recursive(
    scalars,
    lambda x: st.lists(x, max_size=3) | st.dictionaries(st.text(max_size=5), x, max_size=3),
    max_leaves=5,
)


def damaged(sound):
    """The value, with any of its parts missing or replaced."""
    if isinstance(sound, dict):
        fields = {name: damaged(value) for name, value in sound.items()}
        alike = st.fixed_dictionaries(fields) | st.fixed_dictionaries({}, optional=fields)
    elif isinstance(sound, list):
        alike = st.tuples(*map(damaged, sound)).map(list)
    else:
        alike = st.just(sound)
    return st.integers(0, 6).flatmap(lambda n: anything if n == 6 else alike)


TOOL_CALL = {
    "index": 0,
    "id": "c",
    "type": "function",
    "function": {"name": "find", "arguments": "{}"},
}
REQUEST = {
    "model": "m",
    "user": "ann",
    "tools": [{"type": "function", "function": {"name": "find", "parameters": {}}}],
    "messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": REFUND["problem"]}]},
        {"role": "assistant", "content": None, "tool_calls": [TOOL_CALL]},
        {"role": "tool", "tool_call_id": "c", "content": "Found"},
    ],
}
COMPLETION = {
    "id": "chatcmpl-1",
    "choices": [
        {
            "index": 0,
            "finish_reason": "stop",
            "message": says("Soon.") | {"tool_calls": [TOOL_CALL]},
        }
    ],
    "usage": {"prompt_tokens": 3, "completion_tokens": 1, "total_tokens": 4},
}


def test_the_gateway_passes_any_call_and_any_reply_and_loses_no_step_to_a_crash(
    service, agent, model
):
    def missed():
        metrics = service.operator.get("/metrics").text.splitlines()
        return [line for line in metrics if line.startswith("hindsight_gateway_missed_total")]

    agent.write()
    before = missed()

    @settings(max_examples=80, **QUICKLY)
    @given(damaged(REQUEST), damaged(COMPLETION), st.booleans())
    def call(request, completion, is_stream):
        body = json.dumps(completion).encode()
        if is_stream:
            body = b"data: " + body.replace(b'"message"', b'"delta"') + b"\n\ndata: [DONE]\n\n"
        model.answer = lambda *_: Http(body=iter([body]) if is_stream else body)
        reply = agent.post("/v1/chat/completions", content=json.dumps(request))
        assert (reply.status_code, reply.content) == (200, body)

    try:
        call()
    finally:
        del model.answer
    agent.complete(chat("The last"), stream=True)
    assert missed() == before


LESSON = REFUND | {
    "quote": "Where is my refund?",
    "step": 1,
    "confidence": 0.6,
    "triggers": ["Any news?"],
}
REFLECTION = {
    "cause": "A guess",
    "step": 1,
    "fault": "agent",
    "experiences": [LESSON],
    "served": [{"lesson": 1, "relevant": True}],
}
CHECK = {
    "lesson": 1,
    "why": "It holds",
    "basis": "run",
    "general": True,
    "repeats": ["A"],
    "contradicts": [],
}
EVALUATION = {"passed": False, "score": 40, "issues": ["No date"], "suggestion": "Give one"}


def test_no_reply_of_the_llm_crashes_a_job_or_a_request(admin, llm):
    admin.write()

    @settings(max_examples=20, **QUICKLY)
    @given(
        damaged(REFLECTION),
        damaged({"verdicts": [CHECK], "personal": ["Ann"]}),
        damaged(EVALUATION),
    )
    def call(reflection, second_look, evaluation):
        llm.script(json.dumps(reflection))
        llm.second_look = lambda prompt: json.dumps(second_look)
        run_id = str(len(admin.read("/reflections", limit=500)["items"]))
        admin.retrieve(run_id=run_id)
        assert "crashed" not in admin.reflect(run_id=run_id)["reason"]
        llm.script(json.dumps(evaluation))
        assert admin.send_json("/refine", query="When?", draft="Soon.", mode="light")["answer"]

    call()
