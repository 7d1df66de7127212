"""Carries one chat completion to the model and back."""

import json
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from typing import Any

import anyio
import httpx2
from fastapi import Response
from fastapi.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from app.adapters.llm.upstream import Upstream, UpstreamFailed
from app.core.runs import gateway_usage
from app.core.workspaces.actor import Actor
from app.entry.gateway.completion import Completion
from app.entry.gateway.learning import Call, Learner
from app.entry.gateway.side_work import SideWork

# The end of a reply waits this long for the links by which the next call is recognised.
NOTE_SECONDS = 1.0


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
            await anyio.to_thread.run_sync(work.finish)


@dataclass(frozen=True)
class Asked:
    """A caller's request."""

    actor: Actor
    headers: Mapping[str, str]
    body: bytes
    # Estimated, for a model that reports none.
    prompt_tokens: int
    # None for a request that is no part of a run.
    call: Call | None
    body_with_lessons: bytes | None = None


class Relay(Response):
    """The model's reply, passed on as it comes. A caller that hangs up ends the model's call."""

    def __init__(self, gateway: Gateway, asked: Asked) -> None:
        super().__init__()
        self._gateway, self._asked, self._call = gateway, asked, asked.call
        self._reply = Completion()
        self._is_refused = self._is_streaming = self._is_noted = self._is_counted = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_cancel_on_hang_up, receive, tasks.cancel_scope)
                await self._relay(scope, receive, send)
                tasks.cancel_scope.cancel()
        finally:
            if not self._is_refused:
                self._afterwards()

    def _afterwards(self) -> None:
        gateway, learner = self._gateway, self._gateway.learner
        if not self._is_counted:
            gateway.noting.start(self._count)
        if self._call and not self._is_noted:
            gateway.noting.start(partial(learner.note_reply, self._call, self._reply))
        if self._call:
            gateway.recording.start(partial(learner.record_run, self._call, self._reply))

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
                self._is_refused = not reply.is_success
                headers = upstream.headers_for_caller(reply) | self._run_header()
                if "event-stream" in headers.get("content-type", ""):
                    await self._stream(reply, headers, send)
                    return
                body = upstream.without_key(await reply.aread(), reply)
            self._reply.read_whole(body)
            await self._note(and_count=True)
            await Response(body, reply.status_code, headers)(scope, receive, send)
        except UpstreamFailed as failure:
            error = error_body(str(failure), "upstream_failed")
            if self._is_streaming:
                # Dify takes a stream that just ends for a whole answer.
                event = f"\n\ndata: {json.dumps(error)}\n\n".encode()
                await send({"type": "http.response.body", "body": event})
                return
            self._is_refused = True
            if failure.status == HTTPStatus.GATEWAY_TIMEOUT:
                self._gateway.noting.start(self._count)  # The model has done its work all the same.
            await JSONResponse(error, failure.status, self._run_header())(scope, receive, send)

    async def _stream(self, reply: httpx2.Response, headers: dict[str, str], send: Send) -> None:
        # nginx would otherwise collect the stream before it passes it on.
        pairs = [
            (k.encode(), v.encode()) for k, v in (headers | {"x-accel-buffering": "no"}).items()
        ]
        await send({"type": "http.response.start", "status": reply.status_code, "headers": pairs})
        self._is_streaming = True
        async for chunk in reply.aiter_bytes():
            self._reply.read_stream(chunk)
            # A stream's usage comes after the model has finished, and before its [DONE].
            if self._reply.is_finished:
                await self._note(and_count=self._reply.is_done)
            body = self._gateway.upstream.without_key(chunk, reply)
            await send({"type": "http.response.body", "body": body, "more_body": True})
        await self._note(and_count=True)
        await send({"type": "http.response.body", "body": b""})

    def _run_header(self) -> dict[str, str]:
        run_id = self._call.place.run_id if self._call else ""
        return {"x-run-id": run_id} if run_id and run_id.isascii() else {}

    async def _note(self, *, and_count: bool) -> None:
        """Store what the caller's next request relies on, before it can send one."""
        steps: list[Callable[[], None]] = []
        if self._call and not (self._is_refused or self._is_noted):
            self._is_noted = True
            steps.append(partial(self._gateway.learner.note_reply, self._call, self._reply))
        if and_count and not (self._is_refused or self._is_counted):
            self._is_counted = True
            steps.append(self._count)
        await self._gateway.noting.wait_for_all(NOTE_SECONDS, steps)

    def _count(self) -> None:
        tokens = self._reply.tokens(self._asked.prompt_tokens)
        gateway_usage.add(self._gateway.learner.db, self._asked.actor, tokens)


async def _cancel_on_hang_up(receive: Receive, scope: anyio.CancelScope) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    scope.cancel()
