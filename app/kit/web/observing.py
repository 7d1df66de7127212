"""Gives each request an id, a log line and a count. None of them holds what the caller sent."""

import re
import secrets
import time

import structlog
from prometheus_client import Counter, Histogram
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

log = structlog.get_logger()

_REQUESTS = Counter("hindsight_requests", "Requests answered.", ["route", "status"])
_SECONDS = Histogram(
    "hindsight_request_seconds",
    "Time to answer.",
    ["route"],
    buckets=(0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30, 100),
)
_PLAIN_ID = re.compile(r"[A-Za-z0-9-]{8,40}")
_PROBES = ("/healthz", "/readyz", "/metrics")


class Observing:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        given = Headers(scope=scope).get("x-request-id", "")
        request_id = given if _PLAIN_ID.fullmatch(given) else secrets.token_hex(8)
        structlog.contextvars.bind_contextvars(request_id=request_id)
        started, status = time.perf_counter(), 500

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message)["X-Request-Id"] = request_id
            await send(message)

        try:
            await self._app(scope, receive, send_with_id)
        finally:
            seconds = time.perf_counter() - started
            # The route's pattern, since the path itself may hold a user's text.
            route = getattr(scope.get("route"), "path", "other")
            _REQUESTS.labels(route, status).inc()
            _SECONDS.labels(route).observe(seconds)
            if route not in _PROBES or status >= 500:
                log.info(
                    "request",
                    method=scope["method"],
                    route=route,
                    status=status,
                    ms=round(seconds * 1000, 1),
                )
