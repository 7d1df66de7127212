"""Reads the ways in which callers report a run."""

import re
from collections.abc import Sequence
from typing import Any

from app.core.traces import dify_agent
from app.core.traces.trace import Role, Step, Trace, looks_like_error, numbered, tool_step
from app.kit.inputs import structured
from app.kit.text import as_text

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "tool": "tool",
    "function": "tool",
}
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
_LOG_TASK = re.compile(r"(?:question|task|user|query|input|问题|任务|用户) ?[:：] ?(.+)", re.I)
_LOG_ACTION = re.compile(r"(?:action|step|tool|call|动作|步骤|调用)[ \d]*[:：.]", re.I)


def read_run(
    *,
    input: Any = None,
    messages: Sequence[Step] = (),
    steps: Any = None,
    output: Any = None,
    evaluation: Any = None,
    user_feedback: Any = None,
) -> Trace:
    middle = [*messages, *read_steps(steps)]
    told = {step.text for step in middle}
    asked, answered = as_text(input), as_text(output)
    first_request = next((step.text for step in middle if step.role == "user"), None)
    opening = [Step("user", asked)] if asked != first_request else []
    ending = [Step("assistant", answered)] if answered not in told else []
    ending += [Step("evaluation", as_text(evaluation)), Step("feedback", as_text(user_feedback))]
    return numbered(opening + middle + ending, _length(middle, structured(steps)))


def _length(middle: list[Step], given: Any) -> int:
    """The number of steps: tool calls and the agent's turns, or a log's lines that name an action."""
    lines = [step.text for step in middle if step.role == "log"]
    actions = sum(bool(_LOG_ACTION.match(line)) for line in lines)
    turns = sum(step.role in ("tool", "assistant") for step in middle)
    return turns + (len(lines) if isinstance(given, list) else actions or len(lines))


def read_steps(given: Any) -> list[Step]:
    given = structured(given)
    if given is None:
        return []
    if not isinstance(given, list | dict):
        return _read_log(as_text(given))
    items = given if isinstance(given, list) else [given]
    if dify_agent.is_agent_log(items):
        return dify_agent.read_agent_log(items)
    if dify_agent.is_thoughts(items):
        return dify_agent.read_thoughts(items)
    if any(isinstance(item, dict) and "role" in item for item in items):
        return _read_messages(items)
    return [step for item in items for step in _read_item(item)]


def _read_log(text: str) -> list[Step]:
    lines = [line for line in map(str.strip, text.splitlines()) if line]
    steps = [Step("log", line, error=looks_like_error(line)) for line in lines]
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


def content_text(content: Any) -> str:
    """A message's text. Pictures and other attachments are only named."""
    if not isinstance(content, list):
        return as_text(content)
    parts = (part if isinstance(part, dict) else {"text": part} for part in content)
    texts = (
        as_text(p.get("text") or p.get("content")) or f"[{as_text(p.get('type'))}]" for p in parts
    )
    return "\n".join(texts)


def _read_messages(messages: list[Any]) -> list[Step]:
    steps: list[Step] = []
    # Where each call that still lacks its result stands.
    open_calls: dict[str, int] = {}
    for message in messages:
        if not isinstance(message, dict) or "role" not in message:
            steps += _read_item(message)
            continue
        role = _ROLES.get(as_text(message["role"]).lower(), "assistant")
        text = content_text(message.get("content") or message.get("text"))
        if role == "tool":
            key = as_text(message.get("tool_call_id")) or next(iter(open_calls), "")
            if (at := open_calls.pop(key, None)) is None:
                steps.append(tool_step(message.get("name"), None, text))
            else:
                steps[at] = tool_step(steps[at].tool, steps[at].arguments, text)
            continue
        if text:
            steps.append(Step(role, text))
        calls = structured(message.get("tool_calls") or message.get("function_call") or [])
        for call in calls if isinstance(calls, list) else [calls]:
            call = call if isinstance(call, dict) else {"name": call}
            function = call["function"] if isinstance(call.get("function"), dict) else call
            open_calls[as_text(call.get("id")) or f"#{len(steps)}"] = len(steps)
            steps.append(
                tool_step(
                    function.get("name"), function.get("arguments") or function.get("args"), ""
                )
            )
    return steps
