"""What every console page shares: the sign-in, the frame, and the checks on a form."""

import secrets
from collections.abc import Callable, Coroutine, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import ValidationError

from app.core.lessons.models import Lesson
from app.core.workspaces.actor import Actor
from app.core.workspaces.models import App, Workspace
from app.entry.console import addresses, forms, notices, sign_ins
from app.entry.console.addresses import go_to
from app.entry.console.models import SignIn
from app.entry.console.rendering import page
from app.features.api import routing
from app.features.api.admission import GENERAL
from app.features.api.dependencies import part
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.errors import Forbidden, Problem, Unauthorized
from app.kit.inputs import invalid


@dataclass(frozen=True)
class Frame:
    """What the navigation shows on every page."""

    waiting: int
    workspaces: list[str]
    # The names of the workspace's keys.
    apps: list[str]
    notice: notices.Notice | None


def _frame(db: Database, actor: Actor, params: Mapping[str, str]) -> Frame:
    notice = notices.read(db, actor, params)
    waiting = sa.select(sa.func.count()).where(
        Lesson.workspace_id == actor.workspace_id, Lesson.in_review == sa.true()
    )
    with db.read() as session:
        names = (
            session.scalars(sa.select(Workspace.name).order_by(Workspace.name))
            if actor.is_operator
            else ()
        )
        apps = sa.select(App.name).filter_by(workspace_id=actor.workspace_id, revoked_at=None)
        return Frame(
            waiting=session.scalar(waiting) or 0,
            workspaces=list(names),
            apps=sorted(set(session.scalars(apps))),
            notice=notice,
        )


Handler = Callable[[Request], Coroutine[Any, Any, Response]]
_MISTAKES = (Problem, ValidationError, RequestValidationError)


def as_problem(error: Problem | ValidationError | RequestValidationError) -> Problem:
    return error if isinstance(error, Problem) else invalid(error.errors())


async def _act_in(request: Request, sign_in: SignIn, workspace: str | None) -> None:
    actor = request.state.actor = await routing.actor_with(request, sign_in.key_hash, workspace)
    db = part(request, Database)
    request.state.frame = await run_in_threadpool(_frame, db, actor, request.query_params)


async def _submit(request: Request, handle: Handler, envelope: forms.Envelope) -> Response:
    db, state = part(request, Database), request.state
    if envelope.once and not await run_in_threadpool(
        forms.is_first_sending, db, state.actor, envelope.once
    ):
        return go_to(request, envelope.shown_on, "sent_before")
    try:
        return await handle(request)
    except _MISTAKES:
        await run_in_threadpool(forms.allow_resending, db, envelope.once)
        raise


async def _signed_in(request: Request, handle: Handler) -> Response:
    db, state = part(request, Database), request.state
    token = request.cookies.get(sign_ins.COOKIE, "")
    if (sign_in := await run_in_threadpool(sign_ins.find, db, token)) is None:
        return _to_sign_in(request)
    state.csrf, state.started = sign_ins.csrf_token(token), now()
    routing.refuse_nul(request)
    await _act_in(request, sign_in, sign_in.workspace)
    async with routing.admitted(request, GENERAL), AsyncExitStack() as stack:
        if request.method == "GET":
            return await handle(request)
        envelope, state.form = await forms.read(request, stack)
        if not secrets.compare_digest(envelope.csrf.encode(), state.csrf.encode()):
            raise Forbidden("This form has expired.", "Reload the page and try again.")
        state.envelope = envelope
        # It acts on the workspace that it showed, though another tab has switched since.
        if envelope.shown_workspace not in ("", state.actor.workspace):
            await _act_in(request, sign_in, envelope.shown_workspace)
            await run_in_threadpool(sign_ins.switch, db, token, envelope.shown_workspace)
        return await _submit(request, handle, envelope)


def _to_sign_in(request: Request) -> Response:
    """Signing in then leads on to the page that was asked for."""
    if request.method != "GET":
        return go_to(request, "/sign-in?unsaved=true")
    return go_to(
        request, addresses.with_query("/sign-in", next=addresses.here(request).lstrip("/"))
    )


def _failed(request: Request, problem: Problem) -> Response:
    envelope = getattr(request.state, "envelope", None)
    if request.method == "POST" and envelope and envelope.shown_on:
        request.state.failure = forms.Failure(problem, envelope.form_name, request.state.form)
        return forms.PageAgain(request, envelope.shown_on)
    return page(request, "problem", problem=problem)


class ConsoleRoute(APIRoute):
    def get_route_handler(self) -> Handler:
        handle = super().get_route_handler()

        async def with_errors_as_pages(request: Request) -> Response:
            try:
                return await _signed_in(request, handle)
            except Unauthorized:
                return _to_sign_in(request)
            except _MISTAKES as error:
                return _failed(request, as_problem(error))

        return with_errors_as_pages


def console_router() -> APIRouter:
    return APIRouter(route_class=ConsoleRoute)
