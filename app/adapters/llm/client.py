"""Chat completions from any OpenAI-compatible endpoint."""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, Literal

import anyio
from anyio.from_thread import BlockingPortal

from app.kit.messages import say, sentences
from app.kit.text import as_text, estimate_tokens, storable

LlmRole = Literal["drafter", "evaluator", "reflector", "selector"]

NOT_CONFIGURED = sentences(
    "No LLM is configured.",
    "Set HINDSIGHT_LLM_BASE_URL, HINDSIGHT_LLM_MODEL and HINDSIGHT_LLM_API_KEY, then restart.",
)
MAX_REPLY_TOKENS = 4096
MAX_RETRY_AFTER_SECONDS = 3600
_OVERFLOW = re.compile(
    r"context.{0,20}(?:length|size|window|limit)|(?:prompt|input).{0,30}(?:too long|exceed)"
    r"|input length|too many tokens|token limit|超长|超[过出].{0,12}(?:长度|上下文)",
    re.I,
)
_ADVICE = {
    401: say("Check HINDSIGHT_LLM_API_KEY."),
    402: say("Check the account's balance."),
    403: say("Check HINDSIGHT_LLM_API_KEY and its rights."),
    404: say("Check HINDSIGHT_LLM_MODEL, and HINDSIGHT_LLM_BASE_URL, which usually ends in /v1."),
}


class LlmError(Exception):
    pass


class LlmUnavailable(LlmError):
    """The same request may work later."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class LlmTimeout(LlmUnavailable):
    pass


class LlmRefused(LlmError):
    """The provider objects to this request itself: its length, say, or its content."""


class LlmOverflow(LlmRefused):
    """The prompt is longer than the model's context."""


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


class Llm:
    """One model's client. Calls run on an event loop, where a slow reply can be cut off on time."""

    def __init__(
        self,
        portal: BlockingPortal,
        base_url: str,
        api_key: str | None,
        model: str,
        context_tokens: int | None = None,
    ) -> None:
        # It takes a second and 50 MB to import, which a store without an LLM is spared.
        import openai

        self.model = model
        self._reply_tokens = min(MAX_REPLY_TOKENS, (context_tokens or 10**9) // 4)
        # The longest prompt that leaves room for a reply. None if the context's size is unknown.
        self.prompt_tokens = context_tokens and context_tokens - self._reply_tokens
        self.is_failing = False
        self._portal = portal
        self._client = openai.AsyncOpenAI(
            base_url=base_url,
            api_key=api_key or "unused",
            max_retries=0,
            timeout=None,
            http_client=openai.DefaultAsyncHttpxClient(follow_redirects=False),
        )
        self._unsupported: set[str] = set()
        self._needed: dict[str, Any] = {}

    def complete(
        self, system: str, user: str, *, temperature: float, as_json: bool, seconds: float
    ) -> Reply:
        options: dict[str, Any] = {"response_format": {"type": "json_object"}} if as_json else {}
        messages = [{"role": "system", "content": system}, {"role": "user", "content": user}]
        return self._ask({"messages": messages}, options | {"temperature": temperature}, seconds)

    def next_step(
        self, messages: Sequence[Any], tools: Sequence[Any], *, temperature: float, seconds: float
    ) -> Reply:
        """What the model says or calls next in a conversation."""
        request = {"messages": messages} | ({"tools": tools} if tools else {})
        return self._ask(request, {"temperature": temperature}, seconds)

    def _ask(self, request: dict[str, Any], options: dict[str, Any], seconds: float) -> Reply:
        try:
            reply = self._complete(request, options | {"max_tokens": self._reply_tokens}, seconds)
        except LlmUnavailable:
            self.is_failing = True
            raise
        self.is_failing = False
        return reply

    def _complete(self, request: dict[str, Any], options: dict[str, Any], seconds: float) -> Reply:
        import openai

        started = time.monotonic()
        try:
            body = self._portal.call(self._negotiate, request, options, seconds)
            choice = body["choices"][0]
            text = _content(choice["message"].get("content"))
            usage = body.get("usage") or {}
            return Reply(
                text=storable(text),
                model=self.model,
                prompt_tokens=int(usage.get("prompt_tokens") or estimate_tokens(as_text(request))),
                completion_tokens=int(
                    usage.get("completion_tokens") or estimate_tokens(storable(text))
                ),
                seconds=time.monotonic() - started,
                cut_off=choice.get("finish_reason") == "length",
                calls=[
                    (
                        storable(call["function"]["name"]),
                        storable(as_text(call["function"].get("arguments"))),
                    )
                    for call in choice["message"].get("tool_calls") or ()
                ],
            )
        except TimeoutError:
            raise LlmTimeout(
                say("The LLM did not answer within {seconds:.3g} s.", seconds=seconds)
            ) from None
        except openai.APIStatusError as error:
            status = error.status_code
            message = sentences(
                say("The LLM answered {status}.", status=status), _ADVICE.get(status)
            )
            raise LlmUnavailable(message, _retry_after(error.response.headers)) from None
        except openai.APIConnectionError:
            raise LlmUnavailable(
                "The LLM can't be reached. Check HINDSIGHT_LLM_BASE_URL."
            ) from None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise LlmUnavailable(
                sentences("The LLM's reply is no chat completion.", _ADVICE[404])
            ) from None

    async def _negotiate(
        self, request: dict[str, Any], options: dict[str, Any], seconds: float
    ) -> Any:
        """Ask again without what the provider refuses, and remember that once it has worked."""
        import openai

        dropped, needed = set(self._unsupported), dict(self._needed)
        with anyio.fail_after(seconds):
            while True:
                sent = {name: value for name, value in options.items() if name not in dropped}
                try:
                    raw = await self._client.chat.completions.with_raw_response.create(
                        model=self.model, extra_body=needed, **request, **sent
                    )
                except openai.APIStatusError as error:
                    if error.status_code not in (400, 413, 422):
                        raise
                    named = [name for name in sent if name in error.message]
                    # Open Qwen3 models on DashScope think only when streaming.
                    if "enable_thinking" in error.message and not needed:
                        needed = {"enable_thinking": False}
                    elif not named and (
                        error.status_code == 413 or _OVERFLOW.search(error.message)
                    ):
                        raise LlmOverflow(
                            say(
                                "The prompt is too long for the LLM: {words}",
                                words=error.message[:300],
                            )
                        ) from None
                    elif sent:
                        dropped.add((named or list(sent))[0])
                    else:
                        raise LlmRefused(
                            say("The LLM refused the request: {words}", words=error.message[:300])
                        ) from None
                else:
                    self._unsupported, self._needed = dropped, needed
                    return raw.http_response.json()


def _content(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content if part.get("type") == "text")
    return str(content or "")


def _retry_after(headers: Mapping[str, str]) -> float | None:
    value = headers.get("retry-after", "")
    try:
        is_number = value.replace(".", "", 1).isdigit()
        seconds = (
            float(value) if is_number else parsedate_to_datetime(value).timestamp() - time.time()
        )
    except ValueError:
        return None
    return min(max(seconds, 0), MAX_RETRY_AFTER_SECONDS)


class Llms(dict[LlmRole, Llm]):
    """The model for each role. Empty when no LLM is configured."""

    # Gives the model of that name behind the gateway, if the gateway is on and allows it.
    behind_gateway: Callable[[str | None], Llm | None] = staticmethod(lambda name: None)

    def of_agent(self, name: str | None) -> Llm | None:
        """The model that an agent ran on or, failing that, the one that writes answers here."""
        return self.behind_gateway(name) or self.get("drafter")
