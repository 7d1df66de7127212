"""The routes of a model's API, in front of the agent's model."""

from urllib.parse import quote

from fastapi import APIRouter, Request, Response, WebSocket
from fastapi.responses import JSONResponse

from app.adapters.llm.upstream import UpstreamFailed, headers_for_caller, is_success, refusal_of_key
from app.entry.gateway.protocols.base import Fields, Protocol, objects_in
from app.entry.gateway.protocols.chat import Chat
from app.entry.gateway.protocols.messages import Messages
from app.entry.gateway.protocols.responses import Responses, StoredObjects
from app.entry.gateway.proxy import GatewayRoute, authorize, to_model, to_stored
from app.features.api.routing import raw_body
from app.kit.errors import Forbidden, NotFound
from app.kit.inputs import fields_of

router = APIRouter(route_class=GatewayRoute, tags=["Gateway"])
# It answers whatever else begins with /v1.
elsewhere = APIRouter(route_class=GatewayRoute)

_QUESTION = "Where is my refund?"
_CHAT = {"model": "your-model", "messages": [{"role": "user", "content": _QUESTION}]}
_INPUT = {"model": "your-model", "input": _QUESTION}
_METHODS = ["GET", "POST", "DELETE"]


def _taking(example: object) -> Fields:
    return raw_body("application/json", example)


@router.post("/v1/chat/completions", openapi_extra=_taking(_CHAT))
async def chat_completions(request: Request) -> Response:
    """Pass a call to the model, with the knowledge that applies, and learn from the run.

    The headers `X-Run-Id`, `X-Conversation-Id`, `X-User-Id` and `X-Domain` are optional. The reply
    has the first two. With `X-Hindsight: off`, nothing is added or stored.
    """
    return await to_model(request, Chat(), "chat/completions")


@router.post("/v1/responses", openapi_extra=_taking(_INPUT))
async def create_response(request: Request) -> Response:
    """The same for OpenAI's Responses. The routes for stored responses and conversations pass through."""
    return await to_model(request, Responses(), "responses")


@router.websocket("/v1/responses")
async def refuse_web_socket(socket: WebSocket) -> None:
    """On this status Codex turns to HTTP at once. On any other it first tries five more times."""
    error = Protocol().error(426, "The gateway takes no WebSocket. Send a POST.")
    await socket.send_denial_response(JSONResponse(error, 426))


@router.post("/v1/messages", openapi_extra=_taking(_CHAT | {"max_tokens": 1000}))
async def create_message(request: Request) -> Response:
    """The same for Anthropic's Messages. The key may come as `x-api-key`."""
    return await to_model(request, Messages(), "messages")


@router.post("/v1/messages/count_tokens", openapi_extra=_taking(_CHAT))
async def count_message_tokens(request: Request) -> Response:
    """The count includes what would be added. Nothing is stored."""
    return await to_model(request, Messages(), "messages/count_tokens", is_counted=False)


@router.post("/v1/embeddings", openapi_extra=_taking(_INPUT))
async def create_embeddings(request: Request) -> Response:
    """It passes through, and its tokens are counted."""
    return await to_model(request, Protocol(), "embeddings")


@router.post("/v1/responses/input_tokens", include_in_schema=False)
async def count_response_tokens(request: Request) -> Response:
    return await to_model(request, Responses(), "responses/input_tokens", is_counted=False)


@router.post("/v1/responses/compact", include_in_schema=False)
async def compact_response(request: Request) -> Response:
    return await to_model(request, StoredObjects(), "responses/compact")


@router.api_route("/v1/responses/{id}", methods=["GET", "DELETE"], include_in_schema=False)
async def stored_response(request: Request, id: str) -> Response:
    return await to_stored(request, f"responses/{quote(id)}", id)


@router.post("/v1/responses/{id}/cancel", include_in_schema=False)
async def cancel_response(request: Request, id: str) -> Response:
    return await to_stored(request, f"responses/{quote(id)}/cancel", id)


@router.get("/v1/responses/{id}/input_items", include_in_schema=False)
async def list_input_items(request: Request, id: str) -> Response:
    return await to_stored(request, f"responses/{quote(id)}/input_items", id)


@router.post("/v1/conversations", include_in_schema=False)
async def create_conversation(request: Request) -> Response:
    return await to_stored(request, "conversations")


@router.api_route("/v1/conversations/{id}/{rest:path}", methods=_METHODS, include_in_schema=False)
@router.api_route("/v1/conversations/{id}", methods=_METHODS, include_in_schema=False)
async def stored_conversation(request: Request, id: str) -> Response:
    rest = request.path_params.get("rest")
    return await to_stored(request, quote("/".join(filter(None, ["conversations", id, rest]))), id)


def _listed(name: str) -> Fields:
    """In a form that both OpenAI's and Anthropic's clients read."""
    openai = {"object": "model", "created": 0, "owned_by": "operator"}
    anthropic = {"type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z"}
    return {"id": name} | openai | anthropic


@router.get("/v1/models")
async def list_models(request: Request) -> Response:
    """Those that the providers list here, and all those of one that takes any."""
    authorized = await authorize(request)
    gateway = authorized.gateway
    known = gateway.providers.open_to(authorized.access.provider)
    data = [_listed(name) for name in dict.fromkeys(x for one in known for x in one.models)]
    provider = known[0] if authorized.access.provider else gateway.providers.default
    if provider and not provider.models:
        try:
            async with gateway.upstream.open(provider, authorized.outgoing("models")) as reply:
                body = provider.without_key(await reply.read(), is_error=not is_success(reply))
        except UpstreamFailed:
            if not data:
                raise
            body = b""
        if not data:
            if refusal := refusal_of_key(provider, reply.status, body):
                raise refusal
            return Response(body, reply.status, headers_for_caller(reply))
        theirs = objects_in(fields_of(body.decode(errors="replace")).get("data"))
        data += [x for x in theirs if all(x.get("id") != ours["id"] for ours in data)]
    return JSONResponse({"object": "list", "data": data, "has_more": False})


@elsewhere.api_route(
    "/v1/{route:path}", methods=[*_METHODS, "PUT", "PATCH", "OPTIONS"], include_in_schema=False
)
async def no_such_route(request: Request, route: str) -> Response:
    if request.method == "OPTIONS":
        raise Forbidden(
            "No site may call the service from a browser.", "Set HINDSIGHT_ALLOWED_ORIGINS."
        )
    if route.startswith("v1/"):
        raise NotFound(
            "The address has /v1 twice.", "This client adds it: leave it off the base URL."
        )
    raise NotFound(
        "The gateway has no such route.",
        "It has POST /v1/chat/completions, /v1/responses, /v1/messages and /v1/embeddings, and "
        "GET /v1/models. Send other calls straight to the provider.",
    )
