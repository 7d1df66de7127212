"""Serves the scripted model as a provider that speaks Chat Completions."""

import time
from typing import Any

from fastapi import APIRouter, Response

from app.core.knowledge.prompt import without_blocks
from app.entry.demo import agent, store_model
from app.kit.clock import new_id
from app.kit.inputs import fields_of
from app.kit.text import as_text, estimate_tokens

PATH = "/demo/v1"
MODEL = "scripted"
router = APIRouter(prefix=PATH, include_in_schema=False)

Fields = dict[str, Any]


def _text_of(message: Fields) -> str:
    if isinstance(content := message.get("content"), list):
        return "\n".join(as_text(fields_of(part).get("text")) for part in content)
    return as_text(content)


def _next_step(messages: list[Fields], tools: list[Fields]) -> Fields:
    prompt = "\n".join(_text_of(x) for x in messages if x.get("role") in ("system", "developer"))
    asked = next((_text_of(x) for x in reversed(messages) if x.get("role") == "user"), "")
    if reply := store_model.reply_to(prompt, asked):
        return {"content": as_text(reply)}
    # What the conversation needed later stands behind its messages.
    said = (_text_of(x) for x in messages if x.get("role") in ("user", "tool"))
    notes = (text.removeprefix(without_blocks(text).strip()) for text in said)
    text, tool = agent.answer("\n".join([prompt, *notes]), without_blocks(asked).strip())
    offered = [fields_of(x.get("function")).get("name") for x in tools]
    if tool is None or tool.name not in offered or messages[-1].get("role") == "tool":
        return {"content": text}
    function = {"name": tool.name, "arguments": as_text({"order": tool.order})}
    call = {"index": 0, "id": f"call_{new_id()}", "type": "function", "function": function}
    return {"content": None, "tool_calls": [call]}


@router.get("/models")
def list_models() -> Fields:
    return {"object": "list", "data": [{"id": MODEL, "object": "model"}]}


@router.post("/chat/completions")
def complete(body: Fields) -> Response:
    messages, tools = (
        [fields_of(x) for x in body.get(name) or []] for name in ("messages", "tools")
    )
    message = {"role": "assistant"} | _next_step(messages, tools)
    read, written = estimate_tokens(as_text([messages, tools])), estimate_tokens(as_text(message))
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    choice = {"index": 0, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
    reply = {"id": new_id(), "created": int(time.time()), "model": MODEL, "usage": usage}
    if body.get("stream"):
        reply |= {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]}
        return Response(
            f"data: {as_text(reply)}\n\ndata: [DONE]\n\n", media_type="text/event-stream"
        )
    reply |= {"object": "chat.completion", "choices": [choice | {"message": message}]}
    return Response(as_text(reply), media_type="application/json")
