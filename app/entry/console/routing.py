"""What every console page shares: the sign-in, the CSRF check, and errors as pages."""

import secrets
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Annotated, Any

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


class ConsoleRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def signed_in(request: Request) -> Response:
            db, token = part(request, Database), request.cookies.get(sign_ins.COOKIE, "")
            if (sign_in := await run_in_threadpool(sign_ins.find, db, token)) is None:
                return go_to("/sign-in")
            request.state.actor = await routing.actor_with(
                request, sign_in.key_hash, sign_in.workspace
            )
            request.state.frame = await run_in_threadpool(_frame, db, request.state.actor)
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
                return await handle(request)

        async def with_errors_as_pages(request: Request) -> Response:
            try:
                return await signed_in(request)
            except Unauthorized:
                return go_to("/sign-in")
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
