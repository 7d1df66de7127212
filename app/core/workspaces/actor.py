"""Who is acting, and in which workspace."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlalchemy.orm import Session

from app.core.workspaces.models import App, Role, Workspace
from app.core.workspaces.rules import Rules
from app.kit.errors import Forbidden, Invalid
from app.kit.messages import say
from app.kit.text import fold

ROLES: tuple[Role, ...] = ("app", "reviewer", "admin")
# What the operator's key is called, where an app's name or id would stand.
OPERATOR = "admin"


@dataclass(frozen=True)
class GatewayAccess:
    daily_token_limit: int | None = None
    # For calls that name none.
    domain: str | None = None
    # The name of the provider that gets all its calls.
    provider: str | None = None


@dataclass(frozen=True)
class Actor:
    name: str
    role: Role
    workspace_id: int
    workspace: str
    rules: Rules
    scenes: dict[str, str]
    revision: int
    app_id: str | None = None
    # Only the operator's admin key reaches across workspaces.
    is_operator: bool = False
    # None for a key that may not use the gateway.
    gateway: GatewayAccess | None = None
    # If set, it reaches only these domains and, to read, the general layer.
    domains: Sequence[str] | None = None
    # Its users are believed. No role implies it.
    trusted: bool = False
    # What its users say of themselves may be kept for them.
    remember_users: bool = False

    def can(self, role: Role) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)

    def require(self, role: Role) -> None:
        if not self.can(role):
            raise Forbidden(
                say("This key has the role {role}.", role=say(self.role)),
                say("Use a key with the role {role}.", role=say(role)),
                field="Authorization",
            )

    def require_operator(self) -> None:
        if not self.is_operator:
            raise Forbidden(
                "Only the operator decides where the service may call.",
                "Use the admin key.",
                field="Authorization",
            )

    def may_read(self, domain: str | None) -> bool:
        return not (self.domains and domain) or domain in self.domains

    @property
    def confined_to(self) -> str | None:
        """An app's key does not see what is only for another app."""
        return self.name if self.app_id and self.role == "app" else None

    def require_domain(self, domain: str | None) -> None:
        if not self.may_read(domain):
            raise Forbidden(
                "This key is limited to other domains.",
                "Name one of its own, or none.",
                field="domain",
            )

    def domain_to_write(self, domain: str | None) -> str | None:
        """A limited key never writes to the general layer, which every other key reads."""
        self.require_domain(domain)
        return domain or (self.domains[0] if self.domains else None)

    def find_scene(self, name: str) -> str | None:
        wanted = scene_slug(name)
        matches = (s for s, label in self.scenes.items() if wanted in (s, scene_slug(label)))
        return next(matches, None)

    def scene(self, name: str) -> str:
        if slug := self.find_scene(name):
            return slug
        choices = ", ".join(f"{slug} ({label})" for slug, label in self.scenes.items())
        raise Invalid(
            "This workspace has no such scene.",
            say(
                "Use one of {choices}, or have a reviewer add it with POST /scenes.",
                choices=choices,
            ),
            field="scene",
        )


def scene_slug(name: str) -> str:
    return fold(name).replace(" ", "_").replace("-", "_")


def actor_in(workspace: Workspace, *, name: str, role: Role) -> Actor:
    rules = Rules.model_validate(workspace.rules)
    return Actor(
        name, role, workspace.id, workspace.name, rules, workspace.scenes, workspace.revision
    )


def background_actor(session: Session, workspace_id: int, name: str) -> Actor:
    """The actor for a job. It has an app's rights, so nothing that it writes counts as reviewed."""
    return actor_in(session.get_one(Workspace, workspace_id), name=name, role="app")


def on_behalf_of(session: Session, workspace_id: int, name: str, app_id: str | None) -> Actor:
    """The actor for a job that goes on with what a key sent, within that key's domains."""
    app = session.get(App, app_id) if app_id else None
    actor = background_actor(session, workspace_id, name)
    if app is None:
        return actor
    return replace(
        actor,
        app_id=app.id,
        domains=app.domains,
        trusted=app.trusted,
        remember_users=app.remember_users,
    )
