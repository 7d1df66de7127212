"""OpenAI's Responses."""

import json
from collections import defaultdict

from app.core.lessons.injection import with_text
from app.core.traces.messages import as_message
from app.entry.gateway.protocols.base import Asked, Completion, Fields, Protocol, as_id, objects_in
from app.kit.inputs import fields_of, first_of
from app.kit.text import as_text

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


def _items(request: Fields) -> list[Fields]:
    given = request.get("input")
    return [{"role": "user", "content": given}] if isinstance(given, str) else objects_in(given)


def _is_reference(item: Fields) -> bool:
    return item.get("type") == "item_reference" or item.keys() == {"id"}


def _has_stored_prompt(request: Fields) -> bool:
    """Instructions would take its place. So the block goes into the history, and only once."""
    return bool(request.get("prompt")) and not request.get("instructions")


def _readable(items: list[Fields]) -> list[Fields]:
    """Without references, and the items that are the provider's own business."""
    return [item for item in items if as_message(item)]


class ResponseCompletion(Completion):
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
        if kind == "response.output_text.delta":
            self._texts[int(event.get("output_index") or 0)].append(as_text(event["delta"]))
        elif kind == "response.output_item.done":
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
    def names(self) -> list[str]:
        last = self._items[max(self._items)] if self._items else {}
        # Some clients repeat an answer as a reference to its item.
        item_id = as_id(last.get("id")) if last.get("type") == "message" else None
        return [*super().names, *filter(None, [item_id])]


class Responses(Protocol):
    completion = ResponseCompletion

    def read(self, request: Fields) -> Asked | None:
        items, earlier = _items(request), as_id(request.get("previous_response_id"))
        asked_at = max((at for at, x in enumerate(items) if x.get("role") == "user"), default=0)
        if referred := [at for at, item in enumerate(items[:asked_at]) if _is_reference(item)]:
            prompt = [x for x in items[: referred[-1]] if x.get("role") in ("system", "developer")]
            earlier, items = as_id(items[referred[-1]].get("id")), prompt + items[referred[-1] :]
        if not (items := _readable(items)):
            return None
        instructions, conversation = request.get("instructions"), request.get("conversation")
        effort = fields_of(request.get("reasoning")).get("effort")
        return Asked(
            [*([{"role": "system", "content": instructions}] if instructions else []), *items],
            request.get("tools"),
            as_text(first_of(request, "user", "safety_identifier")) or None,
            is_kept=request.get("store") is not False,
            earlier_reply=earlier,
            options={"reasoning_effort": effort} if effort else {},
            takes_block=not (_has_stored_prompt(request) and (earlier or conversation)),
            conversation=as_id(
                conversation.get("id") if isinstance(conversation, dict) else conversation
            ),
        )

    def with_block(self, request: Fields, block: str, inject_at: str) -> Fields:
        if _has_stored_prompt(request):
            return request | {"input": [{"role": "developer", "content": block}, *_items(request)]}
        return request | {"instructions": with_text(request.get("instructions"), block)}

    def error_event(self, status: int, message: str) -> str:
        """The API's docs have the fields flat, and its clients raise on `error`."""
        body = self.error(status, message)
        event = body["error"] | {"type": "error", "sequence_number": 0} | body
        return f"event: error\ndata: {json.dumps(event)}\n\n"
