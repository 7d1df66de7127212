"""What every form does: it is sent once, and after an error it comes back as it was typed."""

from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Annotated, Any

import sqlalchemy as sa
from fastapi import Depends, Request, Response
from formencode import htmlfill
from markupsafe import Markup, escape
from starlette.types import Receive, Scope, Send

from app.core.workspaces.actor import Actor
from app.core.workspaces.models import Receipt
from app.entry.console import addresses
from app.kit.database.engine import Database
from app.kit.errors import Problem
from app.kit.text import digest
from app.kit.web import bodies


@dataclass(frozen=True)
class Envelope:
    """The hidden fields that the `form` macro adds to every form."""

    csrf: str
    shown_workspace: str
    # The page that it stood on, and which of that page's forms it is.
    shown_on: str
    form_name: str
    once: str


@dataclass(frozen=True)
class Failure:
    problem: Problem
    form_name: str
    typed: dict[str, Any]


async def read(request: Request, stack: AsyncExitStack) -> tuple[Envelope, dict[str, Any]]:
    fields: dict[str, Any]
    if bodies.is_multipart(request):
        form = await stack.enter_async_context(bodies.multipart(request, bodies.MAX_FILE_BYTES))
        fields = {**form, "file": bodies.uploaded_file(form)}
    else:
        data = await bodies.read_data(request, bodies.MAX_FIELDS_BYTES, may_be_dify=False)
        # Browsers send every line break as CRLF, which would make an untouched field look edited.
        fields = {
            name: value.replace("\r\n", "\n") if isinstance(value, str) else value
            for name, value in (data.items() if isinstance(data, dict) else ())
        }
    return Envelope(*(str(fields.pop(name, "")) for name in Envelope.__annotations__)), fields


def is_first_sending(db: Database, actor: Actor, once: str) -> bool:
    receipt = {"key": digest("form", once), "workspace_id": actor.workspace_id, "result_id": ""}
    with db.write(None) as session:
        insert = db.insert(Receipt).values(receipt).on_conflict_do_nothing()
        return session.scalar(insert.returning(Receipt.key)) is not None


def allow_resending(db: Database, once: str) -> None:
    with db.write(None) as session:
        session.execute(sa.delete(Receipt).filter_by(key=digest("form", once)))


class PageAgain(Response):
    """Answers a form with the page that it stood on."""

    def __init__(self, request: Request, address: str) -> None:
        super().__init__()
        request.state.posted_to = request.url.path
        self._path, _, self._query = address.partition("?")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, query = f"{addresses.PREFIX}/{self._path.lstrip('/')}", self._query.encode()
        page = {"method": "GET", "path": path, "query_string": query, "path_params": {}}
        await scope["app"].router({**scope, **page}, receive, send)


def refill(html: str, failure: Failure, message: str) -> Markup:
    """A form's fields with what was typed into them, and the message under the one at fault."""
    field = (failure.problem.field or "").partition(".")[0]
    is_shown = f' name="{field}"' in html
    # The filler would leave a box ticked that was cleared.
    for name in failure.typed:
        html = html.replace(
            f'name="{name}" value="true" checked=checked', f'name="{name}" value="true"'
        )
    filled = htmlfill.render(
        html,
        {name: value for name, value in failure.typed.items() if isinstance(value, str | list)},
        {field: message} if is_shown else {},
        force_defaults=False,
        prefix_error=False,
        auto_error_formatter=lambda text: f'<small class="at-fault">{escape(text)}</small>',
    )
    marked = filled.replace('class="error"', 'aria-invalid="true" autofocus')
    return Markup(marked.replace("<details", "<details open"))


async def _form(request: Request) -> dict[str, Any]:
    form: dict[str, Any] = request.state.form
    return form


Form = Annotated[dict[str, Any], Depends(_form)]
