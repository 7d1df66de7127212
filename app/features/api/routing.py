"""What every API route shares: the key is checked first, and the body may be JSON or a form."""

from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute
from sqlalchemy.exc import OperationalError
from starlette.requests import ClientDisconnect

from app.core.workspaces import keys
from app.core.workspaces.actor import Actor
from app.core.workspaces.models import Role
from app.features.api.admission import GENERAL, RETRIEVAL, Admission, Lane
from app.features.api.dependencies import Backlog, part
from app.features.api.rate_limit import RateLimit
from app.kit import priority
from app.kit.database.engine import Database
from app.kit.errors import Invalid
from app.kit.inputs import Folded
from app.kit.settings import Settings
from app.kit.text import storable
from app.kit.web import bodies

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])


def header_text(request: Request, name: str) -> str:
    """Headers arrive as Latin-1, and a workspace or a domain may have a Chinese name."""
    return storable(request.headers.get(name, "").encode("latin-1").decode(errors="replace"))


async def authenticate(request: Request) -> Actor:
    key_hash = keys.hash_key(keys.bearer_key(request.headers.get("authorization")))
    return await actor_with(request, key_hash, header_text(request, "x-workspace"))


async def actor_with(request: Request, key_hash: str, workspace: str | None) -> Actor:
    db, settings = part(request, Database), part(request, Settings)
    actor = await run_in_threadpool(keys.authenticate, db, settings, key_hash, workspace)
    part(request, RateLimit).count(actor, settings.requests_per_minute)
    return actor


class _ParsedRequest(Request):
    """Shows FastAPI any body as the JSON that it knows how to validate."""

    def __init__(self, request: Request, data: Any) -> None:
        headers = [
            (name, value) for name, value in request.scope["headers"] if name != b"content-type"
        ]
        request.scope["headers"] = [*headers, (b"content-type", b"application/json")]
        super().__init__(request.scope, request.receive)
        self._data = data

    async def body(self) -> bytes:
        return b"{}"

    async def json(self) -> Any:
        return self._data


@dataclass(frozen=True)
class Limits:
    """Put it on an endpoint, below the route, to change its lane or the size of its body."""

    lane: Lane = GENERAL
    body_bytes: int = bodies.MAX_FIELDS_BYTES

    def __call__(self, endpoint: Endpoint) -> Endpoint:
        vars(endpoint)["limits"] = self
        return endpoint


@asynccontextmanager
async def admitted(request: Request, lane: Lane) -> AsyncIterator[None]:
    """Wait for a place. If the client goes meanwhile, reading its body raises."""
    place = part(request, Admission).place(request.state.actor.workspace_id, lane)
    # A route that goes on to wait may give the place up sooner.
    async with AsyncExitStack() as request.state.place:
        await request.state.place.enter_async_context(place)
        if request.method == "GET" and await request.is_disconnected():
            raise ClientDisconnect
        # So a run can be read, judged or erased the moment that its reply has ended.
        if lane is not RETRIEVAL:
            with suppress(OperationalError):
                record = part(request, Backlog).record
                await run_in_threadpool(record, request.state.actor.workspace_id)
        yield


class ApiRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle, limits = super().get_route_handler(), getattr(self.endpoint, "limits", Limits())

        async def checked(request: Request) -> Response:
            request.state.actor = await authenticate(request)
            refuse_nul(request)
            async with admitted(request, limits.lane):
                if self.body_field:
                    data = await bodies.read_data(request, limits.body_bytes)
                    request = _ParsedRequest(request, data)
                with (
                    priority.urgent(request.state.actor.workspace_id)
                    if limits.lane is RETRIEVAL
                    else nullcontext()
                ):
                    return await handle(request)

        return checked


def refuse_nul(request: Request) -> None:
    if "\0" in request.scope["path"] or b"%00" in request.scope["query_string"]:
        raise Invalid("The address holds a NUL character.", "Remove it.", field="url")


def api_router(tag: str) -> APIRouter:
    return APIRouter(route_class=ApiRoute, tags=[tag])


def raw_body(media_type: str, example: object) -> dict[str, Any]:
    """Documents the body of a route that reads it itself."""
    schema = {"type": "string" if isinstance(example, str) else "object", "examples": [example]}
    return {"requestBody": {"content": {media_type: {"schema": schema}}}}


def _with_role(role: Role) -> Callable[[Request], Awaitable[Actor]]:
    async def actor_of(request: Request) -> Actor:
        actor: Actor = request.state.actor
        actor.require(role)
        return actor

    return actor_of


async def _operator(request: Request) -> Actor:
    actor: Actor = request.state.actor
    actor.require_operator()
    return actor


Caller = Annotated[Actor, Depends(_with_role("app"))]
Reviewer = Annotated[Actor, Depends(_with_role("reviewer"))]
Admin = Annotated[Actor, Depends(_with_role("admin"))]
Operator = Annotated[Actor, Depends(_operator)]
IdempotencyKey = Annotated[str | None, Header(alias="Idempotency-Key", max_length=500)]
Format = Annotated[
    Literal["json", "text"], Folded, Query(description="`text` gives the text alone.")
]
