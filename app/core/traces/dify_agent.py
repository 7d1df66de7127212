"""Reads the two ways in which Dify reports an agent's steps."""

from typing import Any

from app.core.traces.trace import Step, tool_step
from app.kit.inputs import fields_of
from app.kit.text import as_text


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
