"""Dify's other ways in: ready-made apps, and its likes and dislikes."""

import re

from fastapi import Request, Response

from app.entry.console.addresses import go_back
from app.entry.console.forms import Form
from app.entry.console.routing import console_router
from app.entry.dify import app_files, connections, sync
from app.entry.dify.schemas import ConnectionCreate
from app.features.api.dependencies import DatabaseDep, SettingsDep
from app.features.api.routing import Admin
from app.kit.errors import Invalid
from app.kit.inputs import Input
from app.kit.settings import WebAddress
from app.kit.web.downloads import download

router = console_router()


class Download(Input):
    name: app_files.AppFile
    address: WebAddress
    key: str | None = None


@router.post("/settings/dify/download")
def download_app_file(_: Admin, form: Form) -> Response:
    wanted = Download.model_validate(form.typed)
    # People paste the gateway's address, or the console's.
    address = re.sub(r"(?s)(?<!/)/(?:v1|console(?:/settings.*)?)$", "", wanted.address)
    return download(
        [app_files.render(wanted.name, address, wanted.key)], f"hindsight-{wanted.name}.yml"
    )


@router.post("/settings/dify/connections")
def connect(
    request: Request, db: DatabaseDep, settings: SettingsDep, actor: Admin, form: Form
) -> Response:
    wanted = ConnectionCreate.model_validate(form.typed)
    connections.require_allowed(settings, actor, wanted.base_url)
    if trouble := connections.trouble_with(wanted):
        raise Invalid(trouble, "Nothing was saved.")
    connection = connections.save(db, settings, actor, wanted)
    if not connection.dataset_id:
        sync.sync(db, connection)
    return go_back(request, "connected")


@router.post("/settings/dify/connections/{id}/remove")
def disconnect(request: Request, db: DatabaseDep, actor: Admin, id: str) -> Response:
    connections.remove(db, actor, id)
    return go_back(request, "removed")
