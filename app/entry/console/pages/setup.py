"""Keys, and the connection to Dify."""

import re
from typing import Any

import sqlalchemy as sa
from fastapi import Request, Response

from app.adapters.llm.client import NOT_CONFIGURED
from app.core.runs import gateway_usage
from app.core.runs.models import Call
from app.core.runs.retrievals import Retrieval
from app.core.workspaces.models import App
from app.entry.console.addresses import go_to
from app.entry.console.forms import Form
from app.entry.console.language import language_of, translate
from app.entry.console.rendering import page
from app.entry.console.routing import console_router
from app.entry.dify import app_files, connections, sync
from app.entry.dify.schemas import ConnectionCreate
from app.features.access import service as access
from app.features.access.schemas import AppCreate, AppUpdate
from app.features.api.dependencies import DatabaseDep, LlmsDep, ProvidersDep, SettingsDep
from app.features.api.routing import Admin
from app.kit.errors import Invalid
from app.kit.inputs import Input
from app.kit.messages import sentences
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
    # A new key is shown once, so an error in the form that holds it must not lose it.
    key = getattr(request.state, "form", {}).get("key")
    made = access.app_with_key(db, actor, str(key)) if key else None
    return _setup_page(request, db, settings, llms, actor, made=made)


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
        llm_advice=None
        if llms
        else sentences(
            NOT_CONFIGURED, "Or give a provider a `store_model`, which needs no restart."
        ),
        address_is_set=bool(settings.public_url),
        has_gateway=bool(llms.providers.all),
        gateway_models=[name for provider in llms.providers.all for name in provider.models],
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
    # So that a box that was cleared stays so if the form comes back.
    form.setdefault("gateway", "false")
    made = access.create_app(db, llms.providers, actor, AppCreate.model_validate(form))
    return _setup_page(request, db, settings, llms, actor, made=made)


@router.post("/setup/download")
def download_app_file(_: Admin, form: Form) -> Response:
    wanted = Download.model_validate(form)
    # People paste the gateway's address, or this page's.
    address = re.sub(r"(?<!/)/(?:v1|console(?:/setup)?)$", "", wanted.address)
    return download(
        [app_files.render(wanted.name, address, wanted.key)], f"hindsight-{wanted.name}.yml"
    )


@router.get("/setup/apps/{id}/arrived")
def has_called(request: Request, db: DatabaseDep, actor: Admin, id: str) -> bool | str:
    """Whether a call has been answered or, if the last one was not, why."""
    with db.read() as session:
        app = session.get(App, id)
        if app is None or not (actor.is_operator or app.workspace_id == actor.workspace_id):
            return False
        if used := gateway_usage.today(session, [id]).get(id):
            cause = sentences("A call has arrived, but got no answer.", used.error)
            return translate(cause, language_of(request)) if used.error else True
        return any(
            session.scalar(
                sa.select(
                    sa.exists().where(
                        log.workspace_id == app.workspace_id,
                        log.app == app.name,
                        log.created_at >= app.created_at,
                        Call.way_in != "import" if log is Call else sa.true(),
                    )
                )
            )
            for log in (Retrieval, Call)
        )


@router.post("/setup/apps/{id}/trust")
def set_trust(
    request: Request, db: DatabaseDep, providers: ProvidersDep, actor: Admin, id: str, form: Form
) -> Response:
    app = access.update_app(
        db, providers, actor, id, AppUpdate(trusted=form.get("trusted") == "true")
    )
    return go_to(request, "/setup", "trusted" if app.trusted else "untrusted", at="keys")


@router.post("/setup/apps/{id}/revoke")
def revoke(request: Request, db: DatabaseDep, actor: Admin, id: str) -> Response:
    access.revoke_app(db, actor, id)
    return go_to(request, "/setup", "revoked", at="keys")


@router.post("/setup/connections")
def connect(
    request: Request, db: DatabaseDep, settings: SettingsDep, actor: Admin, form: Form
) -> Response:
    wanted = ConnectionCreate.model_validate(form)
    connections.require_allowed(settings, actor, wanted.base_url)
    if trouble := connections.trouble_with(wanted):
        raise Invalid(trouble, "Nothing was saved.")
    connection = connections.save(db, settings, actor, wanted)
    if not connection.dataset_id:
        sync.sync(db, connection)
    return go_to(request, "/setup", "connected", at="connections")


@router.post("/setup/connections/{id}/remove")
def disconnect(request: Request, db: DatabaseDep, actor: Admin, id: str) -> Response:
    connections.remove(db, actor, id)
    return go_to(request, "/setup", "disconnected", at="connections")
