"""The tools that an agent can be given, over MCP or as Dify's custom tool."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from app.core.workspaces.actor import Actor
from app.features.feedback.schemas import FeedbackRequest
from app.features.learning.schemas import ReflectRequest
from app.features.refinement.schemas import EvaluateRequest, RefineRequest
from app.features.serving.schemas import RetrieveRequest

_RUN_ID = "An id for this task. Use the same one in every call about it."
_DOMAIN = "The field of work, such as finance."
_CONTEXT = "The documents or data that it rests on."
_MESSAGES = 'The conversation so far, as a JSON list of {"role": …, "content": …}.'
_CONVERSATION_ID = "An id for this conversation. With it, the store remembers the earlier turns."
_USER = "An id for the end user, by which their data can be erased."
_OUTCOME = "success, failure or unknown."


@dataclass(frozen=True)
class Tool:
    # Also the path of its route.
    name: str
    description: str
    request: type[BaseModel]
    # All are text: Dify turns any other type into text, and the routes read it back.
    fields: dict[str, str]
    required: tuple[str, ...]

    @property
    def schema(self) -> dict[str, Any]:
        properties = {
            name: {"type": "string", "description": text} for name, text in self.fields.items()
        }
        return {"type": "object", "properties": properties, "required": list(self.required)}


class ToolHandlers(dict[str, Callable[[Actor, Any], BaseModel]]):
    """By a tool's name, the function that carries it out. The wiring fills it."""


TOOLS = (
    Tool(
        "retrieve",
        "Before a task, or a tool call that changes something, get the facts, lessons and examples that apply.",
        RetrieveRequest,
        {
            "query": "The user's request, word for word.",
            "messages": _MESSAGES,
            "conversation_id": _CONVERSATION_ID,
            "tools": "The names of the tools that you have, separated by commas.",
            "tool_call": 'The call that you are about to make, as {"name": …, "arguments": …}.',
            "user": _USER,
            "domain": _DOMAIN,
            "scene": "Only lessons of this scene.",
            "run_id": _RUN_ID,
        },
        ("query",),
    ),
    Tool(
        "reflect",
        "After a task, above all one that went wrong, hand in the run so that lessons are drawn from it.",
        ReflectRequest,
        {
            "input": "What the user asked.",
            "steps": "Each tool call and its result, as JSON or one a line.",
            "output": "The final answer.",
            "outcome": _OUTCOME,
            "user_feedback": "What the user said of the answer.",
            "conversation_id": _CONVERSATION_ID,
            "user": _USER,
            "domain": _DOMAIN,
            "run_id": _RUN_ID,
        },
        ("input",),
    ),
    Tool(
        "feedback",
        "Say how a task went for which lessons were retrieved. Give retrieval_id or run_id.",
        FeedbackRequest,
        {
            "retrieval_id": "From retrieve.",
            "run_id": _RUN_ID,
            "outcome": _OUTCOME,
            "adopted": "Ids of the lessons that were followed, separated by commas.",
            "irrelevant": "Ids of the lessons that did not apply, separated by commas.",
            "comment": "Why.",
        },
        ("outcome",),
    ),
    Tool(
        "refine",
        "Have an answer checked and, if need be, revised before the user sees it.",
        RefineRequest,
        {
            "query": "What the user asked.",
            "draft": "Your answer.",
            "context": _CONTEXT,
            "messages": _MESSAGES,
            "conversation_id": _CONVERSATION_ID,
            "user": _USER,
            "mode": "full, light, off or auto.",
            "domain": _DOMAIN,
            "run_id": _RUN_ID,
        },
        ("query",),
    ),
    Tool(
        "evaluate",
        "Have a plan inspected before a critical action, a tool's result after it, or an answer.",
        EvaluateRequest,
        {
            "query": "What the user asked.",
            "answer": "The plan, the result or the answer.",
            "kind": "plan, tool_result or answer.",
            "context": _CONTEXT,
        },
        ("query", "answer"),
    ),
)


def flat_openapi(address: str, version: str) -> dict[str, Any]:
    """What Dify's import can read: `servers`, one content type, no $ref and no anyOf."""
    paths = {
        f"/{tool.name}": {
            "post": {
                "operationId": tool.name,
                "summary": tool.description,
                "description": tool.description,
                "requestBody": {
                    "required": True,
                    "content": {"application/json": {"schema": tool.schema}},
                },
                "responses": {"200": {"description": "The result, as JSON."}},
            }
        }
        for tool in TOOLS
    }
    info = {
        "title": "Hindsight Store",
        "description": "Lessons from earlier runs.",
        "version": version,
    }
    return {"openapi": "3.0.3", "info": info, "servers": [{"url": address}], "paths": paths}
