"""HTTP to the providers, for the gateway and for the store's own calls. It passes bytes."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from http import HTTPStatus
from io import BytesIO
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

from app.adapters import complaints
from app.adapters.http import tls
from app.adapters.llm.provider import Provider
from app.kit.messages import say, sentences

CONNECT_SECONDS = 10
# Less than the 5 s after which uvicorn, and so vLLM, closes a connection.
KEEP_ALIVE_SECONDS = 4
_HEADERS_UP = (
    *("accept", "user-agent", "idempotency-key"),
    *("openai-beta", "anthropic-beta", "anthropic-version"),
    # It says in which form Codex has written the body.
    "x-openai-internal-codex-responses-lite",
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


Reply = aiohttp.ClientResponse


@lru_cache(maxsize=100)
def _proxy_for(url: str) -> str | None:
    """By HTTPS_PROXY and its kin. aiohttp would look again for each call, and read .netrc too."""
    parts, proxies = urlsplit(url), getproxies()
    return None if proxy_bypass(parts.netloc) else proxies.get(parts.scheme) or proxies.get("all")


class Upstream:
    """On aiohttp, which takes a third of httpx's time for a call. It lives on one event loop."""

    def __init__(self, seconds: float | None) -> None:
        self._seconds = seconds
        self._client: aiohttp.ClientSession | None = None

    def _session(self) -> aiohttp.ClientSession:
        self._client = self._client or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                ssl=tls(), limit=0, keepalive_timeout=KEEP_ALIVE_SECONDS
            ),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=self._seconds),
            # One caller's cookie must not go up with another's call.
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        return self._client

    @asynccontextmanager
    async def open(self, provider: Provider, call: Outgoing) -> AsyncIterator[Reply]:
        """Leaving the block closes the connection, which cancels the model's work."""
        given = call.headers
        sent = {k: given[k] for k in _HEADERS_UP if k in given and given[k].isascii()}
        # A compressed stream would be held back until a block is full.
        sent |= {"content-type": "application/json", "accept-encoding": "identity"}
        is_anthropic = call.path.startswith("messages") or "anthropic-version" in sent
        url, query = provider.address(call.path, is_anthropic=is_anthropic)
        sent |= provider.key_headers(*["x-api-key"] * is_anthropic)
        params = [*((k, x) for k, x in call.query if k not in query), *query.items()]
        try:
            # The client's own time-out begins only once the body is sent.
            async with asyncio.timeout(self._seconds):
                reply = await self._session().request(
                    call.method,
                    url,
                    params=params,
                    data=BytesIO(call.body) if len(call.body) > 2**20 else call.body or None,
                    headers=sent,
                    proxy=_proxy_for(provider.base_url),
                    allow_redirects=False,
                )
            async with reply:
                yield reply
        except aiohttp.ConnectionTimeoutError:
            raise broke_off(provider) from None
        except TimeoutError:
            slow = say("The model did not answer in time. See HINDSIGHT_GATEWAY_TIMEOUT_SECONDS.")
            raise UpstreamFailed(slow, 504) from None
        except aiohttp.ClientError:
            raise broke_off(provider) from None

    async def close(self) -> None:
        if self._client:
            await self._client.close()


def is_success(reply: Reply) -> bool:
    return HTTPStatus.OK <= reply.status < HTTPStatus.MULTIPLE_CHOICES


def headers_for_caller(reply: Reply) -> dict[str, str]:
    given = {name.lower(): value for name, value in reply.headers.items()}
    passed = {k: v for k, v in given.items() if k.startswith(_HEADERS_DOWN)}
    if id := given.get("x-request-id") or given.get("request-id"):
        passed["x-upstream-request-id"] = id
    return {name: value for name, value in passed.items() if value.isascii()}
