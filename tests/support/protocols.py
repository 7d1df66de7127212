"""A scripted chat message as OpenAI's Responses and Anthropic's Messages would give it.

Also what those refuse in a request that is not streamed.
"""

import json
import uuid

from tests.support.loopback import Http

_FIELDS = {
    "responses": "model input instructions tools tool_choice store max_output_tokens temperature "
    "top_p text reasoning parallel_tool_calls",
    "messages": "model system messages tools tool_choice max_tokens temperature top_p top_k "
    "stop_sequences thinking",
}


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


def _error(status, message, **more):
    return Http(status, {"type": "error", "error": {"message": message} | more})


def refusal(provider, path, body, headers):
    """The error with which a provider of only that protocol would answer, if any."""
    is_anthropic = provider.speaks == "messages"
    key = headers["x-api-key"] if is_anthropic else (headers["Authorization"] or "")[7:]
    if provider.key and key != provider.key:
        return _error(401, f"Incorrect API key provided: {key}")
    if path != f"/v1/{provider.speaks}" and not (path == "/v1/models" and provider.models):
        return _error(404, "Not found")
    if is_anthropic and not headers["anthropic-version"]:
        return _error(400, "anthropic-version: header is required")
    if body is None:
        return None
    if provider.models and (name := body["model"]) not in provider.models:
        if is_anthropic:
            return _error(404, f"model: {name}", type="not_found_error")
        status = 400 if provider.speaks == "responses" else 404
        return _error(status, f"The model `{name}` does not exist.", code="model_not_found")
    faults = {"responses": faults_in_responses, "messages": _faults_in_messages}
    if provider.speaks not in faults:
        return None
    unknown = (f"Unknown field: {x}" for x in body if x not in _FIELDS[provider.speaks].split())
    fault = next(unknown, None) or next(faults[provider.speaks](body), None)
    return fault and _error(400, fault)


def faults_in_responses(body):
    wants_json = body.get("text", {}).get("format", {}).get("type") == "json_object"
    if wants_json and "json" not in json.dumps(body["input"]).lower():
        yield "Response input messages must contain the word 'json'."
    if any("name" not in tool for tool in body.get("tools", ())):
        yield "Missing required parameter: 'tools[0].name'."
    if any(item.get("role") == "tool" or "tool_calls" in item for item in body["input"]):
        yield "Invalid value in 'input'."
    made, answered = (
        {item["call_id"] for item in body["input"] if item.get("type") == kind}
        for kind in ("function_call", "function_call_output")
    )
    if made != answered:
        yield "No tool output found for function call."


def _faults_in_messages(body):
    if "max_tokens" not in body:
        yield "max_tokens: Field required"
    if body.get("temperature", 0) > 1:
        yield "temperature: range: 0..1"
    if any("input_schema" not in tool for tool in body.get("tools", ())):
        yield "tools.0.custom.input_schema: Field required"
    if not isinstance(body.get("tool_choice", {}), dict):
        yield "tool_choice: Input should be a valid dictionary"
    made = set()
    for message in body["messages"]:
        blocks = message["content"]
        if message["role"] not in ("user", "assistant"):
            yield f"messages: Unexpected role {message['role']}"
        if any(x["type"] == "text" and not x["text"].strip() for x in blocks):
            yield "messages: text content blocks must be non-empty"
        if made != {x["tool_use_id"] for x in blocks if x["type"] == "tool_result"}:
            yield "`tool_use` ids were found without `tool_result` blocks immediately after"
        made = {x["id"] for x in blocks if x["type"] == "tool_use"}


def as_chat(protocol, body):
    """The request with its texts as chat messages, which is how a script reads it."""
    if protocol == "responses":
        return body | {"messages": [item for item in body["input"] if "role" in item]}
    if protocol == "messages":
        said = [
            {"role": x["role"], "content": "".join(part.get("text", "") for part in x["content"])}
            for x in body["messages"]
        ]
        return body | {"messages": [{"role": "system", "content": body.get("system", "")}, *said]}
    return body
