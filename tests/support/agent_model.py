"""The scripted model behind the gateway."""

import json
import uuid

from tests.support import protocols
from tests.support.loopback import Http, Loopback

KEY = "sk-the-operators-own-key"
USAGE = {"prompt_tokens": 30, "completion_tokens": 10, "total_tokens": 40}
OTHER_PROTOCOLS = {
    "/v1/responses": (protocols.response, protocols.response_events),
    "/v1/messages": (protocols.anthropic, protocols.anthropic_events),
}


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


def events(message, id="chatcmpl-1"):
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
    chunks = [*({"choices": [choice]} for choice in choices), {"choices": [], "usage": USAGE}]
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
            return Http(body={"id": "stored", "path": path})
        if path == "/v1/models":
            return Http(body={"object": "list", "data": [{"id": "m", "object": "model"}]})
        if (
            isinstance(body, dict)
            and body.get("system")
            and "previous_message_id" in str(body.get("thread"))
        ):
            return Http(400, {"error": {"message": "A thread keeps its system prompt."}})
        self.requests.append(body)
        message, id = self.reply(body), f"chatcmpl-{uuid.uuid4().hex}"
        if isinstance(message, Http):
            return message
        if path == "/v1/messages/count_tokens":
            return Http(body={"input_tokens": len(json.dumps(body))})
        if path in OTHER_PROTOCOLS:
            as_whole, as_events = OTHER_PROTOCOLS[path]
            whole = as_whole(message)
            return Http(body=iter(as_events(whole)) if body.get("stream") else whole)
        if body.get("stream"):
            return Http(body=iter(events(message, id)))
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        return Http(
            body={
                "id": id,
                "object": "chat.completion",
                "model": "m",
                "choices": [choice],
                "usage": USAGE,
            }
        )
