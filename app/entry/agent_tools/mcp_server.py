"""The tools over MCP's streamable HTTP, behind the same keys as the routes."""

from typing import Any

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from pydantic import ValidationError
from starlette.types import Receive, Scope, Send

from app.entry.agent_tools.catalog import TOOLS, ToolHandlers
from app.features.api.dependencies import part
from app.kit.errors import Invalid, Problem
from app.kit.inputs import clean, invalid
from app.kit.web import bodies
from app.kit.web.slow_calls import SlowCalls


async def _list_tools(*_: object) -> types.ListToolsResult:
    listed = [
        types.Tool(name=t.name, description=t.description, input_schema=t.schema) for t in TOOLS
    ]
    return types.ListToolsResult(tools=listed)


async def _call_tool(
    context: ServerRequestContext[Any, Any], params: types.CallToolRequestParams
) -> types.CallToolResult:
    request: Any = context.request
    try:
        tool = next((tool for tool in TOOLS if tool.name == params.name), None)
        if tool is None:
            raise Invalid("There is no such tool.", "List the tools.", field="name")
        arguments = tool.request.model_validate(clean(params.arguments or {}))
        call = part(request, ToolHandlers)[tool.name]
        reply = await part(request, SlowCalls).run(lambda: call(request.state.actor, arguments))
    except ValidationError as error:
        return _result(str(invalid(error.errors())), is_error=True)
    except (Problem, ValueError) as error:
        return _result(str(error), is_error=True)
    return _result(reply.model_dump_json(), structured_content=reply.model_dump(mode="json"))


def _result(text: str, **fields: Any) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], **fields)


async def handle(version: str, scope: Scope, receive: Receive, send: Send) -> None:
    server: Server[Any] = Server(
        "hindsight-store", version=version, on_list_tools=_list_tools, on_call_tool=_call_tool
    )
    # Without sessions, any replica can answer any call.
    manager = StreamableHTTPSessionManager(
        server, json_response=True, stateless=True, max_request_body_size=bodies.MAX_TRACE_BYTES
    )
    async with manager.run():
        await manager.handle_request(scope, receive, send)
