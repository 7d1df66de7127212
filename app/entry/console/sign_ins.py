"""Who is signed in to the console, and which forms were carried out, so that a reload does nothing twice."""

import secrets
from contextlib import suppress
from datetime import datetime, timedelta

import sqlalchemy as sa
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Mapped, mapped_column

from app.core.workspaces import keys
from app.core.workspaces.actor import Actor
from app.core.workspaces.models import Receipt
from app.entry.console.addresses import PREFIX
from app.entry.console.forms import Submission
from app.kit.clock import now
from app.kit.database.columns import Base
from app.kit.database.engine import Database
from app.kit.errors import Forbidden
from app.kit.settings import Settings
from app.kit.text import digest

COOKIE = "hindsight_console"
LIFETIME = timedelta(days=7)
LINK_LIFETIME = timedelta(hours=1)


class SignIn(Base):
    """The cookie holds a random token, never the key. Revoking the key ends its sign-ins."""

    __tablename__ = "sign_ins"

    token_hash: Mapped[str] = mapped_column(primary_key=True)
    key_hash: Mapped[str]
    # Set when the admin key has switched to another workspace.
    workspace: Mapped[str | None]
    expires_at: Mapped[datetime]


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


def _key(form: Submission) -> str:
    """After Back, the same page may be sent with other words. That is a new act."""
    typed = {name: x for name, x in form.typed.items() if isinstance(x, str | bool | list)}
    return digest("form", form.envelope.once, typed)


def has(db: Database, form: Submission) -> bool:
    with db.read() as session:
        return session.get(Receipt, _key(form)) is not None


def add(db: Database, actor: Actor, form: Submission) -> None:
    receipt = {
        "key": _key(form),
        "workspace_id": actor.workspace_id,
        "result_id": "",
        "request_digest": "",
    }
    # The act is done, and must not be reported as failed.
    with suppress(SQLAlchemyError), db.write(None) as session:
        session.execute(db.insert(Receipt).values(receipt).on_conflict_do_nothing())
