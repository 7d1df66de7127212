"""Keys, Dify and the workspace's rules."""

from typing import Any

import sqlalchemy as sa
from fastapi import Request, Response

from app.core.runs import gateway_usage
from app.core.runs.models import Retrieval
from app.core.workspaces.models import App
from app.entry.console.rendering import go_to, page
from app.entry.console.routing import Form, console_router
from app.entry.dify import app_files, connections, sync
from app.entry.dify.schemas import ConnectionCreate
from app.features.access import service as access
from app.features.access.schemas import AppCreate
from app.features.api.dependencies import DatabaseDep, LlmsDep, SettingsDep
from app.features.api.routing import Admin, Reviewer
from app.features.reflection.models import Reflection
from app.kit.inputs import Input
from app.kit.settings import WebAddress
from app.kit.web.downloads import download

router = console_router()


class Download(Input):
    name: app_files.AppFile
    address: WebAddress
    key: str | None = None


@router.get("/setup")
def setup(
    request: Request, db: DatabaseDep, settings: SettingsDep, llms: LlmsDep, actor: Admin
) -> Response:
    return _setup_page(request, db, settings, llms, actor)


def _setup_page(
    request: Request,
    db: DatabaseDep,
    settings: SettingsDep,
    llms: LlmsDep,
    actor: Admin,
    **extra: Any,
) -> Response:
    return page(
        request,
        "setup",
        apps=access.list_apps(db, actor),
        connections=connections.of_workspace(db, actor.workspace_id),
        address=settings.public_url or str(request.base_url).rstrip("/"),
        has_llm=bool(llms),
        has_gateway=bool(settings.gateway_base_url),
        gateway_models=settings.gateway_models,
        may_grant=access.may_grant_gateway(actor),
        **extra,
    )


@router.post("/setup")
def create_key(
    request: Request,
    db: DatabaseDep,
    settings: SettingsDep,
    llms: LlmsDep,
    actor: Admin,
    form: Form,
) -> Response:
    response = _setup_page(
        request,
        db,
        settings,
        llms,
        actor,
        made=access.create_app(db, actor, AppCreate.model_validate(form)),
    )
    response.headers["Cache-Control"] = "no-store"
    return response


@router.post("/setup/download")
def download_app_file(_: Admin, form: Form) -> Response:
    wanted = Download.model_validate(form)
    return download(
        [app_files.render(wanted.name, wanted.address, wanted.key)], f"hindsight-{wanted.name}.yml"
    )


@router.get("/setup/apps/{id}/arrived")
def has_called(db: DatabaseDep, actor: Admin, id: str) -> bool:
    with db.read() as session:
        app = session.get(App, id)
        if app is None or not (actor.is_operator or app.workspace_id == actor.workspace_id):
            return False
        return bool(gateway_usage.today(session, [id])) or any(
            session.scalar(
                sa.select(
                    sa.exists().where(
                        log.workspace_id == app.workspace_id,
                        log.app == app.name,
                        log.created_at >= app.created_at,
                    )
                )
            )
            for log in (Retrieval, Reflection)
        )


@router.post("/setup/apps/{id}/revoke")
def revoke(db: DatabaseDep, actor: Admin, id: str) -> Response:
    access.revoke_app(db, actor, id)
    return go_to("/setup", "saved")


@router.post("/setup/connections")
def connect(db: DatabaseDep, actor: Admin, form: Form) -> Response:
    connection = connections.save(db, actor, ConnectionCreate.model_validate(form))
    if not connection.dataset_id:
        sync.sync(db, connection)
    return go_to("/setup", "saved")


@router.post("/setup/connections/{id}/remove")
def disconnect(db: DatabaseDep, actor: Admin, id: str) -> Response:
    connections.remove(db, actor, id)
    return go_to("/setup", "saved")


@router.get("/rules")
def rules(request: Request, _: Reviewer) -> Response:
    return page(request, "rules")


@router.post("/rules")
def change_rules(db: DatabaseDep, actor: Admin, form: Form) -> Response:
    lines = (
        line.replace("：", ":").partition(":")
        for line in str(form.get("dimensions", "")).splitlines()
    )
    dimensions = [
        {"name": name, "description": text.strip()} for name, _, text in lines if name.strip()
    ]
    # A browser does not send a box that is not ticked.
    unticked = {name: False for name, value in actor.rules if isinstance(value, bool)}
    access.change_rules(db, actor, unticked | form | {"dimensions": dimensions})
    return go_to("/rules", "saved")
