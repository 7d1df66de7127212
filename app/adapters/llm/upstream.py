"""The model behind the gateway. Its requests and replies pass as bytes."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from http.cookiejar import DefaultCookiePolicy

import httpx2

from app.adapters.http import tls

CONNECT_SECONDS = 10
_SHORT_KEY_CHARS, _LONG_KEY_CHARS = 6, 16
_HEADERS_UP = ("accept", "user-agent", "openai-beta", "anthropic-beta", "idempotency-key")
_HEADERS_DOWN = ("content-type", "cache-control", "retry-after", "x-ratelimit-", "x-should-retry")


class UpstreamFailed(Exception):
    def __init__(self, error: httpx2.HTTPError) -> None:
        is_slow = isinstance(error, httpx2.ReadTimeout | httpx2.WriteTimeout)
        self.status = 504 if is_slow else 502
        super().__init__(
            "The model did not answer in time. See HINDSIGHT_GATEWAY_TIMEOUT_SECONDS."
            if is_slow
            else "The model can't be reached, or broke off. Check HINDSIGHT_GATEWAY_BASE_URL."
        )


class Upstream:
    def __init__(self, base_url: str, api_key: str | None, seconds: float) -> None:
        self._key = api_key or ""
        self._client = httpx2.AsyncClient(
            base_url=base_url,
            verify=tls(),
            headers={"Authorization": f"Bearer {api_key}"} if api_key else {},
            timeout=httpx2.Timeout(seconds, connect=CONNECT_SECONDS),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),
        )
        # One caller's cookie must not go up with another's call.
        self._client.cookies.jar.set_policy(DefaultCookiePolicy(allowed_domains=[]))

    @asynccontextmanager
    async def open(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> AsyncIterator[httpx2.Response]:
        """Leaving the block closes the connection, which cancels the model's work."""
        sent = {k: headers[k] for k in _HEADERS_UP if k in headers and headers[k].isascii()}
        # A compressed stream would be held back until a block is full.
        sent |= {"content-type": "application/json", "accept-encoding": "identity"}
        try:
            async with self._client.stream(method, path, content=body, headers=sent) as reply:
                yield reply
        except httpx2.HTTPError as error:
            raise UpstreamFailed(error) from None

    def headers_for_caller(self, reply: httpx2.Response) -> dict[str, str]:
        passed = {k: v for k, v in reply.headers.items() if k.startswith(_HEADERS_DOWN)}
        if id := reply.headers.get("x-request-id"):
            passed["x-upstream-request-id"] = id
        return {name: value for name, value in passed.items() if value.isascii()}

    def without_key(self, data: bytes, reply: httpx2.Response) -> bytes:
        """Some providers quote a key that they refuse. In an answer, "lm-studio" is just a word."""
        is_secret = len(self._key) >= (_LONG_KEY_CHARS if reply.is_success else _SHORT_KEY_CHARS)
        return data.replace(self._key.encode(), b"[SECRET]") if is_secret else data

    async def close(self) -> None:
        await self._client.aclose()
