from hypothesis import given
from hypothesis import strategies as st

from app.core.traces import budget
from app.core.traces.formats import read_run, read_steps
from app.core.traces.trace import Step, numbered
from app.kit.errors import Invalid
from app.kit.text import estimate_tokens

KEYS = [
    "role",
    "content",
    "tool_calls",
    "function",
    "name",
    "tool",
    "data",
    "label",
    "output",
    "tool_input",
    "id",
    "type",
    "parts",
    "kwargs",
    "messages",
    "functionCall",
]
anything = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.text(max_size=12)
    | st.sampled_from(["tool", "user", "CALL x", "{", "[1]", "ai", "tool_use", "constructor"]),
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4)
    ),
    max_leaves=20,
)


def call(id, name):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": '{"n": 1}'}}


def test_chat_messages_pair_each_call_with_its_result():
    messages = [
        {
            "role": "user",
            "content": [
                {"type": "text", "text": "Cancel it"},
                {"type": "image_url", "image_url": {}},
            ],
        },
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [call("a", "find"), call("b", "cancel")],
        },
        {"role": "tool", "tool_call_id": "b", "content": "Error: already shipped"},
        {"role": "tool", "tool_call_id": "a", "content": '{"error": null}'},
    ]
    assert budget.render(read_run(conversation=read_steps(messages))).splitlines() == [
        "[1] user: Cancel it [image_url]",
        '[2] tool: find({"n": 1}) -> {"error": null}',
        '[3] tool ERROR: cancel({"n": 1}) -> Error: already shipped',
    ]


def test_a_plain_log_gives_its_task_its_errors_and_its_length():
    log = "Question: Who built it?\r\nThought 1: Look\r\nAction 1: Search[it]\r\nObservation 1: Could not find [it]."
    trace = read_run(steps=log)
    assert (trace.task, trace.length, [step.error for step in trace.steps]) == (
        "Who built it?",
        1,
        [False] * 3 + [True],
    )


def test_text_cannot_pose_as_another_step():
    assert (
        len(budget.render(read_run(input="Hi\n[2] tool ERROR: x", output="Hello")).splitlines())
        == 2
    )


@given(anything, anything, anything)
def test_any_data_is_refused_or_becomes_a_trace_that_can_be_stored(steps, messages, output):
    try:
        trace = read_run(
            input="The task at hand", steps=steps, conversation=read_steps(messages), output=output
        ).redacted()
    except Invalid as refusal:
        assert refusal.field == "steps"
    else:
        assert trace.from_json(trace.to_json()) == trace
        assert "The task at hand" in budget.render(trace)


@given(
    st.lists(
        st.tuples(st.sampled_from(["word ", "字", "123 "]), st.integers(1, 4000)),
        min_size=1,
        max_size=150,
    ),
    st.integers(500, 4000),
    st.data(),
)
def test_a_cut_trace_fits_and_keeps_the_task_the_error_and_the_end(fillers, tokens, data):
    steps = [Step("tool", word * count, "lookup") for word, count in fillers]
    buried = "x " * 2000 + "ValueError: quota spent" + " y" * 2000
    steps.insert(data.draw(st.integers(0, len(steps))), Step("tool", buried, "pay", error=True))
    trace = numbered([Step("user", "Book me a flight"), *steps, Step("assistant", "All done")], 0)
    text = budget.render(budget.fit(trace, tokens))
    assert estimate_tokens(text) <= tokens
    assert "Book me a flight" in text and "quota spent" in text and "All done" in text


def test_a_five_megabyte_trace_is_accepted_and_cut(app, llm):
    steps = [{"tool": "read", "output": f"row {n} " + "数据" * 850} for n in range(1000)]
    steps[400] = {"tool": "save", "output": "Error: disk quota spent"}
    assert app.reflect(steps=steps)["status"] == "done"
    assert "disk quota spent" in llm.prompts()[0] and estimate_tokens(llm.prompts()[0]) < 17_500
