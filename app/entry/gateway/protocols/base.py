"""What the relay needs of a protocol. As they stand, these only pass a call on and count it."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from itertools import takewhile
from typing import Any, NamedTuple

from app.core.knowledge.prompt import with_text
from app.kit.inputs import clean, fields_of, first_of
from app.kit.text import as_text, estimate_tokens, storable

Fields = dict[str, Any]

MAX_ID_CHARS = 200
NOT_RUN = "Not run: a rule of the operator's stopped this call, and the user was told so."
_ID_FIELDS = frozenset(
    {
        *("id", "previous_response_id", "previous_message_id", "comparison_response_id"),
        *("conversation", "container", "container_id", "approval_request_id"),
    }
)
# No id in these leads to anything that a call through the gateway has made.
_CALLERS_OWN = frozenset(
    {"messages", "content", "metadata", "prompt", "parameters", "input_schema"}
)
_ENCODED = ("data", "file_data", "encrypted_content", "signature")
# As OpenAI, Anthropic and DeepSeek call them.
_CACHED = ("cached_tokens", "cache_read_input_tokens", "prompt_cache_hit_tokens")
_MALFORMED = (ValueError, TypeError, AttributeError, LookupError, OverflowError, RecursionError)


def framed(*events: Fields) -> bytes:
    """As server-sent events. One with a `type` is named for it."""
    names = (f"event: {x['type']}\n" if "type" in x else "" for x in events)
    return "".join(
        f"{name}data: {json.dumps(x)}\n\n" for name, x in zip(names, events, strict=True)
    ).encode()


def as_id(value: object) -> str | None:
    return storable(as_text(value or None))[:MAX_ID_CHARS] or None


class NamedId(NamedTuple):
    id: str
    # The object that has it.
    holder: Fields
    is_container: bool


def ids_in(value: Any, under: str = "", depth: int = 3) -> Iterator[NamedId]:
    """The ids that a request or a reply may give stored objects."""
    for fields in value if isinstance(value, list) else [value]:
        for name, item in fields.items() if isinstance(fields, dict) and depth else ():
            if isinstance(item, str) and item and name in _ID_FIELDS:
                yield NamedId(item, fields, "container" in name + under)
            elif isinstance(item, dict | list) and name not in _CALLERS_OWN:
                yield from ids_in(item, name, depth - 1)


def objects_in(value: object) -> list[Fields]:
    """Empty unless it is a list of nothing but objects."""
    is_fit = isinstance(value, list) and all(isinstance(item, dict) for item in value)
    return value if isinstance(value, list) and is_fit else []


def estimated_tokens(value: object) -> int:
    """Of all the text in it. Encoded pictures and files are left out."""
    texts, waiting = [], [value]
    while waiting:
        match item := waiting.pop():
            case dict():
                waiting += [*item, *(x for name, x in item.items() if name not in _ENCODED)]
            case list():
                waiting += item
            case _ if not str(item).startswith("data:"):
                texts.append(str(item))
    return estimate_tokens(storable(" ".join(texts)))


def split_prompt(messages: Sequence[Fields]) -> tuple[list[Fields], list[Fields]]:
    """The system messages at the start, and the rest."""
    prompt = list(takewhile(lambda x: x.get("role") in ("system", "developer"), messages))
    return prompt, list(messages[len(prompt) :])


def ending_in(content: Any, text: str, part_type: str = "text") -> Any:
    """The text joins the last part, if that is text.

    A client that moves its cache mark turns a string into a list of one part, and back. The model
    must get the same from both.
    """
    if not isinstance(content, list):
        return with_text(content, text)
    if content and fields_of(last := content[-1]).get("type") == part_type:
        return [*content[:-1], last | {"text": with_text(last.get("text"), text)}]
    return [*content, {"type": part_type, "text": text}]


def with_notes(
    messages: Sequence[Fields], texts: Mapping[int | None, str], part_type: str = "text"
) -> list[Fields]:
    prompt, rest = split_prompt(messages)
    for at, text in texts.items():
        if at is not None:
            name = "content" if "role" in rest[at] else "output"
            rest[at] = rest[at] | {name: ending_in(rest[at].get(name), text, part_type)}
    return prompt + rest


@dataclass(frozen=True)
class ParsedRequest:
    """What a request says, whichever protocol it came in."""

    # Both in the protocol's own form.
    prompt: Sequence[Fields]
    messages: Sequence[Fields]
    tools: Any = None
    user: str | None = None
    # Those that a replay needs, in the protocol's own form.
    options: Fields = field(default_factory=dict)
    # Whether the provider will keep the reply, so that a later request may name it.
    is_stored: bool = False
    # The provider has the history, and these name it: by the reply before, or by its conversation.
    earlier_reply: str | None = None
    conversation: str | None = None
    # Whether it has the system prompt too, and would refuse another.
    is_prompt_kept: bool = False
    # The position of an `item_reference` that stands for the last answer.
    reference: int | None = None
    # Whether the prompt begins with Responses' `instructions`.
    has_instructions: bool = False
    # The header `anthropic-beta`.
    beta: str = ""

    @property
    def is_history_kept(self) -> bool:
        return bool(self.earlier_reply or self.conversation)


class Tokens(NamedTuple):
    total: int
    input: int
    cached: int


class Completion:
    """The model's reply, read as it passes by. Reading never raises."""

    def __init__(self) -> None:
        self.id: str | None = None
        # Whether the model has said that it is done.
        self.is_finished = False
        # Whether nothing more will come that counts, such as its tokens.
        self.is_done = False
        self.has_error = False
        # The ids of all that the provider may keep of it.
        self.given_ids: list[NamedId] = []
        # What the model has written, in the pieces in which it came, with its reasoning.
        self.pieces: list[str] = []
        # The reply's fields as the provider last gave them, such as its model and its usage.
        self.envelope: Fields = {}
        self._usage: Counter[str] = Counter()

    def read_whole(self, body: bytes) -> None:
        self.is_finished = True
        with suppress(*_MALFORMED):
            self._take_whole(json.loads(body))

    def read_event(self, data: str) -> None:
        with suppress(*_MALFORMED):
            self._take_event(json.loads(data))

    def _take_whole(self, reply: Fields) -> None:
        self.id = self.id or as_id(reply.get("id"))
        self.has_error |= bool(reply.get("error"))
        counted = fields_of(self.envelope.get("usage"))
        self.envelope |= reply
        if usage := reply.get("usage"):
            self._usage |= _counts_in(fields_of(usage))
            counted |= {name: x for name, x in fields_of(usage).items() if x is not None}
        self.envelope["usage"] = counted or None

    def _take_event(self, event: Fields) -> None:
        """A stream that is not understood can't be found unfinished."""
        self.is_finished = True

    def is_whole(self, request: Fields) -> bool:
        """Whether the model will write no more, though the stream may go on."""
        return self.is_finished

    def _written(self, piece: object) -> str:
        if text := as_text(piece):
            self.pieces.append(text)
        return text

    def _choices(self) -> list[list[Fields]]:
        return [[]]

    @property
    def choices(self) -> list[list[Fields]]:
        """Each one's messages, as a later request would repeat them. There is at least one."""
        with suppress(*_MALFORMED):
            return list(clean(self._choices()))
        return [[]]

    @property
    def names(self) -> list[str]:
        """The ids by which a later request, or feedback, may refer to it."""
        return [self.id] if self.id else []

    @property
    def has_run_tools(self) -> bool:
        """Whether the provider ran a tool of its own for it, which a retry would run again."""
        return False

    @property
    def open_calls(self) -> list[tuple[str, str]]:
        """The type and id of each call for whose result a provider that keeps the reply waits."""
        return []

    def tokens(self, prompt_tokens: Callable[[], int]) -> Tokens:
        """As the model counts them or, if it doesn't, by our estimate."""
        usage = self._usage
        read = max(usage["prompt_tokens"], usage["input_tokens"])
        written = max(usage["completion_tokens"], usage["output_tokens"])
        if total := max(usage["total_tokens"], read + written):
            return Tokens(total, read, min(max(usage[name] for name in _CACHED), read))
        read, said = prompt_tokens(), "".join(self.pieces) or self.choices
        return Tokens(read + estimated_tokens(said), read, 0)


def _counts_in(usage: Fields) -> Counter[str]:
    """By name. Anthropic leaves the cache out of `input_tokens`, and a compaction out of all."""
    if iterations := objects_in(usage.get("iterations")):
        return sum(map(_counts_in, iterations), Counter())
    details = fields_of(first_of(usage, "prompt_tokens_details", "input_tokens_details"))
    given = (usage | details).items()
    counts = Counter({k: int(x) for k, x in given if isinstance(x, int | float) and 0 < x < 10**12})
    counts["input_tokens"] += sum(counts[f"cache_{x}_input_tokens"] for x in ("creation", "read"))
    return counts


class Protocol:
    """Its errors have OpenAI's form."""

    name = ""
    completion: type[Completion] = Completion
    # Whether the provider has routes or fields by which a caller can name what it keeps.
    has_stored_objects = False
    # For a stream whose reply is held. Clients pass over a comment.
    keep_alive = b": checking\n\n"

    def keeps_reply(self, request: Fields) -> bool:
        """Whether a later request can name the reply or its items."""
        return self.has_stored_objects

    def parse(self, request: Fields) -> ParsedRequest | None:
        """None for a request that is no conversation."""
        return None

    def fault_in(self, request: Fields) -> str | None:
        """Why a request that is meant as a conversation can't be read as one."""
        return None

    def opening_position(self, parsed: ParsedRequest, inject_at: str) -> int | None:
        """The message that the opening ends. None for the system prompt."""
        return None

    def takes_note(self, messages: Sequence[Fields]) -> bool:
        """Whether a note may end the last of these."""
        return messages[-1].get("role") in ("user", "tool", "function")

    def with_additions(self, request: Fields, texts: Mapping[int | None, str]) -> Fields:
        """`texts` are by their place among the parsed `messages`. None is the system prompt."""
        raise NotImplementedError

    def saying(self, text: str, in_place_of: Completion) -> Fields:
        """A whole reply with only this text. It has the other's id, model and tokens."""
        raise NotImplementedError

    def as_stream(self, said: Fields) -> bytes:
        """The events of a reply from `saying`."""
        raise NotImplementedError

    def with_results(self, request: Fields, stopped: Sequence[Sequence[str]]) -> Fields:
        """It first answers those of `Completion.open_calls` that never reached the app."""
        return request

    def refuses_thinking(self, error: bytes) -> bool:
        """Whether the error says that what came before the model's reasoning has changed."""
        return False

    def without_thinking(self, request: Fields, before: int) -> Fields:
        """Without the reasoning in so many of its first messages."""
        return request

    def error(self, status: int, message: str) -> Fields:
        is_upstream = status in (HTTPStatus.BAD_GATEWAY, HTTPStatus.GATEWAY_TIMEOUT)
        code = "upstream_failed" if is_upstream else HTTPStatus(status).name.lower()
        return {
            "error": {"message": message, "type": "hindsight_error", "param": None, "code": code}
        }

    def error_event(self, status: int, message: str) -> str:
        """It has no `event:` line, on which Dify's reader would end the answer in silence."""
        return f"data: {json.dumps(self.error(status, message))}\n\n"
