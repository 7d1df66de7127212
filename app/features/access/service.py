"""Workspaces, their apps, their rules and their scenes."""

from collections.abc import Sequence

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.providers.models import StoredProvider
from app.core.providers.registry import DEFAULT, Providers
from app.core.record import gateway_usage
from app.core.workspaces.actor import Actor, scene_slug
from app.core.workspaces.keys import hash_key, new_key
from app.core.workspaces.models import App, Workspace
from app.core.workspaces.repository import ensure_workspace
from app.core.workspaces.rules import Rules
from app.features.access.schemas import AppCreate, AppCreated, AppOut, AppUpdate, Scene
from app.kit.clock import now
from app.kit.database.engine import STORE_LOCK, Database
from app.kit.errors import Conflict, Forbidden, Invalid, NotFound
from app.kit.jobs import queue


def create_app(db: Database, providers: Providers, actor: Actor, request: AppCreate) -> AppCreated:
    name = request.workspace or actor.workspace
    if name != actor.workspace and not actor.is_operator:
        raise Forbidden(
            "This key manages its own workspace only.", "Use the admin key.", field="workspace"
        )
    if request.gateway:
        _require_right_to_spend(actor)
    key = new_key()
    with db.write(STORE_LOCK) as session:
        workspace = ensure_workspace(session, name)
        fields = request.model_dump(exclude={"workspace"})
        if request.provider:
            fields["provider"] = _provider_for(session, providers, actor, request.provider)
        elif actor.gateway:
            # A key that is tied to a provider hands out no other.
            fields["provider"] = actor.gateway.provider
        app = App(workspace_id=workspace.id, key_hash=hash_key(key), key_ending=key[-4:], **fields)
        _check_domains(app)
        session.add(app)
    return AppCreated(**dict(AppOut.model_validate(app)), workspace=name, key=key)


def _check_domains(app: App) -> None:
    if app.domains and app.role != "app":
        raise Invalid(
            "Only an app's key can be limited to domains.",
            "Give a team its own workspace.",
            field="domains",
        )
    if app.domains and app.domain and app.domain not in app.domains:
        raise Invalid(
            "This key is limited to other domains.", "Name one of its own, or none.", field="domain"
        )


def _provider_for(
    session: Session, providers: Providers, actor: Actor, wanted: str | None
) -> str | None:
    """The name of the provider with that name or id."""
    actor.require_operator()
    if wanted is None or (wanted == DEFAULT and providers.configured):
        return wanted
    fitting = (StoredProvider.id == wanted) | (StoredProvider.name == wanted)
    if (name := session.scalar(sa.select(StoredProvider.name).where(fitting))) is None:
        raise Invalid(
            "There is no such provider.", "List them with GET /providers.", field="provider"
        )
    return name


def may_grant_gateway(actor: Actor) -> bool:
    """Nobody may hand out more of the operator's money than they can spend themselves."""
    return actor.gateway is not None and actor.gateway.daily_token_limit is None


def _require_right_to_spend(actor: Actor) -> None:
    if not may_grant_gateway(actor):
        raise Forbidden(
            "The gateway spends the operator's tokens, which this key can't hand out.",
            "Use the admin key.",
            field="gateway",
        )


def _find_app(session: Session, actor: Actor, app_id: str) -> App:
    app = session.get(App, app_id)
    if app is None or not (actor.is_operator or app.workspace_id == actor.workspace_id):
        raise NotFound("There is no such app.", "List them with GET /apps.", field="id")
    return app


def _described(session: Session, apps: Sequence[App]) -> list[AppOut]:
    used, described = gateway_usage.today(session, [app.id for app in apps]), []
    for app in apps:
        described.append(out := AppOut.model_validate(app))
        if today := used.get(app.id):
            out.tokens_today, out.gateway_error = today.tokens, today.error
    return described


def update_app(
    db: Database, providers: Providers, actor: Actor, app_id: str, request: AppUpdate
) -> AppOut:
    changes = request.model_dump(exclude_unset=True)
    with db.write(actor.workspace_id) as session:
        app = _find_app(session, actor, app_id)
        if request.gateway or "daily_token_limit" in changes:
            _require_right_to_spend(actor)
        if changes.get("provider", app.provider) != app.provider:
            changes["provider"] = _provider_for(session, providers, actor, request.provider)
        if request.gateway and not app.gateway and actor.gateway and actor.gateway.provider:
            changes["provider"] = actor.gateway.provider
        for name, value in changes.items():
            setattr(app, name, value)
        _check_domains(app)
        return _described(session, [app])[0]


def get_app(db: Database, actor: Actor, app_id: str) -> AppOut:
    with db.read() as session:
        return _described(session, [_find_app(session, actor, app_id)])[0]


def list_apps(db: Database, actor: Actor) -> list[AppOut]:
    query = sa.select(App).where(App.workspace_id == actor.workspace_id).order_by(App.id)
    with db.read() as session:
        return _described(session, session.scalars(query).all())


def revoke_app(db: Database, actor: Actor, app_id: str) -> None:
    with db.write(actor.workspace_id) as session:
        app = _find_app(session, actor, app_id)
        app.revoked_at = app.revoked_at or now()


def change_rules(
    db: Database, actor: Actor, changes: dict[str, object], seen: Rules | None = None
) -> Rules:
    with db.write(actor.workspace_id) as session:
        workspace = session.get_one(Workspace, actor.workspace_id)
        if seen and seen.model_dump() != Rules.model_validate(workspace.rules).model_dump():
            raise Conflict(
                "Someone has changed the rules since you saw them.",
                "Nothing was saved. Look at them as they are now, and send your change again.",
            )
        rules = Rules.model_validate(workspace.rules | changes)
        if rules.archive_below > rules.review_above:
            raise Invalid("It is above `review_above`.", "Lower it.", field="archive_below")
        workspace.rules = rules.model_dump(mode="json", exclude_defaults=True)
        if "daily_token_budget" in changes:
            for kind in ("reflect", "replay", "learn_past"):
                queue.hurry(session, actor.workspace_id, kind)
        if changes.keys() & {"daily_token_budget", "write_hints"}:
            queue.enqueue(session, actor.workspace_id, "hints")
    return rules


def add_scene(db: Database, actor: Actor, scene: Scene) -> Scene:
    slug = actor.find_scene(scene.slug) or scene_slug(scene.slug)
    with db.write(actor.workspace_id) as session:
        workspace = session.get_one(Workspace, actor.workspace_id)
        label = scene.label or workspace.scenes.get(slug, scene.slug)
        workspace.scenes = workspace.scenes | {slug: label}
    return Scene(slug=slug, label=label)
