"""Reads the ways in which callers report a run, Dify's two among them."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from app.core.traces import messages
from app.core.traces.trace import OfferedTool, Step, Trace, looks_like_error, numbered, tool_step
from app.kit.errors import Invalid
from app.kit.inputs import fields_of, first_of, structured
from app.kit.messages import say
from app.kit.priority import yielding
from app.kit.text import as_text, shorten

_TOOL_KEYS = ("tool", "tool_name", "action", "function", "name")
_ARGUMENT_KEYS = (
    "tool_input",
    "action_input",
    "arguments",
    "args",
    "parameters",
    "params",
    "input",
)
_RESULT_KEYS = ("observation", "tool_output", "result", "output", "response", "content")
# Where a whole saved run keeps its steps.
_RUN_KEYS = (
    "messages",
    "traj",
    "trajectory",
    "contents",
    "events",
    "history",
    "steps",
    "agent_thoughts",
    "json",
)
_PROMPT_KEYS = ("system", "instructions", "systemInstruction", "system_instruction")
_KNOWN_FORMS = (
    "Send OpenAI, Anthropic, Gemini or LangChain messages, such as "
    '[{"role": "user", "content": "…"}].'
)
_LOG_TASK = re.compile(r"(?:question|task|user|query|input|问题|任务|用户) ?[:：] ?(.+)", re.I)
_LOG_ACTION = re.compile(r"(?:action|step|tool|call|动作|步骤|调用)[ \d]*[:：.]", re.I)


def is_agent_log(items: list[Any]) -> bool:
    return items == [{"data": []}] or any(
        {"label", "data"} <= fields_of(item).keys() for item in items
    )


def is_thoughts(items: list[Any]) -> bool:
    return any({"position", "thought"} <= fields_of(item).keys() for item in items)


def _call(call: dict[str, Any], name: str, error: Any) -> Step:
    result = call.get("tool_response") or error
    return tool_step(
        call.get("tool_call_name") or name, call.get("tool_call_input"), result, failed=bool(error)
    )


def read_agent_log(items: list[Any]) -> list[Step]:
    """An Agent node's `json`. A round repeats its calls, so it is read only when they are missing."""
    entries = [entry for entry in map(fields_of, items) if entry.get("label")]
    has_calls = any(as_text(entry["label"]).startswith("CALL ") for entry in entries)
    steps = []
    for entry in entries:
        label, data = as_text(entry["label"]), fields_of(entry.get("data"))
        output = fields_of(data.get("output"))
        if label.startswith("CALL "):
            # The ReAct strategy puts the response where function calling puts the whole call.
            plain = {
                "tool_call_input": data.get("tool_call_args"),
                "tool_response": data.get("output"),
            }
            steps.append(
                _call(output if "tool_response" in output else plain, label[5:], entry.get("error"))
            )
        elif entry.get("error"):
            steps.append(Step("log", f"{label}: {as_text(entry['error'])}", error=True))
        elif label.endswith("Thought"):
            steps.append(Step("assistant", as_text(data.get("thought") or data.get("output"))))
        elif not has_calls and isinstance(calls := output.get("tool_responses"), list):
            steps += [_call(fields_of(call), "tool", None) for call in calls]
    return [step for step in steps if step.text or step.tool]


def read_thoughts(items: list[Any]) -> list[Step]:
    """A message's `agent_thoughts`. Inputs and observations are keyed by the tool's name."""

    def position(thought: dict[str, Any]) -> int:
        value = thought.get("position")
        return value if isinstance(value, int) else 0

    steps = []
    for thought in sorted(map(fields_of, items), key=position):
        if thought.get("thought"):
            steps.append(Step("assistant", as_text(thought["thought"])))
        given, seen = thought.get("tool_input"), thought.get("observation")
        for tool in filter(None, as_text(thought.get("tool")).split(";")):
            steps.append(
                tool_step(tool, fields_of(given).get(tool, given), fields_of(seen).get(tool, seen))
            )
    return steps


def read_run(
    *,
    input: Any = None,
    conversation: Sequence[Step] = (),
    steps: Any = None,
    output: Any = None,
    evaluation: Any = None,
    user_feedback: Any = None,
    offered: Sequence[OfferedTool] = (),
) -> Trace:
    middle = [*conversation, *read_steps(steps)]
    told = {step.text for step in middle}
    asked, answered = as_text(input), as_text(output)
    is_told = any(step.role == "user" and step.text == asked for step in middle)
    opening = [] if is_told else [Step("user", asked)]
    ending = [Step("assistant", answered)] if answered not in told else []
    ending += [Step("evaluation", as_text(evaluation)), Step("feedback", as_text(user_feedback))]
    trace = numbered(opening + middle + ending, _length(middle, structured(steps)))
    return replace(trace, offered=list(offered))


def _length(middle: list[Step], given: Any) -> int:
    """The number of steps: tool calls and the agent's turns, or a log's lines that name an action."""
    lines = [step.text for step in middle if step.role == "log"]
    actions = sum(bool(_LOG_ACTION.match(line)) for line in lines)
    turns = sum(step.role in ("tool", "assistant") for step in middle)
    return turns + (len(lines) if isinstance(given, list) else actions or len(lines))


def read_steps(given: Any, field: str = "steps") -> list[Step]:
    """Tool calls, a log, messages or a whole saved run."""
    given = structured(given)
    if given is None:
        return []
    if not isinstance(given, list | dict):
        return _read_log(as_text(given))
    items = given if isinstance(given, list) else _items_of(given, field)
    if is_agent_log(items):
        return read_agent_log(items)
    if is_thoughts(items):
        return read_thoughts(items)
    reader, is_conversation = messages.Reader(), False
    for item in yielding(items):
        if message := messages.as_message(item):
            is_conversation = True
            reader.read(message)
        else:
            reader.steps += _read_item(item)
    if is_conversation and not (reader.has_understood or any(s.tool for s in reader.steps)):
        raise Invalid("No message in it has content that can be read.", _KNOWN_FORMS, field=field)
    return reader.steps


def read_messages(given: Any) -> list[Step]:
    """Like `read_steps`, but objects that are neither messages nor tool calls are refused."""
    given = structured(given)
    steps = read_steps(given, "messages")
    has_objects = isinstance(given, dict) or _is_list_of_objects(given)
    if has_objects and steps and all(step.role == "log" for step in steps):
        raise Invalid("It is no conversation that can be read.", _KNOWN_FORMS, field="messages")
    return steps


def _is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def _with_its_ends(saved: dict[str, Any], items: list[Any]) -> list[Any]:
    """A saved run may keep its question, its answer and its error beside its steps."""
    if is_agent_log(items) or is_thoughts(items):
        return items
    told = as_text(items)
    asked, answered = (
        text if isinstance(text, str) and as_text([text])[1:-1] not in told else None
        for text in (
            first_of(saved, "input", "query", "question"),
            first_of(saved, "output", "answer"),
        )
    )
    opening, ending = (
        [["user", asked]] if asked else [],
        [["assistant", answered]] if answered else [],
    )
    # A history in which the user speaks is the chat so far, and not this run's steps.
    is_earlier = items is saved.get("history") and Trace(read_steps(items)).question
    middle = [*items, *opening] if is_earlier else [*opening, *items]
    return [*middle, *ending, *([{"error": saved["error"]}] if saved.get("error") else [])]


def _items_of(saved: dict[str, Any], field: str) -> list[Any]:
    """The steps in an object, which is one step or a whole run."""
    if messages.as_message(saved) or _first(saved, _TOOL_KEYS[:-1]):
        return [saved]
    prompt = first_of(saved, *_PROMPT_KEYS)
    opening = [{"role": "system", "content": fields_of(prompt).get("parts", prompt)}]
    if key := next((key for key in _RUN_KEYS if _is_list_of_objects(saved.get(key))), None):
        return [*(opening if prompt else []), *_with_its_ends(saved, saved[key])]
    # The Responses API has the conversation in two lists.
    lists = [saved[key] for key in ("input", "output") if _is_list_of_objects(saved.get(key))]
    if any(messages.as_message(item) for items in lists for item in items):
        asked = [["user", saved["input"]]] if isinstance(saved.get("input"), str) else []
        return [*(opening if prompt else []), *asked, *(item for items in lists for item in items)]
    known = (*_ARGUMENT_KEYS, *_RESULT_KEYS)
    if not _first(saved, ("thought",)) and (
        unknown := [k for k, v in saved.items() if _is_list_of_objects(v) and k not in known]
    ):
        raise Invalid(
            say(
                "It looks like a saved run, but `{name}` is no known list of steps.",
                name=shorten(unknown[0], 40),
            ),
            "Send the list of messages or tool calls itself. Spans go to /v1/traces.",
            field=field,
        )
    return [saved]


def _read_log(text: str) -> list[Step]:
    lines = [line for line in map(str.strip, text.splitlines()) if line]
    steps = [Step("log", line, error=looks_like_error(line)) for line in yielding(lines)]
    if lines and (task := _LOG_TASK.match(lines[0])):
        steps[0] = Step("user", task[1])
    return steps


def _first(item: dict[str, Any], keys: tuple[str, ...]) -> str | None:
    return next((key for key in keys if item.get(key) not in (None, "")), None)


def _read_item(item: Any) -> list[Step]:
    if not isinstance(item, dict) or not (tool := _first(item, _TOOL_KEYS)):
        failed = isinstance(item, dict) and bool(item.get("error"))
        return [Step("log", as_text(item or None), error=failed or looks_like_error(as_text(item)))]
    arguments, result = _first(item, _ARGUMENT_KEYS), _first(item, _RESULT_KEYS)
    rest = {
        k: v for k, v in item.items() if k not in (tool, arguments, result) and v not in (None, "")
    }
    outcome = " ".join(filter(None, [as_text(item.get(result)), as_text(rest or None)]))
    return [tool_step(item[tool], item.get(arguments), outcome, failed=bool(item.get("error")))]
