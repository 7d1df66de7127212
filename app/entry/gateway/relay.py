"""Carries one chat completion to the model and back."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from typing import Any, Literal

import anyio
import httpx2
from fastapi import Response
from fastapi.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from app.adapters.llm.upstream import Upstream, UpstreamFailed
from app.core.runs import gateway_usage
from app.core.workspaces.actor import Actor
from app.entry.gateway.completion import Completion
from app.entry.gateway.learning import Learner, LiveCall
from app.entry.gateway.side_work import SideWork

# The end of a reply waits this long for what is being stored.
NOTE_SECONDS = 1.0
Saving = Literal["links", "tokens", "run"]


def error_body(message: str, code: str) -> dict[str, Any]:
    """An error in the form that OpenAI's clients read."""
    return {"error": {"message": message, "type": "hindsight_error", "param": None, "code": code}}


@dataclass(frozen=True)
class Gateway:
    upstream: Upstream
    learner: Learner
    # Apart, so that a stalled search holds up no link, and a busy database no search.
    reading: SideWork = field(default_factory=partial(SideWork, "reading", 4))
    searching: SideWork = field(default_factory=partial(SideWork, "searching", 8))
    noting: SideWork = field(default_factory=partial(SideWork, "noting", 4))
    # One thread, so that a run's rounds are stored in their order.
    recording: SideWork = field(default_factory=partial(SideWork, "recording", 1))

    async def close(self) -> None:
        await self.upstream.close()
        for work in (self.noting, self.recording):
            await work.finish()


@dataclass(frozen=True)
class Asked:
    """A caller's request."""

    actor: Actor
    headers: Mapping[str, str]
    body: bytes
    # Estimated, for a model that reports none.
    prompt_tokens: int
    # None for a request that is no part of a run.
    call: LiveCall | None
    body_with_lessons: bytes | None = None


class Relay(Response):
    """The model's reply, passed on as it comes. A caller that hangs up ends the model's call."""

    def __init__(self, gateway: Gateway, asked: Asked) -> None:
        super().__init__()
        self._gateway, self._asked, self._call = gateway, asked, asked.call
        self._reply = Completion()
        self._is_streaming = False
        # What is still to be stored, and on which threads. Nothing is, if the model refuses.
        self._unsaved: dict[Saving, tuple[SideWork, Callable[[], None]]] = {
            "tokens": (gateway.noting, self._count)
        }
        if call := asked.call:
            learner = gateway.learner
            self._unsaved["links"] = gateway.noting, partial(learner.note_reply, call, self._reply)
            self._unsaved["run"] = gateway.recording, partial(learner.record_run, call, self._reply)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_cancel_on_hang_up, receive, tasks.cancel_scope)
                await self._relay(scope, receive, send)
                tasks.cancel_scope.cancel()
        finally:
            self._begin("tokens", "links", "run")

    @asynccontextmanager
    async def _opened(self) -> AsyncIterator[httpx2.Response]:
        """The model's reply. If it refuses the call with lessons, as too long say, it goes without."""
        post = partial(self._gateway.upstream.open, "POST", "chat/completions", self._asked.headers)
        if self._call and self._asked.body_with_lessons:
            async with post(self._asked.body_with_lessons) as reply:
                if reply.status_code not in (400, 413, 422):
                    yield reply
                    return
            self._call.lessons = None
        async with post(self._asked.body) as reply:
            yield reply

    async def _relay(self, scope: Scope, receive: Receive, send: Send) -> None:
        upstream = self._gateway.upstream
        try:
            async with self._opened() as reply:
                if not reply.is_success:
                    self._unsaved.clear()
                headers = upstream.headers_for_caller(reply) | self._record_headers()
                if "event-stream" in headers.get("content-type", ""):
                    await self._stream(reply, headers, send)
                    return
                body = upstream.without_key(await reply.aread(), reply)
            self._reply.read_whole(body)
            await self._save("links", "tokens")
            await Response(body, reply.status_code, headers)(scope, receive, send)
        except UpstreamFailed as failure:
            error = error_body(str(failure), "upstream_failed")
            if self._is_streaming:
                # Dify takes a stream that just ends for a whole answer.
                event = f"\n\ndata: {json.dumps(error)}\n\n".encode()
                await send({"type": "http.response.body", "body": event})
                return
            if failure.status == HTTPStatus.GATEWAY_TIMEOUT:
                self._begin("tokens")  # The model has done its work all the same.
            self._unsaved.clear()
            await JSONResponse(error, failure.status, self._record_headers())(scope, receive, send)

    async def _stream(self, reply: httpx2.Response, headers: dict[str, str], send: Send) -> None:
        # nginx would otherwise collect the stream before it passes it on.
        pairs = [
            (k.encode(), v.encode()) for k, v in (headers | {"x-accel-buffering": "no"}).items()
        ]
        await send({"type": "http.response.start", "status": reply.status_code, "headers": pairs})
        self._is_streaming = True
        async for chunk in reply.aiter_bytes():
            self._reply.read_stream(chunk)
            if self._reply.is_finished:
                await self._save("links")
            # By then the usage has come, and the user has the whole answer.
            if self._reply.is_done:
                await self._save("tokens", "run")
            body = self._gateway.upstream.without_key(chunk, reply)
            await send({"type": "http.response.body", "body": body, "more_body": True})
        await self._save("links", "tokens")
        await send({"type": "http.response.body", "body": b""})

    def _record_headers(self) -> dict[str, str]:
        if self._call is None:
            return {}
        address = self._call.place.address
        ids = {
            "x-run-id": address.run,
            "x-conversation-id": address.conversation or address.conversation_id,
        }
        return {name: id for name, id in ids.items() if id and id.isascii()}

    def _begin(self, *parts: Saving) -> list[asyncio.Task[None]]:
        steps = [self._unsaved.pop(part) for part in parts if part in self._unsaved]
        return [work.start(self._asked.actor.workspace_id, step) for work, step in steps]

    async def _save(self, *parts: Saving) -> None:
        """Store what the caller's next request relies on. What is late goes on without us."""
        if begun := self._begin(*parts):
            await asyncio.wait(begun, timeout=NOTE_SECONDS)

    def _count(self) -> None:
        tokens = self._reply.tokens(self._asked.prompt_tokens)
        gateway_usage.add(self._gateway.learner.db, self._asked.actor, tokens)


async def _cancel_on_hang_up(receive: Receive, scope: anyio.CancelScope) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    scope.cancel()
