"""Calls one model, and finds out by itself which protocol and options its provider takes."""

import json
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import anyio
from anyio.from_thread import BlockingPortal

from app.adapters import complaints
from app.adapters.llm import errors
from app.adapters.llm.errors import ErrorReply, LlmError, LlmTimeout, LlmUnavailable
from app.adapters.llm.protocols import (
    LIMITS,
    PROTOCOLS,
    Fields,
    Messages,
    Original,
    Protocol,
    Reply,
    Request,
)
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
# Google's value for a call that another model made.
_NO_SIGNATURE = {
    "extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}
}
# Some models take an empty text for a missing one.
_NO_REASONING = {"reasoning_content": " "}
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
    # Stand-ins go where the history lacks the provider's own reasoning or signature.
    adds_reasoning: bool = False
    adds_signature: bool = False
    # The app's own request, which is sent in place of ours. Such a dialect is not remembered.
    original: Original | None = None

    @property
    def limit(self) -> str:
        return self.limit_name or self.protocol.limit

    def options(self, wanted: Fields, reply_tokens: int) -> Fields:
        limit = {} if self.is_crowded else {self.limit: reply_tokens}
        options = self.protocol.options(wanted) | limit
        if self.original:
            own = self.original.options
            given = [own[name] for name in LIMITS if name in own]
            options = {name: x for name, x in own.items() if name not in LIMITS}
            if limit and (given or self.protocol.requires_limit):
                name = self.limit_name or next((x for x in LIMITS if x in own), self.limit)
                options[name] = given[0] if given else reply_tokens
        thinking = {"enable_thinking": False} if self.thinking_off else {}
        return {name: x for name, x in options.items() if name not in self.dropped} | thinking

    def body(self, request: Request) -> Fields:
        if self.original:
            return self.protocol.body(self._filled(self.original.messages), self.original.tools)
        return self.protocol.body(
            self._filled(request.messages), self.protocol.tools(request.tools)
        )

    def _filled(self, messages: Sequence[Fields]) -> list[Fields]:
        filled = []
        for message in messages:
            if self.adds_reasoning and message["role"] == "assistant":
                message = _NO_REASONING | message
            if self.adds_signature and (calls := message.get("tool_calls")):
                message = message | {"tool_calls": [_NO_SIGNATURE | calls[0], *calls[1:]]}
            filled.append(message)
        return filled

    def corrected(self, sent: Fields, failure: ErrorReply) -> "Dialect | None":
        """The dialect to try next, or None if the complaint names nothing that can be changed."""
        if failure.wants_reasoning or failure.wants_signature:
            filling = replace(
                self,
                adds_reasoning=self.adds_reasoning or failure.wants_reasoning,
                adds_signature=self.adds_signature or failure.wants_signature,
            )
            return filling if filling != self and self.protocol is PROTOCOLS[0] else None
        words = failure.hint.lower()
        if "enable_thinking" in words and not self.thinking_off:
            return replace(self, thinking_off=True)
        kept = {
            "enable_thinking",
            "instructions",
            "prompt",
            self.limit if self.protocol.requires_limit else None,
        }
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
        # An app's own request has the app's own limit.
        if first.cut_off and room > self._reply_tokens and not request.original:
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
                refusal=storable(reply.refusal),
                prompt_tokens=reply.prompt_tokens or request.estimated_tokens,
                completion_tokens=reply.completion_tokens or estimate_tokens(reply.text),
                model=self.model,
                seconds=time.monotonic() - started,
            )
        raise LlmTimeout(say("The LLM did not answer within {seconds:.3g} s.", seconds=seconds))

    async def _in_any_protocol(self, request: Request, room: int) -> Reply:
        """The app's original comes first, and then the protocol that last worked."""
        first, failures = self._dialect or Dialect(PROTOCOLS[0]), []
        own = [Dialect(x.protocol, original=x) for x in [request.original] if x]
        for dialect in (*own, first, *(Dialect(x) for x in PROTOCOLS if x is not first.protocol)):
            try:
                return await self._negotiate(dialect, request, room)
            except ErrorReply as failure:
                failures.append(failure)
                if not self._may_work_otherwise(dialect, request, failure):
                    break
        # "No such route" tells the least. Of those that refuse the key, the last had every header.
        cause = max(
            reversed(failures),
            key=lambda x: (
                x.lacks_model(self.model),
                not x.lacks_route,
                x.status not in (401, 404),
                x.refuses_request,
            ),
        )
        listed = None
        if cause.lacks_route or cause.lacks_model(self.model):
            with suppress(LlmError):
                listed = await list_models(self._upstream, self.provider)
        raise errors.error_for(self.provider, cause, self.model, listed)

    def _may_work_otherwise(self, dialect: Dialect, request: Request, failure: ErrorReply) -> bool:
        # Messages takes the key in a header of its own.
        if failure.lacks_route or (failure.status == 401 and self._dialect is None):
            return True
        if not failure.refuses_request or failure.is_too_long:
            return False
        if dialect.original:
            # Only Chat Completions has a stand-in for reasoning.
            return failure.wants_reasoning or not dialect.original.is_binding
        # Some models take tools in one protocol only.
        return bool(request.tools)

    async def _negotiate(self, dialect: Dialect, request: Request, room: int) -> Reply:
        """Ask again without what the provider names, and remember that once it has worked."""
        protocol = dialect.protocol
        headers = {**protocol.headers, **(dialect.original.headers if dialect.original else {})}
        while True:
            sent = dialect.options(request.options, room)
            body = json.dumps({"model": self.model} | dialect.body(request) | sent).encode()
            call = Outgoing("POST", protocol.path, headers, body=body)
            try:
                answer = await _send(self._upstream, self.provider, call)
                reply = protocol.reply(json.loads(answer))
            except ErrorReply as failure:
                # Where another route is offered, no option is given up for this one.
                is_mendable = failure.refuses_request and not failure.lacks_route
                if not (is_mendable and (other := dialect.corrected(sent, failure))):
                    raise
                dialect = other
            except (ValueError, LookupError, TypeError, AttributeError):
                raise errors.no_answer_in(self.provider, answer) from None
            else:
                # What a larger limit met says nothing about the usual one.
                if room == self._reply_tokens and not dialect.original:
                    self._dialect = replace(dialect, is_crowded=False)
                return reply
