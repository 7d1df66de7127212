"""Anthropic's Messages."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from app.core.knowledge.prompt import with_text
from app.core.traces.requests import options_in
from app.entry.gateway.protocols.base import (
    NOT_RUN,
    Completion,
    Fields,
    ParsedRequest,
    Protocol,
    as_id,
    framed,
    ids_in,
    objects_in,
    split_prompt,
    with_notes,
)
from app.kit.inputs import fields_of, first_of
from app.kit.text import as_text

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}
_THINKING = ("thinking", "redacted_thinking")
# The error has no code, and Anthropic's docs say to match these words.
_PREFIX_CHANGED = b"The block is bound to a different conversation"


class MessageCompletion(Completion):
    def __init__(self) -> None:
        super().__init__()
        # By index: each block as it began, and the pieces of its text or of its tool's input.
        self._blocks: dict[int, Fields] = {}
        self._pieces: dict[int, list[str]] = defaultdict(list)

    def _take_whole(self, reply: Fields) -> None:
        super()._take_whole(reply)
        self._blocks |= enumerate(objects_in(reply.get("content")))
        self.given_ids += ids_in(reply)

    def _take_event(self, event: Fields) -> None:
        match event["type"]:
            case "message_start":
                self._take_whole(event["message"])
            case "content_block_start":
                self._blocks[int(event["index"])] = dict(event["content_block"])
            case "content_block_delta":
                piece = first_of(event["delta"], "text", "partial_json", "thinking")
                self._pieces[int(event["index"])].append(self._written(piece))
            case "message_delta":
                self._take_whole(event)
                if event["delta"].get("stop_reason"):
                    self.is_finished = self.is_done = True
            case "message_stop":
                self.is_finished = self.is_done = True
            case "error":
                self.has_error = True

    def _choices(self) -> list[list[Fields]]:
        content = []
        for index, block in sorted(self._blocks.items()):
            if rest := "".join(self._pieces.get(index, ())):
                key = block["type"] if block.get("type") in ("text", "thinking") else "input"
                block = block | {key: as_text(block.get(key) or None) + rest}
            content.append(block)
        return [[{"role": "assistant", "content": content}]]

    @property
    def has_run_tools(self) -> bool:
        return any(as_text(x.get("type")).endswith("_tool_use") for x in self._blocks.values())

    @property
    def open_calls(self) -> list[tuple[str, str]]:
        calls = (x for x in self._blocks.values() if x.get("type") == "tool_use")
        return [("tool_use", as_text(x.get("id"))) for x in calls]


def _without_thinking(message: Fields) -> Fields | None:
    """None if that was all of it."""
    if not (blocks := objects_in(message.get("content"))):
        return message
    rest = [block for block in blocks if block.get("type") not in _THINKING]
    return message | {"content": rest} if rest else None


class Messages(Protocol):
    name = "messages"
    completion = MessageCompletion
    has_stored_objects = True
    keep_alive = framed({"type": "ping"})

    def parse(self, request: Fields) -> ParsedRequest | None:
        if not (given := objects_in(request.get("messages"))):
            return None
        system = [{"role": "system", "content": request["system"]}] if request.get("system") else []
        thread = fields_of(request.get("thread"))
        earlier = as_id(thread.get("previous_message_id"))
        return ParsedRequest(
            *split_prompt([*system, *given]),
            request.get("tools"),
            as_text(fields_of(request.get("metadata")).get("user_id")) or None,
            options_in(request),
            is_stored=bool(thread),
            earlier_reply=earlier,
            is_prompt_kept=bool(earlier),
        )

    def takes_note(self, messages: Sequence[Fields]) -> bool:
        """While a tool of Anthropic's own is under way, only results may follow."""
        blocks = [x for message in messages[-2:-1] for x in objects_in(message.get("content"))]
        answered = [x.get("tool_use_id") for x in blocks]
        is_waiting = any(
            x.get("type") == "server_tool_use" and x.get("id") not in answered for x in blocks
        )
        is_from_code = any(
            fields_of(x.get("caller")).get("tool_id") for x in blocks if x.get("type") == "tool_use"
        )
        return messages[-1].get("role") == "user" and not (is_waiting or is_from_code)

    def with_additions(self, request: Fields, texts: Mapping[int | None, str]) -> Fields:
        system = {"system": with_text(request.get("system"), texts[None])} if None in texts else {}
        return request | system | {"messages": with_notes(request["messages"], texts)}

    def saying(self, text: str, in_place_of: Completion) -> Fields:
        same = {name: in_place_of.envelope.get(name) for name in ("model", "usage")}
        said = {"id": in_place_of.id, "type": "message", "role": "assistant"}
        ending = {"stop_reason": "end_turn", "stop_sequence": None}
        return said | same | {"content": [{"type": "text", "text": text}]} | ending

    def as_stream(self, said: Fields) -> bytes:
        [block] = said["content"]
        ending = {name: said[name] for name in ("stop_reason", "stop_sequence")}
        return framed(
            {"type": "message_start", "message": said | {"content": [], "stop_reason": None}},
            {"type": "content_block_start", "index": 0, "content_block": block | {"text": ""}},
            {"type": "content_block_delta", "index": 0, "delta": block | {"type": "text_delta"}},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": ending, "usage": said["usage"]},
            {"type": "message_stop"},
        )

    def with_results(self, request: Fields, stopped: Sequence[Sequence[str]]) -> Fields:
        result = {"type": "tool_result", "content": NOT_RUN, "is_error": True}
        answer = {"role": "user", "content": [result | {"tool_use_id": id} for _, id in stopped]}
        # Messages of the user's in a row are one turn to it.
        return request | {"messages": [answer, *request["messages"]]}

    def refuses_thinking(self, error: bytes) -> bool:
        return _PREFIX_CHANGED in error

    def without_thinking(self, request: Fields, before: int) -> Fields:
        """Blocks may be left out from the oldest on, and those that are written later stay valid."""
        messages = objects_in(request.get("messages"))
        earlier = filter(None, map(_without_thinking, messages[:before]))
        return request | {"messages": [*earlier, *messages[before:]]}

    def error(self, status: int, message: str) -> Fields:
        kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    def error_event(self, status: int, message: str) -> str:
        return f"event: error\n{super().error_event(status, message)}"
