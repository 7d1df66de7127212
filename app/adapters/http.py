"""HTTP calls whose time limit covers the whole call.

A client's own time-out starts again with every byte, so a server that drips is never cut off.
"""

import asyncio
import threading
from functools import cache
from typing import Any

import httpx2


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="http", daemon=True).start()
    return loop


class TimedClient:
    def __init__(self, base_url: str, api_key: str | None) -> None:
        headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._client = httpx2.AsyncClient(base_url=base_url, headers=headers, timeout=None)
        self._loop = _loop()

    def request(self, method: str, path: str, seconds: float, **options: Any) -> httpx2.Response:
        """Raises httpx2's errors, also for a status that is no success."""
        call = asyncio.wait_for(self._client.request(method, path, **options), seconds)
        try:
            reply = asyncio.run_coroutine_threadsafe(call, self._loop).result()
        except TimeoutError:
            raise httpx2.ReadTimeout(f"no whole reply within {seconds} s") from None
        return reply.raise_for_status()

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._client.aclose(), self._loop).result()
