"""OpenAI's Responses."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence

from app.core.knowledge.prompt import with_text
from app.core.traces.messages import as_message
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
from app.kit.clock import new_id
from app.kit.inputs import first_of
from app.kit.text import as_text

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_TEXT_RESULTS = ("function_call_output", "custom_tool_call_output")
# The built-in tools whose result is more than a text.
_NOT_RUN: dict[str, Fields] = {
    "shell_call": {
        "output": [{"stdout": "", "stderr": NOT_RUN, "outcome": {"type": "exit", "exit_code": 1}}]
    },
    "apply_patch_call": {"status": "failed", "output": NOT_RUN},
}


def _items(request: Fields) -> list[Fields]:
    given = request.get("input")
    return [{"role": "user", "content": given}] if isinstance(given, str) else objects_in(given)


def is_reference(item: Fields) -> bool:
    """Its `type` may be left out."""
    return "id" in item and item.get("type") in ("item_reference", None) and "role" not in item


def _lists_tools(item: Fields) -> bool:
    return item.get("type") == "additional_tools" and "tools" in item


def _as_read(item: Fields) -> Fields:
    """What one agent sends another has no role. It is read as a note, without its encrypted part."""
    if item.get("type") != "agent_message":
        return item
    text = "".join(as_text(part.get("text")) for part in objects_in(item.get("content")))
    return item | {"role": "user", "content": f"<system-message>{text}</system-message>"}


def conversation_in(request: Fields) -> str | None:
    given = request.get("conversation")
    return as_text(given.get("id") if isinstance(given, dict) else given) or None


def _has_stored_prompt(request: Fields) -> bool:
    """Instructions would take its place. So the opening goes into the history, and only once."""
    return bool(request.get("prompt")) and not request.get("instructions")


def _readable(items: list[Fields]) -> list[Fields]:
    """Without references, and the items that are the provider's own business."""
    return [item for item in items if as_message(item)]


class StoredObject(Completion):
    """A reply that the provider may keep, whole and item by item."""

    def _take_whole(self, reply: Fields) -> None:
        super()._take_whole(reply)
        self.given_ids += ids_in(reply)

    def _take_event(self, event: Fields) -> None:
        super()._take_event(event)
        self.given_ids += ids_in(event)


class ResponseCompletion(StoredObject):
    def __init__(self) -> None:
        super().__init__()
        # By their place in the output: the items that are whole, and the text of the others.
        self._items: dict[int, Fields] = {}
        self._texts: dict[int, list[str]] = defaultdict(list)

    def _take_whole(self, reply: Fields) -> None:
        super()._take_whole(reply)
        # One that runs in the background is answered before it has begun.
        self.is_finished &= reply.get("status") not in ("queued", "in_progress")
        if output := objects_in(reply.get("output")):
            self._items, self._texts = dict(enumerate(output)), defaultdict(list)

    def _take_event(self, event: Fields) -> None:
        kind = event["type"]
        if kind.endswith(".delta"):
            piece = self._written(event["delta"])
            if kind == "response.output_text.delta":
                self._texts[int(event.get("output_index") or 0)].append(piece)
            return
        self.given_ids += ids_in(event)
        if kind == "response.output_item.done":
            self._items[int(event.get("output_index") or 0)] = dict(event["item"])
        elif kind == "response.created":
            self.id = as_id(event["response"]["id"])
        elif kind in _ENDINGS:
            self.is_finished = self.is_done = True
            self._take_whole(event["response"])
        self.has_error |= kind in ("error", "response.failed")

    def _choices(self) -> list[list[Fields]]:
        begun = {at: {"role": "assistant", "content": "".join(x)} for at, x in self._texts.items()}
        return [_readable([item for _, item in sorted((begun | self._items).items())])]

    @property
    def has_run_tools(self) -> bool:
        """The calls that an app runs have a `call_id`, by which it answers them."""
        calls = (x for x in self._items.values() if as_text(x.get("type")).endswith("_call"))
        return any("call_id" not in call for call in calls)

    @property
    def open_calls(self) -> list[tuple[str, str]]:
        calls = (x for x in self._items.values() if x.get("call_id"))
        return [(as_text(x.get("type")), as_text(x["call_id"])) for x in calls]

    @property
    def names(self) -> list[str]:
        last = self._items[max(self._items)] if self._items else {}
        # Some clients repeat an answer as a reference to its item.
        item_id = as_id(last.get("id")) if last.get("type") == "message" else None
        return [*super().names, *filter(None, [item_id])]


class StoredObjects(Protocol):
    """The routes beside Responses that are no conversation: to read, compact or delete one."""

    completion: type[Completion] = StoredObject
    has_stored_objects = True

    def keeps_reply(self, request: Fields) -> bool:
        return request.get("store") is not False


class Responses(StoredObjects):
    name = "responses"
    completion = ResponseCompletion

    def parse(self, request: Fields) -> ParsedRequest | None:
        prompt, items = split_prompt(_items(request))
        earlier, conversation = as_id(request.get("previous_response_id")), conversation_in(request)
        if not (items or earlier or conversation or request.get("tools")):
            return None
        # Codex lists its tools as an item.
        added = [
            tool for x in (*prompt, *items) if _lists_tools(x) for tool in objects_in(x["tools"])
        ]
        prompt = [message for message in prompt if not _lists_tools(message)]
        if instructions := request.get("instructions"):
            prompt.insert(0, {"role": "system", "content": instructions})
        asked_at = max((at for at, x in enumerate(items) if x.get("role") == "user"), default=0)
        return ParsedRequest(
            prompt,
            list(map(_as_read, items)),
            [*objects_in(request.get("tools")), *added] if added else request.get("tools"),
            as_text(first_of(request, "user", "safety_identifier")) or None,
            options_in(request),
            is_stored=self.keeps_reply(request),
            has_instructions=bool(instructions),
            earlier_reply=earlier,
            conversation=as_id(conversation),
            is_prompt_kept=_has_stored_prompt(request) and bool(earlier or conversation),
            reference=max(
                (n for n, x in enumerate(items[:asked_at]) if is_reference(x)), default=None
            ),
        )

    def takes_note(self, messages: Sequence[Fields]) -> bool:
        role, kind = messages[-1].get("role"), messages[-1].get("type")
        return (role == "user" and kind != "agent_message") or kind in _TEXT_RESULTS

    def with_additions(self, request: Fields, texts: Mapping[int | None, str]) -> Fields:
        if texts.keys() - {None}:
            request = request | {"input": with_notes(_items(request), texts, "input_text")}
        if None not in texts:
            return request
        if _has_stored_prompt(request):
            opening = {"role": "developer", "content": texts[None]}
            return request | {"input": [opening, *_items(request)]}
        return request | {"instructions": with_text(request.get("instructions"), texts[None])}

    def saying(self, text: str, in_place_of: Completion) -> Fields:
        part = {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
        item = {"type": "message", "id": f"msg_{new_id()}", "role": "assistant", "content": [part]}
        ending = {"status": "completed", "error": None, "incomplete_details": None}
        return in_place_of.envelope | ending | {"output": [item | {"status": "completed"}]}

    def as_stream(self, said: Fields) -> bytes:
        [item] = said["output"]
        [part] = item["content"]
        place = {"output_index": 0, "item_id": item["id"], "content_index": 0}
        events: dict[str, Fields] = {
            "created": {"response": said | {"status": "in_progress", "output": [], "usage": None}},
            "output_item.added": {"output_index": 0, "item": item | {"content": []}},
            "content_part.added": place | {"part": part | {"text": ""}},
            "output_text.delta": place | {"delta": part["text"], "logprobs": []},
            "output_text.done": place | {"text": part["text"], "logprobs": []},
            "content_part.done": place | {"part": part},
            "output_item.done": {"output_index": 0, "item": item},
            "completed": {"response": said},
        }
        return framed(
            *(
                {"type": f"response.{name}", "sequence_number": number} | fields
                for number, (name, fields) in enumerate(events.items())
            )
        )

    def with_results(self, request: Fields, stopped: Sequence[Sequence[str]]) -> Fields:
        results = (
            {"type": f"{kind}_output", "call_id": id} | _NOT_RUN.get(kind, {"output": NOT_RUN})
            for kind, id in stopped
        )
        return request | {"input": [*results, *_items(request)]}

    def error_event(self, status: int, message: str) -> str:
        """The API's docs have the fields flat, and its clients raise on `error`."""
        body = self.error(status, message)
        event = body["error"] | {"type": "error", "sequence_number": 0} | body
        return f"event: error\ndata: {json.dumps(event)}\n\n"
