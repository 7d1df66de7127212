"""Manages keys straight in the database, so that a lost admin key is no lock-out."""

from typing import Annotated

import typer

from app.core.providers.registry import Providers
from app.core.workspaces import keys
from app.core.workspaces.models import Role
from app.entry.commands.options import Workspace
from app.entry.wiring.runtime import open_database
from app.features.access import service
from app.features.access.schemas import AppCreate
from app.kit.errors import Conflict
from app.kit.settings import Settings

commands = typer.Typer(help="Create, list and revoke keys.", no_args_is_help=True)


@commands.command()
def create(
    name: str,
    workspace: Workspace = keys.DEFAULT_WORKSPACE,
    role: Role = "app",
    gateway: bool = False,
    trusted: bool = False,
    remember_users: Annotated[
        bool, typer.Option(help="Keep what users say of themselves. Each needs their own `user`.")
    ] = False,
    daily_token_limit: int | None = None,
    domain: str | None = None,
    domains: list[str] | None = None,
    provider: str | None = None,
) -> None:
    """Make a key for an app or a person, and print it."""
    with open_database(settings := Settings()) as db:
        request = AppCreate(
            name=name,
            workspace=workspace,
            role=role,
            gateway=gateway,
            trusted=trusted,
            remember_users=remember_users,
            daily_token_limit=daily_token_limit,
            domain=domain,
            domains=domains,
            provider=provider,
        )
        operator = keys.operator_in(db, None)
        print(service.create_app(db, Providers(db, settings), operator, request).key)


@commands.command("list")
def list_keys(workspace: Workspace = keys.DEFAULT_WORKSPACE) -> None:
    """Print each key's id, role and name."""
    with open_database(Settings()) as db:
        for app in service.list_apps(db, keys.operator_in(db, workspace)):
            print(f"{app.id}  {'revoked' if app.revoked_at else app.role:8}  {app.name}")


@commands.command()
def revoke(id: str) -> None:
    """Revoke the key with that id."""
    with open_database(Settings()) as db:
        service.revoke_app(db, keys.operator_in(db, None), id)


@commands.command()
def reset_admin() -> None:
    """Replace the admin key that the first start made, and print the new one."""
    settings = Settings()
    if settings.admin_key:
        raise Conflict("The admin key comes from HINDSIGHT_ADMIN_KEY.", "Change it there.")
    with open_database(settings) as db:
        print(keys.issue_admin_key(db, replace=True))
