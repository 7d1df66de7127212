"""Remembers the forms that were carried out, so that a reload does nothing twice."""

from contextlib import suppress

from sqlalchemy.exc import SQLAlchemyError

from app.core.workspaces.actor import Actor
from app.core.workspaces.models import Receipt
from app.entry.console.forms import Submission
from app.kit.database.engine import Database
from app.kit.text import digest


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
