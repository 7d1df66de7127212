"""Carries one call to the model, and its reply back, in whichever protocol."""

import asyncio
import json
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from http import HTTPStatus

import anyio
import pydantic_core
from fastapi import Response
from fastapi.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from app.adapters.llm import upstream
from app.adapters.llm.provider import Provider
from app.adapters.llm.upstream import Outgoing, UpstreamFailed
from app.core.workspaces.actor import Actor
from app.entry.gateway import ownership
from app.entry.gateway.calls import LiveCall, Plan
from app.entry.gateway.entries import RedactedRequest
from app.entry.gateway.gateway import Gateway
from app.entry.gateway.ownership import Owner
from app.entry.gateway.pools import TimeBudget
from app.entry.gateway.protocols.base import Completion, Fields, Protocol, estimated_tokens
from app.entry.gateway.recording import Answered, Write
from app.entry.gateway.streams import EventStream

STOPPING = "The service is stopping, so the answer was cut off. Send the request again."
# About right for English and for Chinese alike.
BYTES_A_TOKEN = 4


@dataclass(frozen=True)
class ProxyCall:
    """One request, ready to go up."""

    actor: Actor
    protocol: Protocol
    provider: Provider
    outgoing: Outgoing
    # The body, parsed.
    fields: Fields
    budget: TimeBudget
    # Whether it has the model work, which costs tokens.
    is_counted: bool = False
    # None for a request that is no part of a run.
    call: LiveCall | None = None
    redacting: asyncio.Task[RedactedRequest | None] | None = None
    # Whose the ids in the reply are, but for those that the request had. None if they are nobody's.
    owner: Owner | None = None
    named: Collection[str] = ()
    # Ids in the request that become the owner's if it succeeds.
    claimed: Collection[str] = ()
    # What the key's owner is told is wrong with it, whatever the provider makes of it.
    fault: str | None = None


class Relay(Response):
    """The model's reply, passed on as it comes. A caller that hangs up ends the model's call."""

    def __init__(self, gateway: Gateway, proxied: ProxyCall) -> None:
        super().__init__()
        self._gateway, self._proxied, self._call = gateway, proxied, proxied.call
        self._completion = proxied.protocol.completion()
        state = proxied.call and proxied.call.place.state
        self._thinking_from = state.thinking_from if state else 0
        self._is_streaming = False
        # What has yet to be written.
        self._owes_tokens = proxied.is_counted
        self._owes_run = proxied.is_counted and proxied.call is not None
        self._error: str | None = None
        self._is_paid = True
        self._owned: set[str] = set()
        self._unwritten_ids: list[str] = []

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
            self._start_write()

    def _body(self) -> bytes:
        proxied, texts = self._proxied, self._call.texts() if self._call else {}
        unanswered = self._call.unanswered if self._call else ()
        if not (texts or self._thinking_from or unanswered):
            return proxied.outgoing.body
        fields = proxied.protocol.with_additions(proxied.fields, texts) if texts else proxied.fields
        if self._thinking_from:
            fields = proxied.protocol.without_thinking(fields, self._thinking_from)
        return as_json(proxied.protocol.with_results(fields, unanswered) if unanswered else fields)

    def _falls_back(self, error: bytes) -> bool:
        """Whether there is another way to send a request that was refused."""
        messages, call = self._proxied.fields.get("messages"), self._call
        if self._proxied.protocol.refuses_thinking(error) and isinstance(messages, list):
            before, self._thinking_from = self._thinking_from, len(messages)
            return before < self._thinking_from
        if call and call.plan.sent:
            # It may be too long with them.
            call.plan = call.without_additions()
            return True
        return False

    @asynccontextmanager
    async def _opened(self) -> AsyncIterator[upstream.Reply]:
        gateway, outgoing = self._gateway, self._proxied.outgoing
        while True:
            sent = replace(outgoing, body=await gateway.compute(len(outgoing.body), self._body))
            async with gateway.upstream.open(self._proxied.provider, sent) as reply:
                is_refused = reply.status in (400, 413, 422)
                if not (is_refused and self._falls_back(await reply.read())):
                    yield reply
                    return

    async def _relay(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._carry(scope, receive, send)
        except UpstreamFailed as failure:
            await self._fail(failure, scope, receive, send)

    async def _carry(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._opened() as reply:
            await self._pass_on(reply, scope, receive, send)

    async def _pass_on(
        self, reply: upstream.Reply, scope: Scope, receive: Receive, send: Send
    ) -> None:
        provider, headers = self._proxied.provider, self._headers_for(reply)
        if is_stream(reply):
            await self._stream(reply, headers, send)
            return
        body = provider.without_key(await reply.read(), is_error=not upstream.is_success(reply))
        if upstream.is_success(reply):
            await self._gateway.compute(len(body), lambda: self._completion.read_whole(body))
            self._note_ids()
        elif refusal := upstream.refusal_of_key(provider, reply.status, body):
            raise refusal
        else:
            self._note_failure(upstream.answered_with(reply.status))
        await self._write()
        await Response(body, reply.status, headers)(scope, receive, send)

    async def _fail(
        self, failure: UpstreamFailed, scope: Scope, receive: Receive, send: Send
    ) -> None:
        protocol, status, message = self._proxied.protocol, failure.status, failure.message
        if self._is_streaming:
            # Clients take a stream that just ends for a whole answer.
            event = f"\n\n{protocol.error_event(status, message)}"
            await send({"type": "http.response.body", "body": event.encode()})
            return
        # After a time-out, the model has done its work all the same.
        self._note_failure(message, is_paid=status == HTTPStatus.GATEWAY_TIMEOUT)
        headers = failure.headers | self._own_headers()
        await JSONResponse(protocol.error(status, message), status, headers)(scope, receive, send)

    async def _start_stream(self, status: int, headers: dict[str, str], send: Send) -> None:
        # nginx would otherwise collect the stream before it passes it on.
        pairs = [
            (k.encode(), v.encode()) for k, v in (headers | {"x-accel-buffering": "no"}).items()
        ]
        await send({"type": "http.response.start", "status": status, "headers": pairs})
        self._is_streaming = True

    async def _stream(self, reply: upstream.Reply, headers: dict[str, str], send: Send) -> None:
        await self._start_stream(reply.status, headers, send)
        completion = self._completion
        events = EventStream(completion, self._proxied.provider)

        async def pass_on(body: bytes, *, is_last: bool = False) -> None:
            self._note_ids()
            # A client may act on the event that finishes the reply, so that waits for the write.
            if is_last or completion.is_whole(self._proxied.fields):
                await self._write(with_tokens=is_last or completion.is_done)
            if body:
                await send({"type": "http.response.body", "body": body, "more_body": True})

        async for chunk in reply.content.iter_any():
            await pass_on(events.feed(chunk))
        await pass_on(events.close(), is_last=True)
        if not (completion.is_finished or completion.has_error):
            raise upstream.broke_off(self._proxied.provider)
        await send({"type": "http.response.body", "body": b""})

    def _headers_for(self, reply: upstream.Reply) -> dict[str, str]:
        return upstream.headers_for_caller(reply) | self._own_headers()

    def _own_headers(self) -> dict[str, str]:
        headers = {"x-hindsight-thinking": "dropped" if self._thinking_from else None}
        if self._call and self._proxied.is_counted and not self._call.is_background:
            address = self._call.place.address
            headers["x-run-id"] = address.run
            headers["x-conversation-id"] = address.conversation or address.conversation_id
        return {name: x for name, x in headers.items() if x and x.isascii() and x.isprintable()}

    def _note_ids(self) -> None:
        proxied, given = self._proxied, self._completion.given_ids
        if proxied.owner and (given or proxied.claimed):
            keeps_all = proxied.protocol.keeps_reply(proxied.fields)
            kept = (x.id for x in given if keeps_all or x.is_container)
            new = {*(id for id in kept if id not in proxied.named), *proxied.claimed} - self._owned
            given.clear()
            self._gateway.ownership.remember(new, proxied.owner)
            self._owned |= new
            self._unwritten_ids += new

    def _note_failure(self, why: str, *, is_paid: bool = False) -> None:
        """The call was no run. The key's owner is told why, on its page in the console."""
        self._error, self._is_paid, self._owes_run = why, is_paid, False

    def _tokens(self) -> dict[str, int]:
        return self._tokens_of(self._completion, self._call.plan if self._call else None)

    def _tokens_of(self, completion: Completion, plan: Plan | None) -> dict[str, int]:
        proxied = self._proxied
        texts = [addition.text for addition in plan.sent] if plan else []
        tokens = completion.tokens(lambda: estimated_tokens([proxied.fields, texts]))
        if not proxied.protocol.name:
            return {"tokens": tokens.total}
        added = sum(len(x.text.encode()) for x in plan.chain) // BYTES_A_TOKEN if plan else 0
        return {
            "tokens": tokens.total,
            "input_tokens": tokens.input,
            "cached_tokens": tokens.cached,
            "added_tokens": min(added, tokens.input),
        }

    def _start_write(self, *, with_tokens: bool = True) -> asyncio.Task[None] | None:
        gateway, proxied, write = self._gateway, self._proxied, Write(self._proxied.actor)
        if with_tokens and self._owes_tokens:
            tokens, self._owes_tokens = self._tokens() if self._is_paid else {}, False
            write.usage = [gateway.meter.count(write.actor, proxied.fault or self._error, **tokens)]
        if proxied.owner and self._unwritten_ids:
            write.owners, self._unwritten_ids = (
                ownership.as_rows(self._unwritten_ids, proxied.owner),
                [],
            )
        if self._call and self._owes_run and not self._call.is_background:
            secrets, self._owes_run = proxied.provider.secrets(is_error=False), False
            write.answered = Answered(
                self._call, self._completion, secrets, self._thinking_from, proxied.redacting
            )
        if not (write.usage or write.owners or write.answered):
            return None
        return gateway.recorder.start(write, proxied.budget.seconds)

    async def _write(self, *, with_tokens: bool = True) -> None:
        task = self._start_write(with_tokens=with_tokens)
        if task and not self._gateway.auth.is_database_away:
            with self._proxied.budget.spending() as seconds:
                await asyncio.wait([task], timeout=seconds)


def is_stream(reply: upstream.Reply) -> bool:
    return upstream.is_success(reply) and "event-stream" in reply.headers.get("content-type", "")


def as_json(fields: Fields) -> bytes:
    """In UTF-8, since escapes would double the size of Chinese."""
    try:
        return pydantic_core.to_json(fields)
    except pydantic_core.PydanticSerializationError:
        # Half an emoji, which a client has cut, has no UTF-8. It goes on as the escape that it was.
        return json.dumps(fields, ensure_ascii=False).encode(errors="backslashreplace")


async def _cancel_on_hang_up(receive: Receive, scope: anyio.CancelScope) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    scope.cancel()
