"""Keys, Dify and the workspace's rules."""

from typing import Any

import sqlalchemy as sa
from fastapi import Request, Response

from app.access import service as access
from app.access.models import App
from app.access.schemas import AppCreate
from app.console.rendering import go_to, page
from app.console.routing import Form, console_router
from app.dify import app_files, connections, sync
from app.dify.schemas import ConnectionCreate
from app.inputs import Input
from app.reflection.models import Reflection
from app.retrieval.models import Retrieval
from app.settings import WebAddress
from app.web.downloads import download
from app.web.routing import Admin, Reviewer, Rt

router = console_router()


class Download(Input):
    name: app_files.AppFile
    address: WebAddress
    key: str | None = None


@router.get("/setup")
def setup(request: Request, rt: Rt, actor: Admin) -> Response:
    return _setup_page(request, rt, actor)


def _setup_page(request: Request, rt: Rt, actor: Admin, **extra: Any) -> Response:
    return page(
        request,
        "setup",
        apps=access.list_apps(rt.db, actor),
        connections=connections.of_workspace(rt.db, actor.workspace_id),
        address=rt.settings.public_url or str(request.base_url).rstrip("/"),
        has_llm=bool(rt.llms),
        **extra,
    )


@router.post("/setup")
def create_key(request: Request, rt: Rt, actor: Admin, form: Form) -> Response:
    response = _setup_page(
        request, rt, actor, made=access.create_app(rt.db, actor, AppCreate.model_validate(form))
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
def has_called(rt: Rt, actor: Admin, id: str) -> bool:
    with rt.db.read() as session:
        app = session.get(App, id)
        if app is None or not (actor.is_operator or app.workspace_id == actor.workspace_id):
            return False
        return any(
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
def revoke(rt: Rt, actor: Admin, id: str) -> Response:
    access.revoke_app(rt.db, actor, id)
    return go_to("/setup", "saved")


@router.post("/setup/connections")
def connect(rt: Rt, actor: Admin, form: Form) -> Response:
    connection = connections.save(rt.db, actor, ConnectionCreate.model_validate(form))
    if not connection.dataset_id:
        sync.sync(rt.db, connection)
    return go_to("/setup", "saved")


@router.post("/setup/connections/{id}/remove")
def disconnect(rt: Rt, actor: Admin, id: str) -> Response:
    connections.remove(rt.db, actor, id)
    return go_to("/setup", "saved")


@router.get("/rules")
def rules(request: Request, _: Reviewer) -> Response:
    return page(request, "rules")


@router.post("/rules")
def change_rules(rt: Rt, actor: Admin, form: Form) -> Response:
    lines = (
        line.replace("：", ":").partition(":")
        for line in str(form.get("dimensions", "")).splitlines()
    )
    dimensions = [
        {"name": name, "description": text.strip()} for name, _, text in lines if name.strip()
    ]
    access.change_rules(rt.db, actor, {"shadow_mode": False} | form | {"dimensions": dimensions})
    return go_to("/rules", "saved")
