"""The scripted model behind the gateway."""

import json
import uuid
from itertools import dropwhile

from tests.support import prompts, protocols
from tests.support.loopback import Http, Loopback

KEY = "sk-the-operators-own-key"
USAGE = {"prompt_tokens": 30, "completion_tokens": 10, "total_tokens": 40}


def says(text):
    return {"role": "assistant", "content": text}


def calls(*wanted):
    """Each is a tool's name and its arguments. Like some servers, it reuses the calls' ids."""
    listed = [
        {
            "id": f"call_{n}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(given)},
        }
        for n, (name, given) in enumerate(wanted)
    ]
    return {"role": "assistant", "content": None, "tool_calls": listed}


def events(message, id="chatcmpl-1", usage=USAGE):
    """A message as a stream, with its text and each call's arguments in several pieces."""
    text, listed = message.get("content") or "", message.get("tool_calls") or []
    deltas = [
        {"role": "assistant"},
        *({"content": text[at : at + 7]} for at in range(0, len(text), 7)),
    ]
    for index, call in enumerate(listed):
        head, tail = call["function"]["arguments"][:3], call["function"]["arguments"][3:]
        first = call | {"index": index, "function": call["function"] | {"arguments": head}}
        deltas += [
            {"tool_calls": [first]},
            {"tool_calls": [{"index": index, "function": {"arguments": tail}}]},
        ]
    choices = [{"index": 0, "delta": delta} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": "tool_calls" if listed else "stop"})
    chunks = [*({"choices": [choice]} for choice in choices), {"choices": [], "usage": usage}]
    shared = {"id": id, "object": "chat.completion.chunk", "created": 1, "model": "m"}
    return [
        *(f"data: {json.dumps(shared | chunk)}\n\n".encode() for chunk in chunks),
        b"data: [DONE]\n\n",
    ]


class AgentModel(Loopback):
    def __init__(self):
        super().__init__()
        self.reset()

    def reset(self):
        # Given the request, returns a message or an Http.
        self.reply = lambda request: says("Within 30 days.")
        self.requests, self.headers, self.visits = [], None, []
        # Set it to a `PrefixCache` for real counts of tokens. They are otherwise always the same.
        self.cache = None
        self.refusals = []
        self.hung_up.clear()

    def answer(self, path, params, body, headers):
        self.headers = headers
        self.visits.append((path, params))
        if headers["Authorization"] != f"Bearer {KEY}":
            return Http(401)
        if path == "/v1/embeddings":
            texts = body["input"] if isinstance(body.get("input"), list) else [""]
            data = [{"index": n, "embedding": [0.5, 0.25]} for n in range(len(texts))]
            return Http(body={"data": data, "usage": {"prompt_tokens": 7, "total_tokens": 7}})
        if path.startswith(("/v1/responses/", "/v1/conversations")):
            return Http(body={"id": f"stored_{uuid.uuid4().hex}", "path": path})
        if path == "/v1/models":
            return Http(body={"object": "list", "data": [{"id": "m", "object": "model"}]})
        if fault := _fault_in(path, body):
            self.refusals.append(fault)
            error = {"type": "invalid_request_error", "message": fault}
            return Http(400, {"type": "error", "error": error})
        self.requests.append(body)
        if isinstance(message := self.reply(body), Http):
            return message
        if path == "/v1/messages/count_tokens":
            return Http(body={"input_tokens": len(json.dumps(body))})
        speak = {"/v1/responses": self._response, "/v1/messages": self._message}
        whole, as_events = speak.get(path, self._completion)(body, message)
        return Http(body=iter(as_events(whole)) if body.get("stream") else whole)

    def _completion(self, request, message):
        id, usage = f"chatcmpl-{uuid.uuid4().hex}", USAGE
        if self.cache:
            read, cached = self.cache.read(request, id)
            usage = {"prompt_tokens": read, "completion_tokens": 10, "total_tokens": read + 10}
            usage["prompt_tokens_details"] = {"cached_tokens": cached}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        whole = {"id": id, "object": "chat.completion", "model": "m", "choices": [choice]}
        return whole | {"usage": usage}, lambda _: events(message, id, usage)

    def _response(self, request, message):
        whole = protocols.response(message)
        if self.cache:
            read, cached = self.cache.read(request, whole["id"], whole["output"])
            whole["usage"] |= {"input_tokens": read, "total_tokens": read + 10}
            whole["usage"]["input_tokens_details"]["cached_tokens"] = cached
        return whole, protocols.response_events

    def _message(self, request, message):
        whole = protocols.anthropic(message, prompts.signature_for(request, self.cache))
        if self.cache:
            read, cached = self.cache.read(request, whole["id"], [whole])
            whole["usage"] |= {"input_tokens": read - cached, "cache_read_input_tokens": cached}
        return whole, protocols.anthropic_events


def _fault_in(path, request):
    """What a real provider refuses, of all that the gateway could do to a request."""
    messages = request.get("messages") if isinstance(request, dict) else None
    if not (isinstance(messages, list) and all(isinstance(x, dict) for x in messages)):
        return None
    roles = [message.get("role") for message in messages]
    # Current Claude models take one anywhere.
    is_strict = not str(request.get("model")).startswith("claude-opus")
    if is_strict and "system" in dropwhile(lambda role: role == "system", roles):
        return "System message must be at the beginning."
    if request.get("system") and "previous_message_id" in str(request.get("thread")):
        return "A thread keeps its system prompt."
    return prompts.fault_in_thinking(request) if path.startswith("/v1/messages") else None
