"""An app that keeps a conversation going, in any protocol and with any kind of history."""

import json

from tests.support.agent_model import calls, says

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
RULES = "You are the assistant of a shop."
# The app sends its history each time, or the provider keeps it.
SENT_WHOLE = ("chat", "responses", "messages")
KEPT = ("previous_response_id", "conversation", "thread")


def _streamed(text):
    return [json.loads(x[6:]) for x in text.splitlines() if x.startswith("data: {")]


class Talk:
    def __init__(self, client, model, way, *, stream=False, **fields):
        self.client, self.model, self.way, self.stream = client, model, way, stream
        self.path = (
            CHAT if way == "chat" else MESSAGES if way in ("messages", "thread") else RESPONSES
        )
        self.fields, self.rules, self.headers = fields, RULES, {}
        self.history, self.replies, self.last_id, self._call_id = [], [], None, None
        if way == "conversation":
            self.fields["conversation"] = client.send_json("/v1/conversations")["id"]

    def ask(self, text, answer="Certainly."):
        """Without an answer, the model calls a tool."""
        return self.send([{"role": "user", "content": text}], answer)

    def give_result(self, text, answer="Done."):
        block = {"type": "tool_result", "tool_use_id": self._call_id, "content": text}
        result = {
            CHAT: {"role": "tool", "tool_call_id": self._call_id, "content": text},
            RESPONSES: {"type": "function_call_output", "call_id": self._call_id, "output": text},
            MESSAGES: {"role": "user", "content": [block]},
        }
        return self.send([result[self.path]], answer)

    def request(self, new):
        messages = new if self.way in KEPT else [*self.history, *new]
        if self.path == CHAT:
            return {"messages": [{"role": "system", "content": self.rules}, *messages]}
        if self.path == RESPONSES:
            earlier = {self.way: self.last_id} if self.way == "previous_response_id" else {}
            return {"instructions": self.rules, "input": messages} | earlier
        if self.way == "thread" and self.last_id:
            return {"messages": messages, "thread": {"previous_message_id": self.last_id}}
        thread = {"thread": {"type": "create"}} if self.way == "thread" else {}
        return {"system": self.rules, "messages": messages} | thread

    def send(self, new, answer):
        """Returns the prompt that the model read, if it has a cache."""
        said = says(answer) if answer else calls(("find", {"step": len(self.replies)}))
        self.model.reply = lambda request: said
        body = {"model": "m", "stream": self.stream} | self.request(new) | self.fields
        reply = self.client.post(self.path, json=body, headers=self.headers)
        assert reply.is_success, reply.text
        self.replies.append(reply)
        self.history += [*new, *self._take(reply, said)]
        return self.model.cache and self.model.cache.prompts[-1]

    def _take(self, reply, said):
        if self.path == CHAT:
            self._call_id = "call_0"
            return [said]
        whole = self._whole(_streamed(reply.text)) if self.stream else reply.json()
        self.last_id = whole["id"]
        if self.path == RESPONSES:
            self._call_id = whole["output"][-1].get("call_id")
            return whole["output"]
        self._call_id = whole["content"][-1].get("id")
        return [{"role": "assistant", "content": whole["content"]}]

    def _whole(self, events):
        if self.path == RESPONSES:
            return events[-1]["response"]
        blocks = [x["content_block"] for x in events if "content_block" in x]
        for index, block in enumerate(blocks):
            deltas = [x["delta"] for x in events if x.get("index") == index and "delta" in x]
            for name in ("text", "thinking", "signature", "partial_json"):
                if text := "".join(delta.get(name, "") for delta in deltas):
                    block |= {"input": json.loads(text)} if name == "partial_json" else {name: text}
        return events[0]["message"] | {"content": blocks}

    def recorded(self, admin):
        """What was said in each run of its last call's conversation."""
        found = admin.read(f"/conversations/{self.replies[-1].headers['x-conversation-id']}")
        return [
            [x["content"] for x in run["messages"] if x["role"] != "system"]
            for run in found["runs"]
        ]
