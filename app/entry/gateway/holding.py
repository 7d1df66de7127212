"""Holds a reply until it is whole and checked, and asks again if it breaks an enforced item."""

import asyncio
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial

from fastapi import Response
from starlette.types import Receive, Scope, Send

from app.adapters.llm import upstream
from app.adapters.llm.upstream import UpstreamFailed
from app.core.knowledge import prompt
from app.core.record.models import StoredAttempt
from app.entry.gateway import placing
from app.entry.gateway.calls import LiveCall, Plan
from app.entry.gateway.enforcement import Enforced
from app.entry.gateway.gateway import Gateway
from app.entry.gateway.protocols.base import Completion
from app.entry.gateway.relay import ProxyCall, Relay, as_json, is_stream
from app.entry.gateway.streams import EventStream
from app.features.refinement.enforcing import Verdict

# Proxies and clients give up on a stream that is silent for long.
KEEP_ALIVE_SECONDS = 5


@dataclass
class _Attempt:
    completion: Completion
    # What was added to its request. The model's reasoning is bound to that.
    plan: Plan
    thinking_from: int
    body: bytes = b""


class HeldRelay(Relay):
    def __init__(
        self, gateway: Gateway, proxied: ProxyCall, call: LiveCall, enforced: Enforced
    ) -> None:
        super().__init__(gateway, proxied)
        self._live = call
        self._enforcement = gateway.refiner.enforcement(
            proxied.actor, call.dialogue.steps, enforced.items, enforced.on_subject
        )
        self._enforcement.answers_by_call = call.must_call_a_tool
        # All that the model has been paid for.
        self._attempts: list[_Attempt] = []
        # A reply that never goes out is no part of the run.
        self._owes_run = False

    async def _carry(self, scope: Scope, receive: Receive, send: Send) -> None:
        with ExitStack() as holding:
            async with self._opened() as reply:
                if not upstream.is_success(reply):
                    await self._pass_on(reply, scope, receive, send)
                    return
                status, headers = reply.status, self._headers_for(reply)
                if is_stream(reply):
                    await self._start_stream(status, headers, send)
                    holding.callback(asyncio.create_task(self._keep_alive(send)).cancel)
                await self._take(reply)
            await self._judge()
            while self._enforcement.rounds.may_revise() and await self._ask_again():
                await self._judge()
        body, self._owes_run = self._choose(), True
        await self._write()
        if self._is_streaming:
            await send({"type": "http.response.body", "body": body})
        else:
            await Response(body, status, headers)(scope, receive, send)

    async def _keep_alive(self, send: Send) -> None:
        ping = self._proxied.protocol.keep_alive
        while True:
            await asyncio.sleep(KEEP_ALIVE_SECONDS)
            await send({"type": "http.response.body", "body": ping, "more_body": True})

    async def _take(self, reply: upstream.Reply) -> None:
        provider, protocol = self._proxied.provider, self._proxied.protocol
        completion = self._completion = protocol.completion()
        self._attempts.append(attempt := _Attempt(completion, self._live.plan, self._thinking_from))
        if is_stream(reply):
            events = EventStream(completion, provider)
            pieces = [events.feed(chunk) async for chunk in reply.content.iter_any()]
            attempt.body = b"".join([*pieces, events.close()])
        else:
            body = attempt.body = provider.without_key(await reply.read(), is_error=False)
            await self._gateway.compute(len(body), partial(completion.read_whole, body))
        self._note_ids()
        if is_stream(reply) and not (completion.is_finished or completion.has_error):
            raise upstream.broke_off(provider)

    async def _judge(self) -> None:
        enforcement, gateway = self._enforcement, self._gateway
        steps = [x for said in self._completion.choices for x in self._live.dialogue.reply(said)]
        may_ask = not gateway.auth.is_database_away
        judge = partial(enforcement.judge, steps, may_ask=may_ask)
        if may_ask and enforcement.needs_model(steps):
            await gateway.slow_calls.run(judge)
        else:
            await gateway.compute(len(self._attempts[-1].body), judge)

    async def _ask_again(self) -> bool:
        """False if that can't be done cleanly, or brings no whole reply."""
        call, last, broke = self._live, self._completion, self._enforcement.verdicts[-1].broke
        if call.request.conversation or last.has_run_tools or last.has_error:
            return False
        is_again = len(self._attempts) > 1
        if (plan := placing.with_reminder(call, broke, is_again=is_again)) is None:
            return False
        call.plan = plan
        with suppress(UpstreamFailed):
            async with self._opened() as reply:
                if upstream.is_success(reply) and is_stream(reply) == self._is_streaming:
                    await self._take(reply)
                    return not self._completion.has_error
        return False

    def _choose(self) -> bytes:
        """What goes out. The conversation goes on from the request that brought it."""
        at, verdicts = self._enforcement.best, self._enforcement.verdicts
        attempt, verdict, protocol = self._attempts[at], verdicts[at], self._proxied.protocol
        self._live.plan, self._thinking_from = attempt.plan, attempt.thinking_from
        self._completion, body = attempt.completion, attempt.body
        if verdict.forbidden:
            self._live.stopped = attempt.completion.open_calls
            text = prompt.refusal(verdict.forbidden, verdict.broke)
            whole = protocol.saying(text, attempt.completion)
            self._completion = protocol.completion()
            self._completion.read_whole(body := as_json(whole))
            body = protocol.as_stream(whole) if self._is_streaming else body
        if any(x.broke or x.unchecked for x in verdicts):
            self._live.attempts = [
                _stored(x, delivered=x is verdict and not x.forbidden) for x in verdicts
            ]
        return body

    def _tokens(self) -> dict[str, int]:
        spent = Counter[str]()
        for number, attempt in enumerate(self._attempts):
            counts = self._tokens_of(attempt.completion, attempt.plan)
            # All that a retry reads is our doing.
            spent.update(counts | ({"added_tokens": counts["input_tokens"]} if number else {}))
        return dict(spent) if self._attempts else super()._tokens()


def _stored(verdict: Verdict, *, delivered: bool) -> StoredAttempt:
    return StoredAttempt(
        text="" if delivered else verdict.text,
        broke=[item.id for item in verdict.broke],
        unchecked=verdict.unchecked,
        delivered=delivered,
    )
