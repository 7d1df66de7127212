"""The `messages` of a request, and the tools that come with them."""

from functools import cached_property
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, RootModel, WithJsonSchema, model_validator

from app.core.traces import formats
from app.core.traces.trace import Step
from app.kit.errors import Invalid
from app.kit.inputs import Input, Name, split_names, structured
from app.kit.text import as_text

MAX_TOOLS = 1000


class Messages(RootModel[Any]):
    """Read on first use, so that a long conversation is not parsed on the event loop."""

    @cached_property
    def steps(self) -> list[Step]:
        return formats.read_steps(self.root)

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


def _tool_names(tools: Any) -> Any:
    tools = split_names(tools)
    if not isinstance(tools, list):
        return tools
    # A built-in tool has only a type.
    named = map(_unwrapped, tools)
    return [t.get("name") or t.get("type") if isinstance(t, dict) else t for t in named]


ToolNames = Annotated[
    list[Name],
    Field(max_length=MAX_TOOLS),
    BeforeValidator(_tool_names, json_schema_input_type=list[str | dict[str, Any]] | str),
]


class PendingCall(Input):
    """A call in OpenAI's form, or a tool's name alone, will do as well."""

    name: Name
    arguments: Annotated[str, BeforeValidator(as_text, json_schema_input_type=Any)] = ""

    @model_validator(mode="before")
    @classmethod
    def _from_any_form(cls, value: Any) -> Any:
        value = _unwrapped(structured(value))
        return {"name": value} if isinstance(value, str) else value
