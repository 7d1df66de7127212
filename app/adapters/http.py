"""HTTP calls whose time limit covers the whole call.

A client's own time-out starts again with every byte, so a server that drips is never cut off.
"""

import asyncio
import ssl
import threading
from collections.abc import Awaitable
from functools import cache
from typing import Any, TypeVar
from urllib.parse import parse_qsl

import httpx2

T = TypeVar("T")


@cache
def tls() -> ssl.SSLContext:
    """One for all clients, since reading the certificates takes a tenth of a second."""
    return httpx2.create_ssl_context()


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="http", daemon=True).start()
    return loop


def within(seconds: float, call: Awaitable[T]) -> T:
    """Run an asynchronous client's call from a thread. Raises TimeoutError."""
    return asyncio.run_coroutine_threadsafe(asyncio.wait_for(call, seconds), _loop()).result()


def split_query(base_url: str) -> tuple[str, dict[str, str]]:
    """Azure's addresses end in a query, which has to stay behind the route."""
    base, _, query = base_url.partition("?")
    return base.rstrip("/"), dict(parse_qsl(query))


class TimedClient:
    def __init__(self, base_url: str, api_key: str | None) -> None:
        headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        base, query = split_query(base_url)
        self._client = httpx2.AsyncClient(
            base_url=base, params=query, headers=headers, timeout=None, verify=tls()
        )

    def request(self, method: str, path: str, seconds: float, **options: Any) -> httpx2.Response:
        """Raises httpx2's errors, also for a status that is no success."""
        try:
            reply = within(seconds, self._client.request(method, path, **options))
        except TimeoutError:
            raise httpx2.ReadTimeout(f"no whole reply within {seconds} s") from None
        return reply.raise_for_status()

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._client.aclose(), _loop()).result()
