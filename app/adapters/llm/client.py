"""Chat completions from any OpenAI-compatible endpoint."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

import anyio
from anyio.from_thread import BlockingPortal

from app.adapters import complaints
from app.adapters.http import tls
from app.adapters.llm import errors
from app.adapters.llm.dialect import Dialect
from app.adapters.llm.errors import LlmError, LlmRefused, LlmTimeout, LlmUnavailable
from app.adapters.llm.provider import Provider
from app.kit.messages import say, sentences
from app.kit.settings import DEFAULT_REPLY_TOKENS
from app.kit.text import as_text, estimate_tokens, storable

LlmRole = Literal["drafter", "evaluator", "reflector", "reader", "selector"]
# Says why the answer is no longer wanted, once that is so.
CalledOff = Callable[[], str | None]

NOT_CONFIGURED = sentences(
    "No LLM is configured.",
    "Set HINDSIGHT_LLM_BASE_URL, HINDSIGHT_LLM_MODEL and HINDSIGHT_LLM_API_KEY, then restart.",
)
CUT_OFF = say("The model's reply was cut off at its limit. Raise HINDSIGHT_LLM_REPLY_TOKENS.")
MORE_ROOM = 4
WATCH_SECONDS = 0.2


@dataclass(frozen=True)
class Reply:
    text: str
    model: str
    prompt_tokens: int
    completion_tokens: int
    seconds: float
    cut_off: bool
    # Each tool's name, and its arguments as JSON.
    calls: Sequence[tuple[str, str]] = ()
    # What the model or its filter said in place of an answer. It was paid for all the same.
    refusal: str = ""


class Llm:
    """One model's client. Calls run on an event loop, where a slow reply can be cut off on time."""

    def __init__(
        self,
        portal: BlockingPortal,
        provider: Provider,
        model: str,
        context_tokens: int | None = None,
        reply_tokens: int = DEFAULT_REPLY_TOKENS,
    ) -> None:
        # It takes a second and 50 MB to import, which a store without an LLM is spared.
        import openai

        self.provider, self.model = provider, model
        self._context_tokens = context_tokens or 10**9
        self._reply_tokens = min(reply_tokens, self._context_tokens // 4)
        # The longest prompt that leaves room for a reply. None if the context's size is unknown.
        self.prompt_tokens = context_tokens and context_tokens - self._reply_tokens
        # Why the last call failed; empty if it worked.
        self.trouble = ""
        self._portal = portal
        base_url, query = provider.address()
        self._client = openai.AsyncOpenAI(
            base_url=base_url,
            api_key=provider.api_key or "unused",
            default_query=query,
            default_headers=provider.key_headers(),
            max_retries=0,
            timeout=None,
            http_client=openai.DefaultAsyncHttpxClient(follow_redirects=False, verify=tls()),
        )
        self._dialect = Dialect()

    def complete(
        self,
        system: str,
        user: str,
        *,
        temperature: float,
        as_json: bool,
        seconds: float,
        called_off: CalledOff | None = None,
    ) -> Reply:
        options: dict[str, Any] = {"response_format": {"type": "json_object"}} if as_json else {}
        options["temperature"] = temperature
        messages = [{"role": "system", "content": system}, {"role": "user", "content": user}]
        return self._run({"messages": messages}, options, seconds, called_off)

    def next_step(
        self,
        messages: Sequence[Any],
        tools: Sequence[Any],
        options: dict[str, Any],
        seconds: float,
        called_off: CalledOff | None = None,
    ) -> Reply:
        """What the model says or calls next in a conversation."""
        request = {"messages": messages} | ({"tools": tools} if tools else {})
        return self._run(request, options, seconds, called_off)

    def _run(
        self,
        request: dict[str, Any],
        options: dict[str, Any],
        seconds: float,
        called_off: CalledOff | None,
    ) -> Reply:
        call = self._portal.start_task_soon(self._with_room, request, options, seconds)
        try:
            while not (reason := called_off and called_off()):
                with suppress(TimeoutError):
                    reply: Reply = call.result(WATCH_SECONDS)
                    self.trouble = ""
                    return reply
        except LlmUnavailable as error:
            self.trouble = str(error)
            raise
        call.cancel()
        raise LlmError(reason)

    async def _with_room(
        self, request: dict[str, Any], options: dict[str, Any], seconds: float
    ) -> Reply:
        """A model that thinks may spend its whole limit on that, so it gets one try with more."""
        first = await self._ask(request, options, self._reply_tokens, seconds)
        room = min(MORE_ROOM * self._reply_tokens, self._context_tokens - first.prompt_tokens)
        if first.cut_off and room > self._reply_tokens:
            with suppress(LlmError):
                second = await self._ask(request, options, room, seconds - first.seconds)
                return replace(
                    second,
                    prompt_tokens=first.prompt_tokens + second.prompt_tokens,
                    completion_tokens=first.completion_tokens + second.completion_tokens,
                    seconds=first.seconds + second.seconds,
                )
        return first

    async def _ask(
        self, request: dict[str, Any], options: dict[str, Any], room: int, seconds: float
    ) -> Reply:
        import openai

        started = time.monotonic()
        try:
            with anyio.fail_after(seconds):
                body = await self._negotiate(request, options, room)
            return _reply(body, self.model, request, time.monotonic() - started)
        except TimeoutError:
            raise LlmTimeout(
                say("The LLM did not answer within {seconds:.3g} s.", seconds=seconds)
            ) from None
        except openai.APIConnectionError:
            raise LlmUnavailable(
                sentences("The LLM can't be reached.", errors.check_address(self.provider))
            ) from None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise LlmUnavailable(
                sentences(
                    "The LLM's reply is no chat completion.", errors.check_address(self.provider)
                )
            ) from None

    async def _negotiate(self, request: dict[str, Any], options: dict[str, Any], room: int) -> Any:
        """Ask again without what the provider names, and remember that once it has worked."""
        import openai

        dialect = self._dialect
        while True:
            sent = dialect.options(options, room)
            try:
                raw = await self._client.chat.completions.with_raw_response.create(
                    model=self.model, extra_body=sent, **request
                )
            except openai.APIStatusError as failure:
                reply = failure.response
                body = self.provider.without_key(reply.content).decode(errors="replace")
                error = errors.error_for(self.provider, reply.status_code, body, reply.headers)
                words = f"{complaints.words_in(body)} {failure.param or ''}"
                if not (
                    isinstance(error, LlmRefused) and (other := dialect.corrected(sent, words))
                ):
                    raise error from None
                dialect = other
            else:
                # What a larger limit met says nothing about the usual one.
                if room == self._reply_tokens:
                    self._dialect = replace(dialect, is_crowded=False)
                return raw.http_response.json()


def _reply(body: Any, model: str, request: dict[str, Any], seconds: float) -> Reply:
    choice, usage = body["choices"][0], body.get("usage") or {}
    message, ending = choice["message"], choice.get("finish_reason")
    text = storable(_content(message.get("content")))
    functions = [call["function"] for call in message.get("tool_calls") or ()]
    prompt = int(usage.get("prompt_tokens") or estimate_tokens(as_text(request)))
    written = int(usage.get("completion_tokens") or estimate_tokens(text))
    return Reply(
        text=text,
        model=model,
        prompt_tokens=prompt,
        # Gemini counts its thinking in the total alone.
        completion_tokens=max(written, int(usage.get("total_tokens") or 0) - prompt),
        seconds=seconds,
        cut_off=ending == "length",
        calls=[(storable(f["name"]), storable(as_text(f.get("arguments")))) for f in functions],
        refusal=storable(as_text(message.get("refusal") or None))
        or (ending if ending == "content_filter" else ""),
    )


def _content(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content if part.get("type") == "text")
    return str(content or "")
