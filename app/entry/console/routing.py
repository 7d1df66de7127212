"""What every console page shares: the sign-in, the frame, and the checks on a form."""

import secrets
from collections.abc import Callable, Coroutine, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import ValidationError

from app.core.knowledge import repository
from app.core.knowledge.models import Item
from app.core.workspaces.actor import Actor
from app.core.workspaces.models import App, Workspace
from app.entry.console import addresses, forms, notices, sign_ins
from app.entry.console.addresses import go_to
from app.entry.console.language import language_of
from app.entry.console.rendering import demo_workspaces, page
from app.entry.console.sign_ins import SignIn
from app.features.api import routing
from app.features.api.admission import GENERAL
from app.features.api.dependencies import part
from app.kit.database.engine import Database
from app.kit.errors import Forbidden, Problem, Unauthorized, Unavailable
from app.kit.inputs import invalid
from app.kit.web import bodies
from app.search.searcher import Searcher


@dataclass(frozen=True)
class Frame:
    """What the navigation shows on every page."""

    waiting: int
    workspaces: list[str]
    # The names of the workspace's apps.
    apps: list[str]
    notice: notices.Notice | None


def _frame(db: Database, searcher: Searcher, actor: Actor, params: Mapping[str, str]) -> Frame:
    notice = notices.read(db, searcher, actor, params)
    waiting = repository.for_review(actor).with_only_columns(sa.func.count(Item.id))
    with db.read() as session:
        names = (
            session.scalars(sa.select(Workspace.name).order_by(Workspace.name))
            if actor.is_operator
            else ()
        )
        apps = sa.select(App.name).filter_by(workspace_id=actor.workspace_id, revoked_at=None)
        apps = apps.where((App.role == "app") | App.last_used_at.is_not(None))
        return Frame(
            waiting=session.scalar(waiting) or 0,
            workspaces=list(names),
            apps=sorted(set(session.scalars(apps))),
            notice=notice,
        )


Handler = Callable[[Request], Coroutine[Any, Any, Response]]
_DATABASE_FAULTS = (sa.exc.OperationalError, sa.exc.TimeoutError)


async def _act_in(request: Request, sign_in: SignIn, workspace: str | None) -> None:
    actor = request.state.actor = await routing.actor_with(request, sign_in.key_hash, workspace)
    parts = part(request, Database), part(request, Searcher)
    request.state.frame = await run_in_threadpool(_frame, *parts, actor, request.query_params)


async def _submit(request: Request, handle: Handler, form: forms.Submission) -> Response:
    db, is_once = part(request, Database), bool(form.envelope.once)
    if is_once and await run_in_threadpool(sign_ins.has, db, form):
        return addresses.go_back(request, "sent_before")
    response = await handle(request)
    if is_once:
        await run_in_threadpool(sign_ins.add, db, request.state.actor, form)
    return response


def _workspace_meant(request: Request, sign_in: SignIn) -> str | None:
    """A download names the workspace of its page. The demo has one for each language."""
    of_demo = demo_workspaces(request).get(language_of(request))
    return request.query_params.get("workspace") or sign_in.workspace or of_demo


async def _signed_in(request: Request, handle: Handler) -> Response:
    db, state = part(request, Database), request.state
    token = request.cookies.get(sign_ins.COOKIE, "")
    if (sign_in := await run_in_threadpool(sign_ins.find, db, token)) is None:
        return _to_sign_in(request)
    state.csrf = sign_ins.csrf_token(token)
    routing.refuse_nul(request)
    await _act_in(request, sign_in, _workspace_meant(request, sign_in))
    async with routing.admitted(request, GENERAL), AsyncExitStack() as stack:
        if request.method == "GET":
            return await handle(request)
        form = await forms.read(request, stack)
        if not secrets.compare_digest(form.envelope.csrf.encode(), state.csrf.encode()):
            raise Forbidden("This form has expired.", "Reload the page and try again.")
        state.form = form
        # It acts on the workspace that it showed, though another tab has switched since.
        if (shown := form.envelope.shown_workspace) not in ("", state.actor.workspace):
            await _act_in(request, sign_in, shown)
            await run_in_threadpool(sign_ins.switch, db, token, shown)
        return await _submit(request, handle, form)


def _to_sign_in(request: Request) -> Response:
    """Signing in then leads on to the page that was asked for."""
    if request.method != "GET":
        return go_to(request, "/sign-in?unsaved=true")
    return go_to(
        request, addresses.with_query("/sign-in", next=addresses.here(request).lstrip("/"))
    )


def _failed(request: Request, problem: Problem) -> Response:
    form = getattr(request.state, "form", None)
    if request.method == "POST" and form and form.envelope.shown_on:
        request.state.failure = forms.Failure(problem, form)
        return addresses.PageInReply(request)
    failure = getattr(request.state, "failure", None)
    return page(request, "problem", problem=failure.problem if failure else problem)


async def _without_database(request: Request) -> Response:
    """The form's own page may be out of reach too, so it comes back on one that needs no database."""
    problem, state = (
        Unavailable("The database is unavailable.", "Try again shortly."),
        request.state,
    )
    if request.method != "POST" or bodies.is_multipart(request):
        return page(request, "problem", problem=problem)
    with suppress(Problem):
        form = getattr(state, "form", None) or await forms.read(request, AsyncExitStack())
        return page(request, "unsent", problem=problem, form=form)
    return page(request, "problem", problem=problem)


class ConsoleRoute(APIRoute):
    def get_route_handler(self) -> Handler:
        handle = super().get_route_handler()

        async def with_errors_as_pages(request: Request) -> Response:
            try:
                return await _signed_in(request, handle)
            except Unauthorized:
                return _to_sign_in(request)
            except Problem as problem:
                return _failed(request, problem)
            except (ValidationError, RequestValidationError) as error:
                return _failed(request, invalid(error.errors()))
            except _DATABASE_FAULTS:
                return await _without_database(request)

        return with_errors_as_pages


def console_router() -> APIRouter:
    return APIRouter(route_class=ConsoleRoute)
