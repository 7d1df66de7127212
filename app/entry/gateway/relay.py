"""Carries one call to the model, and its reply back, in whichever protocol."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from http import HTTPStatus
from typing import Any, Literal

import anyio
import httpx2
from fastapi import Response
from fastapi.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from app.adapters.llm import upstream
from app.adapters.llm.provider import Provider
from app.adapters.llm.upstream import Outgoing, UpstreamFailed
from app.core.workspaces.actor import Actor
from app.entry.gateway.gateway import Gateway
from app.entry.gateway.learning import LiveCall
from app.entry.gateway.protocols.base import Fields, Protocol, estimated_tokens
from app.entry.gateway.side_work import Patience

# The end of a reply waits at most this long for what is being stored.
NOTE_SECONDS = 1.0
STOPPING = "The service is stopping, so the answer was cut off. Send the request again."
_EVENTS = {"content-type": "text/event-stream; charset=utf-8"}
Saving = Literal["links", "tokens", "run"]


@dataclass(frozen=True)
class Passage:
    """One request, ready to go up."""

    actor: Actor
    protocol: Protocol
    provider: Provider
    outgoing: Outgoing
    patience: Patience
    # Whether it has the model work, which costs tokens.
    is_counted: bool
    # The body, parsed.
    fields: Fields = field(default_factory=dict)
    # None for a request that is no part of a run.
    call: LiveCall | None = None
    body_with_lessons: bytes | None = None


class Relay(Response):
    """The model's reply, passed on as it comes. A caller that hangs up ends the model's call."""

    def __init__(self, gateway: Gateway, passage: Passage) -> None:
        super().__init__()
        self._gateway, self._passage, self._call = gateway, passage, passage.call
        self._reply = passage.protocol.completion()
        self._is_streaming = False
        self._unsaved: set[Saving] = set()
        if passage.is_counted:
            self._unsaved = {"tokens", "links", "run"} if passage.call else {"tokens"}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_cancel_on_hang_up, receive, tasks.cancel_scope)
                await self._relay(scope, receive, send)
                tasks.cancel_scope.cancel()
        except asyncio.CancelledError:
            await self._fail(UpstreamFailed(STOPPING, 503), scope, receive, send)
            raise
        finally:
            self._begin("tokens", "links", "run")

    @asynccontextmanager
    async def _opened(self) -> AsyncIterator[httpx2.Response]:
        """The model's reply. If it refuses the call with lessons, as too long say, it goes without."""
        passage = self._passage
        post = partial(self._gateway.upstream.open, passage.provider)
        if self._call and passage.body_with_lessons:
            async with post(replace(passage.outgoing, body=passage.body_with_lessons)) as reply:
                if reply.status_code not in (400, 413, 422):
                    yield reply
                    return
            self._call.lessons = None
        async with post(passage.outgoing) as reply:
            yield reply

    async def _relay(self, scope: Scope, receive: Receive, send: Send) -> None:
        provider = self._passage.provider
        try:
            async with self._opened() as reply:
                headers = upstream.headers_for_caller(reply) | self._record_headers()
                if reply.is_success and "event-stream" in headers.get("content-type", ""):
                    await self._stream(reply, headers, send)
                    return
                body = provider.without_key(await reply.aread(), is_error=not reply.is_success)
            if reply.is_success:
                await self._gateway.parse(body, self._reply.read_whole)
                # Its next request may name this reply, and leave it to us to know the rest.
                run: list[Saving] = ["run"] if self._call and self._call.asked.is_kept else []
                await self._save("links", "tokens", *run)
            elif refusal := upstream.refusal_of_key(provider, reply.status_code, body):
                raise refusal
            else:
                self._store_nothing(upstream.answered_with(reply.status_code))
            await Response(body, reply.status_code, headers)(scope, receive, send)
        except UpstreamFailed as failure:
            await self._fail(failure, scope, receive, send)

    async def _fail(
        self, failure: UpstreamFailed, scope: Scope, receive: Receive, send: Send
    ) -> None:
        protocol, status, message = self._passage.protocol, failure.status, failure.message
        if self._is_streaming:
            # Clients take a stream that just ends for a whole answer.
            event = f"\n\n{protocol.error_event(status, message)}"
            await send({"type": "http.response.body", "body": event.encode()})
            return
        if status == HTTPStatus.GATEWAY_TIMEOUT:
            self._begin("tokens")  # The model has done its work all the same.
        self._store_nothing(message)
        headers = failure.headers | self._record_headers()
        await JSONResponse(protocol.error(status, message), status, headers)(scope, receive, send)

    async def _stream(self, reply: httpx2.Response, headers: dict[str, str], send: Send) -> None:
        # nginx would otherwise collect the stream before it passes it on.
        pairs = [
            (k.encode(), v.encode()) for k, v in (headers | {"x-accel-buffering": "no"}).items()
        ]
        await send({"type": "http.response.start", "status": reply.status_code, "headers": pairs})
        self._is_streaming, provider, read = True, self._passage.provider, self._reply

        async def passing_on() -> AsyncIterator[bytes]:
            """The parser gets each chunk first, so that we know when the last has come."""
            async for chunk in reply.aiter_bytes():
                yield chunk
                if read.is_done:
                    await self._save("links", "tokens", "run")
                elif read.is_finished:
                    await self._save("links")
                body = provider.without_key(chunk, is_error=read.has_error)
                await send({"type": "http.response.body", "body": body, "more_body": True})
            # Some servers leave out the blank line behind their last event.
            yield b"\n\n"

        copy = httpx2.Response(200, headers=_EVENTS, content=passing_on(), request=reply.request)
        async for event in httpx2.EventSource(copy, max_event_size=None):
            read.read_event(event.data)
        await self._save("links", "tokens", "run")
        if not (read.is_finished or read.has_error):
            raise upstream.broke_off(provider)
        await send({"type": "http.response.body", "body": b""})

    def _record_headers(self) -> dict[str, str]:
        if self._call is None or not self._passage.is_counted:
            return {}
        address = self._call.place.address
        ids = {
            "x-run-id": address.run,
            "x-conversation-id": address.conversation or address.conversation_id,
        }
        return {name: id for name, id in ids.items() if id and id.isascii() and id.isprintable()}

    def _store_nothing(self, why: str) -> None:
        """The call was no run. The key's owner is told why, on its page in the console."""
        self._unsaved.clear()
        if self._passage.is_counted:
            self._gateway.spending.add(self._passage.actor, 0, why)
            self._note(self._gateway.spending.save)

    def _note(self, work: Callable[[], None]) -> list[asyncio.Task[Any]]:
        if self._gateway.doorkeeper.is_database_away:
            return []
        return [self._gateway.noting.start(self._passage.actor.workspace_id, work)]

    def _begin(self, *parts: Saving) -> list[asyncio.Task[Any]]:
        gateway, call, due = self._gateway, self._call, self._unsaved & set(parts)
        self._unsaved -= due
        if "tokens" in due:
            gateway.spending.add(self._passage.actor, self._reply.tokens(self._prompt_tokens))

        def note() -> None:
            # One after the other, since two threads would only wait for each other.
            if call and "links" in due:
                gateway.learner.note_reply(call, self._reply)
            if "tokens" in due:
                gateway.spending.save()

        begun = self._note(note) if due - {"run"} else []
        if call and "run" in due:
            begun.append(gateway.record(call, self._reply))
        return begun

    async def _save(self, *parts: Saving) -> None:
        """Store what the caller's next request relies on."""
        await self._passage.patience.wait(self._begin(*parts), at_most=NOTE_SECONDS)

    def _prompt_tokens(self) -> int:
        block = self._call.lessons.block if self._call and self._call.lessons else ""
        return estimated_tokens([self._passage.fields, block])


async def _cancel_on_hang_up(receive: Receive, scope: anyio.CancelScope) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    scope.cancel()
