"""Calls one model, and finds out by itself which protocol and options its provider takes."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import anyio
from anyio.from_thread import BlockingPortal

from app.adapters import complaints
from app.adapters.llm import errors
from app.adapters.llm.errors import ErrorReply, LlmError, LlmTimeout, LlmUnavailable
from app.adapters.llm.protocols import PROTOCOLS, Fields, Messages, Protocol, Reply, Request
from app.adapters.llm.provider import Provider
from app.adapters.llm.upstream import Outgoing, Upstream, UpstreamFailed
from app.kit.inputs import fields_of
from app.kit.messages import say
from app.kit.text import as_text, estimate_tokens, storable

# Says why the answer is no longer wanted, once that is so.
CalledOff = Callable[[], str | None]

MORE_ROOM = 4
WATCH_SECONDS = 0.2
LIST_SECONDS = 20
_JSON_MODE = ("json_object", "json mode")
# How an error names an option, where that is not by its name alone.
_NAMED_AS = {
    "response_format": ("response_format", *_JSON_MODE),
    "text": ("text.format", "text.verbosity", "'text'", '"text"', *_JSON_MODE),
}


@dataclass(frozen=True)
class Dialect:
    """What a provider takes, as far as its errors have told."""

    protocol: Protocol
    dropped: frozenset[str] = frozenset()
    # OpenAI's reasoning models want `max_completion_tokens`.
    limit_name: str | None = None
    # Open Qwen3 models on DashScope think only when streaming.
    thinking_off: bool = False
    # Set when the reply's limit did not fit beside this prompt. It is not remembered.
    is_crowded: bool = False

    @property
    def limit(self) -> str:
        return self.limit_name or self.protocol.limit

    def options(self, wanted: Fields, reply_tokens: int) -> Fields:
        limit = {} if self.is_crowded else {self.limit: reply_tokens}
        options = self.protocol.options(wanted) | limit
        thinking = {"enable_thinking": False} if self.thinking_off else {}
        return {name: x for name, x in options.items() if name not in self.dropped} | thinking

    def corrected(self, sent: Fields, complaint: str) -> "Dialect | None":
        """The dialect to try next, or None if the complaint names no option."""
        words = complaint.lower()
        if "enable_thinking" in words and not self.thinking_off:
            return replace(self, thinking_off=True)
        kept = {"enable_thinking", self.limit if self.protocol.requires_limit else None}
        named = [
            name
            for name in sent
            if name not in kept and any(word in words for word in _NAMED_AS.get(name, [name]))
        ]
        if not named:
            return None
        if named[0] == self.limit and complaints.is_too_long(400, words):
            return replace(self, is_crowded=True)
        if named[0] == "max_tokens" and "max_completion_tokens" in words:
            return replace(self, limit_name="max_completion_tokens")
        return replace(self, dropped=self.dropped | {named[0]})


async def _send(upstream: Upstream, provider: Provider, call: Outgoing) -> str:
    """The body of a successful reply. Raises ErrorReply for any other."""
    try:
        async with upstream.open(provider, call) as reply:
            body, is_error = await reply.read(), reply.status != 200
    except UpstreamFailed:
        raise errors.unreachable(provider) from None
    text = provider.without_key(body, is_error=is_error).decode(errors="replace")
    if is_error:
        raise ErrorReply(reply.status, text, reply.headers.get("retry-after", ""))
    return text


async def list_models(upstream: Upstream, provider: Provider) -> list[str] | None:
    """None if it gives no list. Raises LlmError if it can't be reached or refuses the key."""
    # Anthropic wants its own headers and address even for this, and lists 20 unless told.
    as_anthropic = Outgoing("GET", "models", Messages.headers, [("limit", "1000")])
    failures = []
    with anyio.move_on_after(LIST_SECONDS):
        for call in (Outgoing("GET", "models"), as_anthropic):
            try:
                data = fields_of(await _send(upstream, provider, call)).get("data")
            except ErrorReply as failure:
                failures.append(failure)
            else:
                if not isinstance(data, list):
                    return None
                return [as_text(fields_of(entry).get("id")) for entry in data]
        if refusal := next((x for x in failures if x.refuses_key), None):
            raise errors.error_for(provider, refusal)
        return None
    raise errors.unreachable(provider)


class Client:
    """Calls run on an event loop, where a slow reply can be cut off on time."""

    def __init__(
        self,
        portal: BlockingPortal,
        upstream: Upstream,
        provider: Provider,
        model: str,
        context_tokens: int | None,
        reply_tokens: int,
    ) -> None:
        self.provider, self.model = provider, model
        self._portal, self._upstream = portal, upstream
        self._context_tokens = context_tokens or 10**9
        self._reply_tokens = min(reply_tokens, self._context_tokens // 4)
        # The longest prompt that leaves room for a reply. None if the context's size is unknown.
        self.prompt_tokens = context_tokens and context_tokens - self._reply_tokens
        # Why the last call failed; empty if it worked.
        self.trouble = ""
        # None until a call has worked.
        self._dialect: Dialect | None = None

    def send(self, request: Request, seconds: float, called_off: CalledOff | None = None) -> Reply:
        call = self._portal.start_task_soon(self._with_room, request, seconds)
        try:
            while not (reason := called_off and called_off()):
                with suppress(TimeoutError):
                    reply: Reply = call.result(WATCH_SECONDS)
                    self.trouble = ""
                    return reply
        except LlmUnavailable as error:
            self.trouble = error.summary
            raise
        call.cancel()
        raise LlmError(reason)

    async def _with_room(self, request: Request, seconds: float) -> Reply:
        """A model that thinks may spend its whole limit on that, so it gets one try with more."""
        first = await self._in_time(request, self._reply_tokens, seconds)
        room = min(MORE_ROOM * self._reply_tokens, self._context_tokens - first.prompt_tokens)
        if first.cut_off and room > self._reply_tokens:
            with suppress(LlmError):
                second = await self._in_time(request, room, seconds - first.seconds)
                return replace(
                    second,
                    prompt_tokens=first.prompt_tokens + second.prompt_tokens,
                    completion_tokens=first.completion_tokens + second.completion_tokens,
                    seconds=first.seconds + second.seconds,
                )
        return first

    async def _in_time(self, request: Request, room: int, seconds: float) -> Reply:
        started = time.monotonic()
        with anyio.move_on_after(seconds):
            reply = await self._in_any_protocol(request, room)
            return replace(
                reply,
                text=storable(reply.text),
                calls=[(storable(name), storable(given)) for name, given in reply.calls],
                refusal=storable(reply.refusal),
                prompt_tokens=reply.prompt_tokens or request.estimated_tokens,
                completion_tokens=reply.completion_tokens or estimate_tokens(reply.text),
                model=self.model,
                seconds=time.monotonic() - started,
            )
        raise LlmTimeout(say("The LLM did not answer within {seconds:.3g} s.", seconds=seconds))

    async def _in_any_protocol(self, request: Request, room: int) -> Reply:
        """The protocol that last worked comes first."""
        first, failures = self._dialect or Dialect(PROTOCOLS[0]), []
        for dialect in (first, *(Dialect(x) for x in PROTOCOLS if x is not first.protocol)):
            try:
                return await self._negotiate(dialect, request, room)
            except ErrorReply as failure:
                failures.append(failure)
                # Messages takes the key in a header of its own.
                may_be_header = failure.status == 401 and self._dialect is None
                if not (failure.lacks_route or may_be_header):
                    break
        # "No such route" tells the least. Of those that refuse the key, the last had every header.
        cause = max(
            reversed(failures),
            key=lambda x: (
                x.lacks_model(self.model),
                not x.lacks_route,
                x.status not in (401, 404),
            ),
        )
        listed = None
        if cause.lacks_route or cause.lacks_model(self.model):
            with suppress(LlmError):
                listed = await list_models(self._upstream, self.provider)
        raise errors.error_for(self.provider, cause, self.model, listed)

    async def _negotiate(self, dialect: Dialect, request: Request, room: int) -> Reply:
        """Ask again without what the provider names, and remember that once it has worked."""
        protocol = dialect.protocol
        while True:
            sent = dialect.options(request.options, room)
            body = json.dumps({"model": self.model} | protocol.body(request) | sent).encode()
            call = Outgoing("POST", protocol.path, protocol.headers, body=body)
            try:
                answer = await _send(self._upstream, self.provider, call)
                reply = protocol.reply(json.loads(answer))
            except ErrorReply as failure:
                if not (
                    failure.refuses_request and (other := dialect.corrected(sent, failure.hint))
                ):
                    raise
                dialect = other
            except (ValueError, LookupError, TypeError, AttributeError):
                raise errors.no_answer_in(self.provider, answer) from None
            else:
                # What a larger limit met says nothing about the usual one.
                if room == self._reply_tokens:
                    self._dialect = replace(dialect, is_crowded=False)
                return reply
