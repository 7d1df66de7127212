"""A scripted provider for the store's own calls. It speaks one protocol at a time."""

import json
import re
import threading
import zlib
from dataclasses import dataclass, field

from tests.support import protocols
from tests.support.loopback import Http, Loopback

USAGE = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
SMALL_USAGE = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}


@dataclass
class Held:
    """A reply that is not sent until the test releases it."""

    reply: object
    released: threading.Event = field(default_factory=threading.Event)


def verdicts(personal=(), **fields):
    """A second look that says the same of every lesson: by default, that it is sound and new."""
    each = {"basis": "run", "general": True} | fields
    reply = {"verdicts": [{"lesson": n} | each for n in range(1, 11)], "personal": list(personal)}
    return lambda prompt: reply


def _with_quotes(reply, body):
    """A scripted lesson quotes the run's longest step, unless it has a `quote` of its own."""
    lessons = reply.get("experiences") if isinstance(reply, dict) else None
    if not (lessons and isinstance(lessons, list)):
        return reply
    steps = re.findall(r"^\[\d+\] [\w ]+: (.*)", body["messages"][-1]["content"], re.M)
    quote = {"quote": max(steps, key=len, default="")[:80]}
    return reply | {"experiences": [quote | x if isinstance(x, dict) else x for x in lessons]}


class Provider(Loopback):
    def __init__(self):
        super().__init__()
        self._lock = threading.Lock()
        self._script = []
        self.reset()

    def reset(self):
        for reply in self._script:
            if isinstance(reply, Held):
                reply.released.set()
        self.script({"experiences": []})
        self.speaks = "chat/completions"
        # If it has a list, it knows no other model.
        self.models = None
        # The key that it wants, if any.
        self.key = None
        self.visits = []
        self.embedded = []
        self.dimensions = 64
        # Given the texts, returns an Http error, or None to let them through.
        self.embedding_fault = lambda texts: None
        self.rerank = lambda body: Http(404)
        # These run in the background, so they are answered apart from the script.
        self.reader = lambda said: {"corrects": False}
        self.readings = []
        self.watch = lambda said: {"followed": []}
        self.inspect = lambda asked: {"passed": True, "score": 100}
        self.compare = lambda facts: {"contradictions": []}
        self.overrule = lambda asked: {"overruled": []}
        self.reword = lambda asked: {"standalone": None}
        self.hints = lambda lesson: {"english": []}
        self.select = lambda asked: {"apply": []}
        self.asides = []
        # So is the second look. Given its prompt, this returns the reply.
        self.second_look = verdicts()
        self.second_looks = []

    def script(self, *replies):
        """Each is text, JSON data, Http, Held, or a function of the request. The last repeats."""
        self._script, self.chats = list(replies), []

    def prompts(self):
        return [
            "\n".join(message["content"] for message in chat["messages"]) for chat in self.chats
        ]

    def answer(self, path, params, body, headers):
        if path == "/v1/embeddings":
            return self.embedding_fault(body["input"]) or self._embed(body)
        if path == "/v1/rerank":
            return self.rerank(body)
        self.visits.append((path, body))
        if refusal := protocols.refusal(self, path, body, headers):
            return refusal
        if path == "/v1/models":
            return Http(body={"data": [{"id": name} for name in self.models]})
        body = protocols.as_chat(self.speaks, body)
        reply, usage = self._chat(body)
        if isinstance(reply, Held):
            reply.released.wait(60)
            reply = reply.reply
        if isinstance(reply, Http):
            return reply
        reply = _with_quotes(reply, body)
        text = reply if isinstance(reply, str) else json.dumps(reply, ensure_ascii=False)
        if speak := {"responses": protocols.response, "messages": protocols.anthropic}.get(
            self.speaks
        ):
            return Http(body=speak({"content": text}))
        choice = {
            "index": 0,
            "message": {"role": "assistant", "content": text},
            "finish_reason": "stop",
        }
        return Http(body={"object": "chat.completion", "choices": [choice], "usage": usage})

    def _chat(self, body):
        system, user = (body["messages"][at]["content"] for at in (0, -1))
        for key, answer in (('"near_misses"', self.hints), ('"apply"', self.select)):
            if key in system:
                self.asides.append(json.loads(user))
                return answer(json.loads(user)), SMALL_USAGE
        if '"corrects"' in system:
            self.readings.append(json.loads(user))
            return self.reader(json.loads(user)), SMALL_USAGE
        for key, answer in (('"followed"', self.watch), ('"broken"', self.inspect)):
            if key in system:
                return answer(json.loads(user)), SMALL_USAGE
        if '"contradictions"' in system:
            return self.compare(json.loads(user)), SMALL_USAGE
        for key, answer in (('"overruled"', self.overrule), ('"standalone"', self.reword)):
            if key in system:
                return answer(json.loads(user)), SMALL_USAGE
        if '"verdicts"' in system:
            self.second_looks.append(user)
            return self.second_look(user), SMALL_USAGE
        with self._lock:
            reply = self._script[min(len(self.chats), len(self._script) - 1)]
            self.chats.append(body)
        return reply(body) if callable(reply) else reply, USAGE

    def _embed(self, body):
        """Hashed character triples: alike texts are near, and each model name is its own space."""
        data = []
        for index, text in enumerate(body["input"]):
            self.embedded.append((body["model"], text))
            vector = [0.0] * self.dimensions
            padded = f" {text.lower()} "
            for start in range(len(padded) - 2):
                code = zlib.crc32((body["model"] + padded[start : start + 3]).encode())
                vector[code % self.dimensions] += 1 if code & 2**20 else -1
            data.append({"index": index, "embedding": vector})
        return Http(body={"data": data[::-1]})
