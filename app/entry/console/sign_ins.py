"""Who is signed in to the console."""

import secrets
from datetime import timedelta

import sqlalchemy as sa

from app.core.workspaces import keys
from app.entry.console.addresses import PREFIX
from app.entry.console.models import SignIn
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.errors import Forbidden
from app.kit.settings import Settings

COOKIE = "hindsight_console"
LIFETIME = timedelta(days=7)
LINK_LIFETIME = timedelta(hours=1)


def _keep(db: Database, token: str, key_hash: str, lifetime: timedelta) -> None:
    row = SignIn(token_hash=keys.hash_key(token), key_hash=key_hash, expires_at=now() + lifetime)
    with db.write(None) as session:
        session.execute(sa.delete(SignIn).where(SignIn.expires_at < now()))
        session.add(row)


def begin(db: Database, settings: Settings, key_hash: str) -> str:
    """Return the cookie's token."""
    if not keys.authenticate(db, settings, key_hash, None).can("reviewer"):
        raise Forbidden("This is an app's key.", "Sign in with a reviewer's or an admin's key.")
    _keep(db, token := keys.new_key(), key_hash, LIFETIME)
    return token


def new_link(db: Database, settings: Settings, url: str) -> str:
    """It signs the operator in, once. Its token is in the fragment, which no proxy logs."""
    token = secrets.token_urlsafe(24)
    _keep(db, f"link {token}", keys.admin_key_hash(db, settings), LINK_LIFETIME)
    return f"{url}{PREFIX}/sign-in#link={token}"


def use_link(db: Database, token: str) -> str:
    """Return the hash of the key that it stands for."""
    unused = sa.delete(SignIn).filter_by(token_hash=keys.hash_key(f"link {token}"))
    with db.write(None) as session:
        found = session.scalar(unused.where(SignIn.expires_at > now()).returning(SignIn.key_hash))
    if found is None:
        raise Forbidden(
            "This link has been used, or is over an hour old.",
            "Sign in with your key, or start the service again for a new link.",
        )
    return str(found)


def find(db: Database, token: str) -> SignIn | None:
    with db.read() as session:
        found = session.get(SignIn, keys.hash_key(token))
    return found if found and found.expires_at > now() else None


def switch(db: Database, token: str, workspace: str) -> None:
    with db.write(None) as session:
        session.get_one(SignIn, keys.hash_key(token)).workspace = workspace


def end(db: Database, token: str) -> None:
    with db.write(None) as session:
        session.execute(sa.delete(SignIn).filter_by(token_hash=keys.hash_key(token)))


def csrf_token(token: str) -> str:
    return keys.hash_key(f"csrf {token}")
