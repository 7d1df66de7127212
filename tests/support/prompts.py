"""What a provider makes of a request: the model's prompt, its cached start, and Claude's signatures."""

import hashlib
import json
import uuid
from bisect import bisect

THOUGHTS = ("thinking", "redacted_thinking", "reasoning")
BOUND_ELSEWHERE = (
    "Invalid `signature` in `thinking` block. The block is bound to a different conversation. "
    'Remove the block, or set `thinking.block_binding.prefix_mismatch_behavior` to "drop_block".'
)


def _parts(content):
    """A string is the same as one text block, and a cache mark is no part of the prompt."""
    for part in [{"text": content}] if isinstance(content, str) else content or ():
        if "text" in part:
            yield f"[{part['text']}]"
        elif part.get("type") == "tool_result":
            yield f"[result {''.join(_parts(part['content']))}]"
        elif part.get("type") not in THOUGHTS:
            yield json.dumps(
                {k: x for k, x in part.items() if k != "cache_control" and x}, sort_keys=True
            )


def as_text(messages):
    def line(message):
        parts = [*_parts(message.get("content")), *_parts(message.get("output"))]
        calls = [call["function"] for call in message.get("tool_calls") or ()]
        rest = [*calls, *filter(None, map(message.get, ("name", "arguments")))]
        return f"<{message.get('role') or message.get('type')}>{''.join(parts)}{rest or ''}\n"

    return "".join(map(line, messages))


def messages_in(request):
    given = request.get("messages") or request.get("input") or []
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


def start_of(request):
    system = request.get("system") or request.get("instructions")
    return f"{json.dumps(request.get('tools'))}{''.join(_parts(system))}"


def _shared(first, second):
    """How many characters they begin with alike."""
    return bisect(range(len(second)), False, key=lambda n: not first.startswith(second[: n + 1]))


class PrefixCache:
    def __init__(self):
        # Each request as the model read it, with any history that is kept for it.
        self.prompts = []
        self._kept = {}

    def whole(self, request):
        """The start of its prompt, and its messages with those that are kept for it."""
        thread, conversation = request.get("thread") or {}, request.get("conversation")
        earlier = request.get("previous_response_id") or thread.get("previous_message_id")
        start, history = self._kept.get(earlier or conversation, ("", ""))
        # A thread keeps its system prompt, and a response does not.
        start = start if earlier and thread else start_of(request)
        return start, history + as_text(messages_in(request))

    def read(self, request, id, reply=()):
        """Its tokens, and how many of them were cached. Four characters are one."""
        start, history = self.whole(request)
        self._kept[id] = self._kept[request.get("conversation") or id] = (
            start,
            history + as_text(reply),
        )
        cached = max((_shared(start + history, x) for x in self.prompts), default=0)
        self.prompts.append(start + history)
        return len(start + history) // 4, cached // 4

    def extended(self):
        """For each prompt but the first, whether it began with the whole of the one before."""
        return [
            new.startswith(old) for old, new in zip(self.prompts, self.prompts[1:], strict=False)
        ]


def _digest(prompt):
    return hashlib.sha256(prompt.encode(errors="replace")).hexdigest()[:16]


def signatures(request):
    """Of each thinking block, with the position of its message."""
    return [
        (at, block["signature"])
        for at, message in enumerate(request["messages"])
        for block in (message["content"] if isinstance(message["content"], list) else ())
        if block["type"] == "thinking"
    ]


def signature_for(request, cache):
    """It binds a new block to all that came before it. Only a cache keeps a thread's start."""
    prompt = "".join((cache or PrefixCache()).whole(request))
    before = [signature.split(".")[1] for _, signature in signatures(request)] or [""]
    follows = "any" if (request.get("thread") or {}).get("previous_message_id") else before[-1]
    return f"{_digest(prompt)}.{uuid.uuid4().hex[:8]}.{follows}"


def fault_in_thinking(request):
    """The oldest blocks may be left out, and none between two others."""
    before = None
    for at, signature in signatures(request):
        prefix, id, follows = signature.split(".")
        is_in_turn = before is None or follows in (before, "any")
        if (
            prefix != _digest(start_of(request) + as_text(request["messages"][:at]))
            or not is_in_turn
        ):
            return f"messages.{at}.content.0: {BOUND_ELSEWHERE}"
        before = id
    return None
