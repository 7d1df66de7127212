from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from app.core.workspaces import keys
from app.entry.agent_tools import catalog
from app.entry.dify import app_files, backfill, connections, knowledge, sync
from app.entry.dify.schemas import ConnectionCreate, ConnectionOut, SyncReport
from app.features.api.admission import RETRIEVAL
from app.features.api.dependencies import DatabaseDep, SettingsDep, WriterDep
from app.features.api.routing import Admin, ApiRoute, Caller, Limits, api_router
from app.features.serving.endpoints import RetrieverDep
from app.features.transfer.report import ImportReport
from app.kit.errors import Forbidden, Invalid, NotFound, Problem, Unauthorized
from app.kit.inputs import Name, invalid
from app.kit.paging import Page
from app.kit.settings import WebAddress
from app.kit.web.downloads import download


class KnowledgeRoute(ApiRoute):
    """Dify shows an error only if it has Dify's own shape and codes."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def in_difys_terms(request: Request) -> Response:
            try:
                keys.bearer_key(request.headers.get("authorization"))
            except Unauthorized as problem:
                return _error(403, 1001, problem)
            try:
                return await handle(request)
            except Unauthorized as problem:
                return _error(403, 1002, problem)
            except NotFound as problem:
                return _error(404, 2001, problem)
            except RequestValidationError as error:
                return _error(422, 422, invalid(error.errors()))
            except Problem as problem:
                return _error(problem.status, problem.status, problem)

        return in_difys_terms


def _error(status: int, code: int, problem: Problem) -> Response:
    return JSONResponse({"error_code": code, "error_msg": str(problem)}, status, problem.headers)


async def _address(
    settings: SettingsDep,
    request: Request,
    address: Annotated[
        WebAddress | None, Query(description="Where Dify reaches this service.")
    ] = None,
) -> str:
    return address or settings.public_url or str(request.base_url).rstrip("/")


Address = Annotated[str, Depends(_address)]
router = api_router("Dify")
_knowledge = APIRouter(route_class=KnowledgeRoute)


@_knowledge.post("/dify/retrieval")
@Limits(RETRIEVAL)
def external_knowledge(
    retriever: RetrieverDep, actor: Caller, body: knowledge.KnowledgeRequest
) -> knowledge.KnowledgeReply:
    """Dify's External Knowledge API. In Dify, give the address that ends in `/dify`."""
    return knowledge.retrieve(retriever, actor, body)


router.include_router(_knowledge)


@router.get("/dify/apps/{name}.yml", response_class=Response)
def download_app_file(
    request: Request,
    actor: Caller,
    name: app_files.AppFile,
    address: Address,
    with_key: bool = False,
) -> Response:
    """An app to import into Dify. `with_key` writes the key of this call into it."""
    if with_key and actor.role != "app":
        raise Forbidden(
            "This key can do more than an app needs.",
            "Download with an app's key.",
            field="with_key",
        )
    key = keys.bearer_key(request.headers["authorization"]) if with_key else None
    return download([app_files.render(name, address, key)], f"hindsight-{name}.yml")


@router.get("/dify/openapi.json")
def custom_tool_spec(request: Request, actor: Caller, address: Address) -> dict[str, Any]:
    """A flat description to paste into Dify's custom tool."""
    return catalog.flat_openapi(address, request.app.version)


@router.post("/dify/connections", status_code=201)
def connect(
    settings: SettingsDep, db: DatabaseDep, actor: Admin, body: ConnectionCreate
) -> ConnectionOut:
    """Pull this Dify app's ratings every five minutes, or ground /refine in this knowledge base."""
    return ConnectionOut.model_validate(connections.save(db, settings, actor, body))


@router.get("/dify/connections")
def list_connections(db: DatabaseDep, actor: Admin) -> Page[ConnectionOut]:
    return Page(
        items=list(
            map(ConnectionOut.model_validate, connections.of_workspace(db, actor.workspace_id))
        )
    )


@router.delete("/dify/connections/{id}", status_code=204)
def disconnect(db: DatabaseDep, actor: Admin, id: str) -> None:
    connections.remove(db, actor, id)


@router.post("/dify/connections/{id}/sync")
def sync_now(db: DatabaseDep, actor: Admin, id: str) -> SyncReport:
    connection = connections.get(db, actor, id)
    if connection.dataset_id:
        raise Invalid("A knowledge base has no ratings.", "Name an app's connection.", field="id")
    return sync.sync(db, connection)


@router.post("/dify/connections/{id}/annotations")
def import_annotations(
    db: DatabaseDep,
    writer: WriterDep,
    actor: Admin,
    id: str,
    only_for: Annotated[Name | None, Query(description="The one app that is served them.")] = None,
) -> ImportReport:
    """Import the app's annotations as examples. A second import adds only what is new."""
    connection = connections.get(db, actor, id)
    if connection.dataset_id:
        raise Invalid(
            "A knowledge base has no annotations.", "Name an app's connection.", field="id"
        )
    return backfill.import_annotations(db, writer, actor, connection, only_for)
