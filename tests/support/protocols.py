"""A scripted chat message as OpenAI's Responses and Anthropic's Messages would give it."""

import json
import uuid


def _pieces(text):
    return [text[at : at + 7] for at in range(0, len(text), 7)]


def _functions(message):
    return [(call["id"], call["function"]) for call in message.get("tool_calls") or ()]


def _framed(events):
    return [f"event: {x['type']}\ndata: {json.dumps(x)}\n\n".encode() for x in events]


def response(message):
    """It begins with a reasoning item, as a thinking model's does."""
    suffix, text = uuid.uuid4().hex, message.get("content")
    output = [{"type": "reasoning", "id": f"rs_{suffix}", "summary": [], "encrypted_content": "x"}]
    if text:
        part = {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
        item = {"type": "message", "id": f"msg_{suffix}", "role": "assistant", "content": [part]}
        output.append(item | {"status": "completed"})
    for id, function in _functions(message):
        item = {"type": "function_call", "id": f"fc_{id}{suffix}", "call_id": f"{id}_{suffix[:6]}"}
        output.append(item | function | {"status": "completed"})
    usage = {"input_tokens": 30, "output_tokens": 10, "total_tokens": 40}
    usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 2}
    return {
        "id": f"resp_{suffix}",
        "object": "response",
        "created_at": 1,
        "model": "m",
        "status": "completed",
        "output": output,
        "usage": usage,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }


def response_events(whole):
    begun = whole | {"status": "in_progress", "output": [], "usage": None}
    events = [{"type": "response.created", "response": begun}]
    for at, item in enumerate(whole["output"]):
        place = {"output_index": at, "item_id": item["id"]}
        empty = {"message": {"content": []}, "function_call": {"arguments": ""}}
        added = item | empty.get(item["type"], {})
        events.append({"type": "response.output_item.added", "output_index": at, "item": added})
        for part in item.get("content", ()):
            place |= {"content_index": 0, "logprobs": []}
            events.append(
                {"type": "response.content_part.added", "part": part | {"text": ""}} | place
            )
            for piece in _pieces(part["text"]):
                events.append({"type": "response.output_text.delta", "delta": piece} | place)
            events.append({"type": "response.output_text.done", "text": part["text"]} | place)
            events.append({"type": "response.content_part.done", "part": part} | place)
        for piece in _pieces(item.get("arguments", "")):
            events.append(
                {"type": "response.function_call_arguments.delta", "delta": piece} | place
            )
        if "arguments" in item:
            done = {"arguments": item["arguments"], "name": item["name"]}
            events.append({"type": "response.function_call_arguments.done"} | done | place)
        events.append({"type": "response.output_item.done", "output_index": at, "item": item})
    events.append({"type": "response.completed", "response": whole})
    return _framed(x | {"sequence_number": n} for n, x in enumerate(events))


def anthropic(message, signature="x"):
    content = [{"type": "thinking", "thinking": "Let me see.", "signature": signature}]
    content += [{"type": "text", "text": message["content"]}] if message.get("content") else []
    for id, function in _functions(message):
        given = json.loads(function["arguments"])
        content.append({"type": "tool_use", "id": id, "name": function["name"], "input": given})
    return {
        "id": f"msg_{uuid.uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": "m",
        "content": content,
        "stop_reason": "tool_use" if _functions(message) else "end_turn",
        "usage": {"input_tokens": 10, "cache_read_input_tokens": 20, "output_tokens": 10},
    }


def anthropic_events(whole):
    usage = whole["usage"] | {"output_tokens": 1}
    begun = whole | {"content": [], "stop_reason": None, "usage": usage}
    events = [{"type": "message_start", "message": begun}, {"type": "ping"}]
    for index, block in enumerate(whole["content"]):
        kind = block["type"]
        if kind == "tool_use":
            empty, pieces = {"input": {}}, _pieces(json.dumps(block["input"]))
            deltas = [{"type": "input_json_delta", "partial_json": x} for x in pieces]
        else:
            empty, deltas = (
                {kind: ""},
                [{"type": f"{kind}_delta", kind: x} for x in _pieces(block[kind])],
            )
        if kind == "thinking":
            empty["signature"] = ""
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        events.append(
            {"type": "content_block_start", "index": index, "content_block": block | empty}
        )
        events += [{"type": "content_block_delta", "index": index, "delta": x} for x in deltas]
        events.append({"type": "content_block_stop", "index": index})
    ending = {"delta": {"stop_reason": whole["stop_reason"]}, "usage": {"output_tokens": 10}}
    return _framed([*events, {"type": "message_delta"} | ending, {"type": "message_stop"}])
