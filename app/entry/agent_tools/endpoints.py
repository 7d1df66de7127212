from importlib import import_module

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from app.features.api import routing
from app.features.api.admission import MODEL


class _Mcp:
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        request.state.actor = await routing.authenticate(request)
        # A GET would open a stream on which a server without sessions never sends anything.
        if request.method != "POST":
            raise HTTPException(405, headers={"Allow": "POST"})
        # The SDK takes a second to import, which a start without MCP clients should not pay.
        mcp_server = await run_in_threadpool(import_module, "app.entry.agent_tools.mcp_server")
        async with routing.admitted(request, MODEL):
            await mcp_server.handle(request.app.version, scope, receive, send)


route = Route("/mcp", _Mcp())
