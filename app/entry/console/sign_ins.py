"""Who is signed in to the console."""

from datetime import timedelta

import sqlalchemy as sa

from app.core.workspaces import keys
from app.entry.console.models import SignIn
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.errors import Forbidden
from app.kit.settings import Settings

COOKIE = "hindsight_console"
LIFETIME = timedelta(days=7)


def begin(db: Database, settings: Settings, key: str) -> str:
    """Return the cookie's token."""
    key_hash, token = keys.hash_key(key.strip()), keys.new_key()
    if not keys.authenticate(db, settings, key_hash, None).can("reviewer"):
        raise Forbidden("This is an app's key.", "Sign in with a reviewer's or an admin's key.")
    with db.write(None) as session:
        session.execute(sa.delete(SignIn).where(SignIn.expires_at < now()))
        session.add(
            SignIn(token_hash=keys.hash_key(token), key_hash=key_hash, expires_at=now() + LIFETIME)
        )
    return token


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
