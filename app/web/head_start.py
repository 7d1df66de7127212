"""Starts to embed a query as it arrives, so that it is routed and checked meanwhile."""

from typing import Annotated

from fastapi import Depends, Request
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.access import keys
from app.errors import Problem
from app.retrieval.query_embedding import QueryEmbedding
from app.retrieval.schemas import as_query
from app.runtime import Runtime
from app.traces.redaction import redact
from app.web import bodies

SEARCHES = ("/retrieve", "/dify/retrieval")
# With more searches than this, no core is idle, and a head start gains nothing.
MAX_UNDER_WAY = 8


class HeadStart:
    """Only for a key whose last search was answered, so that a stranger causes no work."""

    def __init__(self, app: ASGIApp, rt: Runtime) -> None:
        self._app = app
        self._rt = rt
        self._answered: set[str] = set()
        self._under_way = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] not in SEARCHES:
            await self._app(scope, receive, send)
            return
        request = Request(scope, receive)
        key_hash = keys.hash_key(request.headers.get("authorization", "").rpartition(" ")[2])
        is_welcome = key_hash in self._answered and self._under_way < MAX_UNDER_WAY
        read: list[Message] = []

        async def receive_again() -> Message:
            return read.pop() if read else await receive()

        async def send_and_note(message: Message) -> None:
            if message["type"] == "http.response.start":
                (self._answered.add if message["status"] == 200 else self._answered.discard)(
                    key_hash
                )
            await send(message)

        self._under_way += 1
        try:
            if is_welcome and bodies.is_small(request):
                read.append({"type": "http.request", "body": await request.body()})
                request.state.embedding = await self._begin(request)
            await self._app(scope, receive_again, send_and_note)
        except ClientDisconnect:
            return
        finally:
            self._under_way -= 1

    async def _begin(self, request: Request) -> QueryEmbedding | None:
        try:
            data = await bodies.read_data(request)
        except Problem:
            # The route reports it, after any fault of the key.
            return None
        query = data.get("query") if isinstance(data, dict) else None
        if not (isinstance(query, str) and query.strip()):
            return None
        return QueryEmbedding(self._rt.indexer.space, redact(as_query(query)))


async def _embedding(request: Request) -> QueryEmbedding | None:
    return getattr(request.state, "embedding", None)


Begun = Annotated[QueryEmbedding | None, Depends(_embedding)]
