"""The `messages` of a request, and the tools that come with them."""

from functools import cached_property
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, RootModel, WithJsonSchema, model_validator

from app.core.traces import formats
from app.core.traces.messages import ARGUMENT_KEYS
from app.core.traces.trace import OfferedTool, Step
from app.kit.errors import Invalid
from app.kit.inputs import Input, Name, fields_of, first_of, split_names, structured
from app.kit.text import as_text

MAX_TOOLS = 1000
_ABOUT_A_CALL = ("name", "type", "id", "call_id", "index", "status")
_FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


class Messages(RootModel[Any]):
    """Read on first use, so that a long conversation is not parsed on the event loop."""

    @cached_property
    def steps(self) -> list[Step]:
        return formats.read_messages(self.root)

    def dialogue(self) -> list[Step]:
        """The steps, for a caller that can do nothing with a mere log."""
        if all(step.role == "log" for step in self.steps) and structured(self.root):
            raise Invalid(
                "It is no conversation that can be read.",
                'Send a list such as [{"role": "user", "content": "…"}].',
                field="messages",
            )
        return self.steps


Conversation = Annotated[
    Messages, WithJsonSchema({}), Field(default_factory=lambda: Messages(None))
]


def _unwrapped(tool: Any) -> Any:
    """OpenAI puts a definition, and a call, under "function"."""
    return tool.get("function", tool) if isinstance(tool, dict) else tool


def each_tool(tools: list[Any]) -> list[Any]:
    """A namespace gives way to the tools in it."""
    inner = (x.get("tools") if isinstance(x, dict) else None for x in tools)
    groups = (x if isinstance(x, list) else [tool] for tool, x in zip(tools, inner, strict=True))
    return [tool for group in groups for tool in group]


def offered_tools(tools: Any) -> list[OfferedTool]:
    """Names, or definitions in OpenAI's, Anthropic's or Gemini's form."""
    tools = split_names(tools)
    offered = []
    for tool in map(
        _unwrapped, each_tool(tools) if isinstance(tools, list) else [tools] if tools else []
    ):
        if not isinstance(tool, dict):
            offered.append(OfferedTool(as_text(tool)))
        elif declared := first_of(tool, "functionDeclarations", "function_declarations", "tools"):
            offered += offered_tools(declared)
        else:
            is_custom = tool.get("type") == "custom"
            tool = fields_of(tool.get("custom")) or tool
            # A built-in tool has only a type, or in Gemini only a key.
            name = first_of(tool, "name", "type") or next((k for k in tool if tool[k] == {}), "")
            schema = first_of(tool, "parameters", "input_schema", "inputSchema")
            schema = schema or (_FREE_TEXT if is_custom else None)
            offered.append(
                OfferedTool(as_text(name), as_text(tool.get("description")), as_text(schema))
            )
    return offered


def _tool_names(tools: Any) -> list[str]:
    return [tool.name for tool in offered_tools(tools)]


ToolNames = Annotated[
    list[Name],
    Field(max_length=MAX_TOOLS),
    BeforeValidator(_tool_names, json_schema_input_type=list[str | dict[str, Any]] | str),
]


class PendingCall(Input):
    """A call in a provider's or a framework's form, or a tool's name alone, will do as well."""

    name: Name
    arguments: Annotated[str, BeforeValidator(as_text, json_schema_input_type=Any)] = ""

    @model_validator(mode="before")
    @classmethod
    def _from_any_form(cls, value: Any) -> Any:
        value = _unwrapped(structured(value))
        if not isinstance(value, dict):
            return {"name": value} if isinstance(value, str) else value
        call = fields_of(value.get("custom")) or value
        # Arguments that went unread would pass any check.
        rest = {name: x for name, x in call.items() if name not in _ABOUT_A_CALL and x}
        alone = first_of(rest, *ARGUMENT_KEYS) if len(rest) == 1 else None
        return call | {"arguments": call.get("arguments") or alone or rest or ""}
