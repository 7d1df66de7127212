"""Anthropic's Messages."""

from collections import defaultdict

from app.core.lessons.injection import with_text
from app.entry.gateway.protocols.base import Asked, Completion, Fields, Protocol, as_id, objects_in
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
_CACHED = ("cache_creation_input_tokens", "cache_read_input_tokens")


class MessageCompletion(Completion):
    def __init__(self) -> None:
        super().__init__()
        # By index: each block as it began, and the pieces of its text or of its tool's input.
        self._blocks: dict[int, Fields] = {}
        self._pieces: dict[int, list[str]] = defaultdict(list)

    def _take_whole(self, reply: Fields) -> None:
        super()._take_whole(reply)
        self._blocks |= enumerate(objects_in(reply.get("content")))

    def _take_event(self, event: Fields) -> None:
        match event["type"]:
            case "message_start":
                self._take_whole(event["message"])
            case "content_block_start":
                self._blocks[int(event["index"])] = dict(event["content_block"])
            case "content_block_delta":
                piece = first_of(event["delta"], "text", "partial_json", "thinking")
                self._pieces[int(event["index"])].append(as_text(piece))
            case "message_delta":
                self._take_whole(event)
                self.is_finished |= bool(event["delta"].get("stop_reason"))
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

    def _reported_tokens(self) -> int:
        """`input_tokens` leaves out what the cache held."""
        return super()._reported_tokens() + sum(self._usage.get(name, 0) for name in _CACHED)


class Messages(Protocol):
    completion = MessageCompletion

    def read(self, request: Fields) -> Asked | None:
        if not (messages := objects_in(request.get("messages"))):
            return None
        system = [{"role": "system", "content": request["system"]}] if request.get("system") else []
        user = as_text(fields_of(request.get("metadata")).get("user_id")) or None
        thread = fields_of(request.get("thread"))
        earlier = as_id(thread.get("previous_message_id"))
        return Asked(
            [*system, *messages],
            request.get("tools"),
            user,
            is_kept=bool(thread),
            earlier_reply=earlier,
            takes_block=not earlier,
        )

    def with_block(self, request: Fields, block: str, inject_at: str) -> Fields:
        return request | {"system": with_text(request.get("system"), block)}

    def error(self, status: int, message: str) -> Fields:
        kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    def error_event(self, status: int, message: str) -> str:
        return f"event: error\n{super().error_event(status, message)}"
