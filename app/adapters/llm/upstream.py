"""The models behind the gateway. Their requests and replies pass as bytes."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from http.cookiejar import DefaultCookiePolicy

import httpx2

from app.adapters import complaints
from app.adapters.http import tls
from app.adapters.llm.provider import Provider
from app.kit.messages import say, sentences

CONNECT_SECONDS = 10
_HEADERS_UP = (
    *("accept", "user-agent", "idempotency-key"),
    *("openai-beta", "anthropic-beta", "anthropic-version"),
)
_HEADERS_DOWN = (
    *("content-type", "cache-control", "retry-after", "x-should-retry", "request-id"),
    *("x-ratelimit-", "anthropic-ratelimit-"),
)


class UpstreamFailed(Exception):
    """The provider gave no answer that is the caller's to act on."""

    def __init__(self, message: str, status: int = 502, *, may_retry: bool = True) -> None:
        super().__init__(message)
        self.message, self.status = message, status
        self.headers = {} if may_retry else {"x-should-retry": "false"}


def broke_off(provider: Provider) -> UpstreamFailed:
    return UpstreamFailed(
        sentences("The model can't be reached, or broke off.", provider.advice(on_key=False))
    )


def answered_with(status: int) -> str:
    return say("The provider answered {status}.", status=status)


def refusal_of_key(provider: Provider, status: int, body: bytes) -> UpstreamFailed | None:
    """Passed on as it came, it would tell the agent that its own key is wrong."""
    text = provider.without_key(body).decode(errors="replace")
    if not complaints.is_key_refused(status, text):
        return None
    cause = say("The provider refuses the operator's key. The agent's own key is fine.")
    quoted = complaints.words_in(text)
    said = quoted and say("It said: {words}", words=quoted)
    return UpstreamFailed(sentences(cause, provider.advice(on_key=True), said), may_retry=False)


@dataclass(frozen=True)
class Outgoing:
    method: str
    # Below the provider's address, such as `chat/completions`.
    path: str
    # The caller's. Only a few go up.
    headers: Mapping[str, str] = field(default_factory=dict)
    query: Sequence[tuple[str, str]] = ()
    body: bytes = b""


class Upstream:
    def __init__(self, seconds: float) -> None:
        self._client = httpx2.AsyncClient(
            verify=tls(),
            timeout=httpx2.Timeout(seconds, connect=CONNECT_SECONDS),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),
        )
        # One caller's cookie must not go up with another's call.
        self._client.cookies.jar.set_policy(DefaultCookiePolicy(allowed_domains=[]))

    @asynccontextmanager
    async def open(self, provider: Provider, call: Outgoing) -> AsyncIterator[httpx2.Response]:
        """Leaving the block closes the connection, which cancels the model's work."""
        given = call.headers
        sent = {k: given[k] for k in _HEADERS_UP if k in given and given[k].isascii()}
        # A compressed stream would be held back until a block is full.
        sent |= {"content-type": "application/json", "accept-encoding": "identity"}
        is_anthropic = call.path.startswith("messages") or "anthropic-version" in sent
        url, query = provider.address(call.path, is_anthropic=is_anthropic)
        sent |= provider.key_headers(*["x-api-key"] * is_anthropic)
        params = (*((k, x) for k, x in call.query if k not in query), *query.items())
        try:
            async with self._client.stream(
                call.method, url, params=params, content=call.body or None, headers=sent
            ) as reply:
                yield reply
        except (httpx2.ReadTimeout, httpx2.WriteTimeout):
            slow = say("The model did not answer in time. See HINDSIGHT_GATEWAY_TIMEOUT_SECONDS.")
            raise UpstreamFailed(slow, 504) from None
        except httpx2.HTTPError:
            raise broke_off(provider) from None

    async def close(self) -> None:
        await self._client.aclose()


def headers_for_caller(reply: httpx2.Response) -> dict[str, str]:
    passed = {k: v for k, v in reply.headers.items() if k.startswith(_HEADERS_DOWN)}
    if id := reply.headers.get("x-request-id") or reply.headers.get("request-id"):
        passed["x-upstream-request-id"] = id
    return {name: value for name, value in passed.items() if value.isascii()}
