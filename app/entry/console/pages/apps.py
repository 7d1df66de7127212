"""The keys of apps and colleagues, and the two values that an app needs."""

from fastapi import Request, Response

from app.core.workspaces.actor import Actor
from app.entry.console import sign_ins
from app.entry.console.addresses import PageInReply, go_back
from app.entry.console.forms import Form, Values, as_shown
from app.entry.console.rendering import page
from app.entry.console.routing import console_router
from app.entry.dify import connections
from app.features.access import service as access
from app.features.access.schemas import AppCreate, AppOut, AppUpdate
from app.features.api.dependencies import DatabaseDep, ProvidersDep, SettingsDep
from app.features.api.routing import Admin
from app.features.insights import report
from app.kit.inputs import join_names

router = console_router()

COST_DAYS = 30


def _values(app: AppOut, actor: Actor) -> Values:
    """What this person can both change and change back."""
    values: dict[str, str | bool] = {}
    if app.role == "app":
        values |= {
            "trusted": str(app.trusted).lower(),
            "remember_users": app.remember_users,
            "domain": as_shown(app.domain),
            "domains": join_names(app.domains or None),
        }
    if access.may_grant_gateway(actor) and app.role != "reviewer" and app.id != actor.app_id:
        values |= {"gateway": app.gateway, "daily_token_limit": as_shown(app.daily_token_limit)}
    return values


@router.get("/settings/apps")
def apps(request: Request, db: DatabaseDep, providers: ProvidersDep, actor: Admin) -> Response:
    return page(
        request,
        "apps",
        keys=access.list_apps(db, actor),
        connections=connections.of_workspace(db, actor.workspace_id),
        has_provider=bool(providers.all),
        may_grant=access.may_grant_gateway(actor),
    )


@router.post("/settings/apps")
def create(
    request: Request, db: DatabaseDep, providers: ProvidersDep, actor: Admin, form: Form
) -> Response:
    wanted = AppCreate.model_validate(form.typed)
    if wanted.role == "admin":
        # Otherwise the apps that they add would get no answers.
        wanted.gateway = access.may_grant_gateway(actor)
    made = access.create_app(db, providers, actor, wanted)
    if made.workspace != actor.workspace:
        sign_ins.switch(db, request.cookies[sign_ins.COOKIE], made.workspace)
    return PageInReply(request, f"/settings/apps/{made.id}", made=made)


@router.get("/settings/apps/{id}")
def app_page(
    request: Request,
    db: DatabaseDep,
    settings: SettingsDep,
    providers: ProvidersDep,
    actor: Admin,
    id: str,
) -> Response:
    app, own = access.get_app(db, actor, id), providers.store_model
    listed = [name for provider in providers.all for name in provider.models]
    is_reached = own and own[0] in providers.all
    return page(
        request,
        "app",
        app=app,
        values=_values(app, actor),
        sent=report.input_of_key(db, id, COST_DAYS),
        days=COST_DAYS,
        address=settings.public_url or str(request.base_url).rstrip("/"),
        address_is_set=bool(settings.public_url),
        has_provider=bool(providers.all),
        model=own[1] if own and is_reached else next(iter(listed), None),
        may_grant=access.may_grant_gateway(actor),
    )


@router.post("/settings/apps/{id}")
def change(
    request: Request, db: DatabaseDep, providers: ProvidersDep, actor: Admin, id: str, form: Form
) -> Response:
    changes = form.changes_to(_values(access.get_app(db, actor, id), actor))
    access.update_app(db, providers, actor, id, AppUpdate.model_validate(changes))
    return go_back(request, "saved" if changes else "none_done")


@router.post("/settings/apps/{id}/revoke")
def revoke(request: Request, db: DatabaseDep, actor: Admin, id: str) -> Response:
    access.revoke_app(db, actor, id)
    return go_back(request, "revoked")
