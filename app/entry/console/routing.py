"""What every console page shares: the sign-in, the CSRF check, and errors as pages."""

import secrets
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import urlencode

import sqlalchemy as sa
from fastapi import APIRouter, Depends, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import ValidationError

from app.core.lessons.models import Lesson
from app.core.workspaces.actor import Actor
from app.core.workspaces.models import Workspace
from app.entry.console import sign_ins
from app.entry.console.models import SignIn
from app.entry.console.rendering import go_to, page
from app.features.api import routing
from app.features.api.dependencies import part
from app.kit.database.engine import Database
from app.kit.errors import Forbidden, Problem, Unauthorized
from app.kit.inputs import invalid
from app.kit.web import bodies


@dataclass(frozen=True)
class Frame:
    """What the navigation shows on every page."""

    waiting: int
    workspaces: list[str]


def _frame(db: Database, actor: Actor) -> Frame:
    waiting = sa.select(sa.func.count()).where(
        Lesson.workspace_id == actor.workspace_id, Lesson.in_review == sa.true()
    )
    with db.read() as session:
        names = (
            session.scalars(sa.select(Workspace.name).order_by(Workspace.name))
            if actor.is_operator
            else ()
        )
        return Frame(workspaces=list(names), waiting=session.scalar(waiting) or 0)


async def _read_form(request: Request, stack: AsyncExitStack) -> dict[str, Any]:
    if bodies.is_multipart(request):
        form = await stack.enter_async_context(bodies.multipart(request, bodies.MAX_FILE_BYTES))
        return {**form, "file": bodies.uploaded_file(form)}
    data = await bodies.read_data(request, may_be_dify=False)
    fields = data.items() if isinstance(data, dict) else ()
    # Browsers send every line break as CRLF, which would make an untouched field look edited.
    return {
        name: value.replace("\r\n", "\n") if isinstance(value, str) else value
        for name, value in fields
    }


async def _follow_form(request: Request, sign_in: SignIn, token: str) -> None:
    """A form acts on the workspace that it showed, though another tab has switched since."""
    shown = str(request.state.form.pop("shown_workspace", ""))
    if shown and shown != request.state.actor.workspace:
        await _act_in(request, sign_in, shown)
        await run_in_threadpool(sign_ins.switch, part(request, Database), token, shown)


async def _act_in(request: Request, sign_in: SignIn, workspace: str | None) -> None:
    actor = request.state.actor = await routing.actor_with(request, sign_in.key_hash, workspace)
    request.state.frame = await run_in_threadpool(_frame, part(request, Database), actor)


def _to_sign_in(request: Request) -> Response:
    """Signing in then leads on to the page that was asked for."""
    wanted = f"{request.url.path}?{request.url.query}".removeprefix("/console/").rstrip("?")
    is_page = wanted and request.method == "GET"
    return go_to(f"/sign-in?{urlencode({'next': wanted})}" if is_page else "/sign-in")


class ConsoleRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def signed_in(request: Request) -> Response:
            db, token = part(request, Database), request.cookies.get(sign_ins.COOKIE, "")
            if (sign_in := await run_in_threadpool(sign_ins.find, db, token)) is None:
                return _to_sign_in(request)
            await _act_in(request, sign_in, sign_in.workspace)
            request.state.csrf = sign_ins.csrf_token(token)
            routing.refuse_nul(request)
            async with AsyncExitStack() as stack:
                if request.method == "POST":
                    request.state.form = await _read_form(request, stack)
                    if not secrets.compare_digest(
                        str(request.state.form.pop("csrf", "")).encode(),
                        request.state.csrf.encode(),
                    ):
                        raise Forbidden("This form has expired.", "Reload the page and try again.")
                    await _follow_form(request, sign_in, token)
                return await handle(request)

        async def with_errors_as_pages(request: Request) -> Response:
            try:
                return await signed_in(request)
            except Unauthorized:
                return _to_sign_in(request)
            except (Problem, ValidationError, RequestValidationError) as error:
                problem = error if isinstance(error, Problem) else invalid(error.errors())
                return page(request, "problem", status=problem.status, problem=problem)

        return with_errors_as_pages


def console_router() -> APIRouter:
    return APIRouter(route_class=ConsoleRoute)


async def _form(request: Request) -> dict[str, Any]:
    form: dict[str, Any] = request.state.form
    return form


Form = Annotated[dict[str, Any], Depends(_form)]
