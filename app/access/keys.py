"""Makes keys and finds out whose they are."""

import hashlib
import secrets

import sqlalchemy as sa

from app.access.actor import Actor, actor_in
from app.access.models import App, Fact, Workspace
from app.db import STORE_LOCK, Database
from app.errors import Forbidden, NotFound, Unauthorized
from app.settings import Settings
from app.text import fold

DEFAULT_WORKSPACE = "default"
ADMIN_KEY_FACT = "admin_key_hash"

_APP_BY_KEY = (
    sa.select(Workspace.__table__, App.id.label("app_id"), App.name.label("app"), App.role)
    .join_from(App, Workspace)
    .where(App.key_hash == sa.bindparam("key_hash"), App.revoked_at.is_(None))
)
_ADMIN_KEY_HASH = sa.select(Fact.value).where(Fact.name == ADMIN_KEY_FACT)
_WORKSPACE = sa.select(Workspace.__table__).where(Workspace.name == sa.bindparam("name"))


def new_key() -> str:
    return f"hs_{secrets.token_urlsafe(32)}"


def hash_key(key: str) -> str:
    # Keys are long and random, so a slow hash would add nothing but latency.
    return hashlib.sha256(key.encode()).hexdigest()


def issue_admin_key(db: Database, *, replace: bool) -> str | None:
    """Return a new admin key, or None if there is one and it is not to be replaced."""
    with db.write(STORE_LOCK) as session:
        if session.get(Fact, ADMIN_KEY_FACT) and not replace:
            return None
        key = new_key()
        session.merge(Fact(name=ADMIN_KEY_FACT, value=hash_key(key)))
        return key


def bearer_key(header: str | None) -> str:
    scheme, _, key = (header or "").strip().partition(" ")
    if scheme.lower() != "bearer" or not key.strip():
        raise Unauthorized(
            "The request has no key.", "Send `Authorization: Bearer KEY`.", field="Authorization"
        )
    return key.strip()


def authenticate(db: Database, settings: Settings, key_hash: str, workspace: str | None) -> Actor:
    for app in db.run(_APP_BY_KEY, key_hash=key_hash):
        if workspace and fold(workspace) != app.name:
            raise Forbidden(
                "This key belongs to another workspace.",
                "Leave the header out, or use the admin key.",
                field="X-Workspace",
            )
        return actor_in(app, name=app.app, role=app.role, app_id=app.app_id)
    admin_hash = (
        hash_key(settings.admin_key)
        if settings.admin_key
        else next((fact.value for fact in db.run(_ADMIN_KEY_HASH)), "")
    )
    if not secrets.compare_digest(key_hash, admin_hash):
        raise Unauthorized(
            "The key is unknown or was revoked.",
            "Ask an admin for one: POST /apps, or `hindsight-store keys create`.",
            field="Authorization",
        )
    return operator_in(db, workspace)


def operator_in(db: Database, workspace: str | None) -> Actor:
    rows = db.run(_WORKSPACE, name=fold(workspace or DEFAULT_WORKSPACE))
    if not rows:
        raise NotFound(
            "There is no workspace of that name.",
            "Check the spelling, or create it with its first key.",
            field="X-Workspace",
        )
    return actor_in(rows[0], name="admin", role="admin", is_operator=True)
