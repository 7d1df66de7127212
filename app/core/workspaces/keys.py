"""Makes keys and finds out whose they are."""

import hashlib
import json
import secrets
from dataclasses import replace
from datetime import timedelta
from functools import lru_cache

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.workspaces import repository
from app.core.workspaces.actor import OPERATOR, Actor, GatewayAccess, actor_in
from app.core.workspaces.models import App, Workspace
from app.core.workspaces.rules import Rules
from app.kit.clock import now
from app.kit.database import properties
from app.kit.database.engine import STORE_LOCK, Database
from app.kit.errors import Forbidden, NotFound, Unauthorized
from app.kit.settings import Settings
from app.kit.text import fold

DEFAULT_WORKSPACE = "default"
ADMIN_KEY_FACT = "admin_key_hash"

_APP_BY_KEY = (
    sa.select(
        App.__table__,
        Workspace.name.label("workspace"),
        sa.cast(Workspace.rules, sa.Text).label("rules"),
        Workspace.scenes,
        Workspace.revision,
    )
    .join_from(App, Workspace)
    .where(App.key_hash == sa.bindparam("key_hash"), App.revoked_at.is_(None))
)
# Every request reads them, and they seldom change.
_rules_in = lru_cache(1000)(lambda text: Rules.model_validate(json.loads(text)))
_NOTE_USE = (
    sa.update(App)
    .where(App.id == sa.bindparam("app_id"))
    .where(App.last_used_at.is_(None) | (App.last_used_at < sa.bindparam("before")))
    .values(last_used_at=sa.bindparam("at"))
)


def new_key() -> str:
    return f"hs_{secrets.token_urlsafe(32)}"


def hash_key(key: str) -> str:
    # Keys are long and random, so a slow hash would add nothing but latency.
    return hashlib.sha256(key.encode()).hexdigest()


def note_use(session: Session, app_id: str | None) -> None:
    """At most once a minute, so that a busy key's calls don't queue for its row."""
    values = {"app_id": app_id, "at": now(), "before": now() - timedelta(minutes=1)}
    session.connection().execute(_NOTE_USE, values)


def admin_key_hash(db: Database, settings: Settings) -> str:
    with db.read() as session:
        stored = properties.get(session, ADMIN_KEY_FACT)
    return hash_key(settings.admin_key) if settings.admin_key else stored


def issue_admin_key(db: Database, *, replace: bool) -> str | None:
    """Return a new admin key, or None if there is one and it is not to be replaced."""
    with db.write(STORE_LOCK) as session:
        if properties.get(session, ADMIN_KEY_FACT) and not replace:
            return None
        key = new_key()
        properties.put(session, ADMIN_KEY_FACT, hash_key(key))
        return key


def bearer_key(header: str | None) -> str:
    scheme, _, key = (header or "").strip().partition(" ")
    if scheme.lower() != "bearer" or not key.strip():
        raise Unauthorized(
            "The request has no key.", "Send `Authorization: Bearer KEY`.", field="Authorization"
        )
    return key.strip()


def authenticate(db: Database, settings: Settings, key_hash: str, workspace: str | None) -> Actor:
    is_configured = settings.admin_key and secrets.compare_digest(
        key_hash, hash_key(settings.admin_key)
    )
    if is_configured:
        return operator_in(db, workspace)
    with db.engine.connect() as connection:
        app = connection.execute(_APP_BY_KEY, {"key_hash": key_hash}).first()
    if app and workspace and fold(workspace) != app.workspace:
        raise Forbidden(
            "This key belongs to another workspace.",
            "Leave the header out, or use the admin key.",
            field="X-Workspace",
        )
    if app:
        access = GatewayAccess(app.daily_token_limit, app.domain, app.provider)
        return Actor(
            name=app.name,
            role=app.role,
            workspace_id=app.workspace_id,
            workspace=app.workspace,
            rules=_rules_in(app.rules),
            scenes=app.scenes,
            revision=app.revision,
            app_id=app.id,
            gateway=access if app.gateway else None,
            domains=app.domains,
            trusted=app.trusted,
            remember_users=app.remember_users,
        )
    if not secrets.compare_digest(key_hash, admin_key_hash(db, settings)):
        raise Unauthorized(
            "The key is unknown or was revoked.",
            "Ask an admin for one: POST /apps, or `hindsight-store keys create`.",
            field="Authorization",
        )
    return operator_in(db, workspace)


def operator_in(db: Database, workspace: str | None) -> Actor:
    with db.read() as session:
        found = repository.named(session, fold(workspace or DEFAULT_WORKSPACE))
    if found is None:
        raise NotFound(
            "There is no workspace of that name.",
            "Check the spelling, or create it with its first key.",
            field="X-Workspace",
        )
    admin = actor_in(found, name=OPERATOR, role="admin")
    return replace(admin, is_operator=True, gateway=GatewayAccess())
