"""Signing in and out, and choosing a language or a workspace."""

from typing import Any
from urllib.parse import urlsplit

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from app.core.workspaces import keys
from app.entry.console import language, sign_ins
from app.entry.console.addresses import go_to
from app.entry.console.forms import Form
from app.entry.console.rendering import page
from app.entry.console.routing import console_router
from app.features.api.dependencies import DatabaseDep, SettingsDep
from app.features.api.routing import Admin
from app.kit.database.engine import Database
from app.kit.errors import Forbidden, Problem
from app.kit.inputs import fields_of
from app.kit.settings import Settings
from app.kit.web import bodies

router = APIRouter()
_signed_in = console_router()
MAX_SIGN_IN_BYTES = 8 * 1024


def _is_from_our_page(request: Request, settings: Settings) -> bool:
    """There is no token to check yet, so the browser's word on where the form came from serves."""
    if site := request.headers.get("sec-fetch-site"):
        return site in ("same-origin", "none")
    proxied = request.headers.get("x-forwarded-host"), urlsplit(settings.public_url or "").netloc
    origin = request.headers.get("origin")
    return not origin or urlsplit(origin).netloc in filter(None, (request.url.netloc, *proxied))


@router.get("/sign-in")
def sign_in_page(request: Request) -> Response:
    return page(request, "sign_in")


def _begin(db: Database, settings: Settings, form: dict[str, Any]) -> str:
    link, key = (str(form.get(name, "")).strip() for name in ("link", "key"))
    return sign_ins.begin(db, settings, sign_ins.use_link(db, link) if link else keys.hash_key(key))


@router.post("/sign-in")
async def sign_in(
    request: Request, db: DatabaseDep, settings: SettingsDep, next: str = ""
) -> Response:
    try:
        if not _is_from_our_page(request, settings):
            raise Forbidden("This form has expired.", "Reload the page and try again.")
        form = await bodies.read_data(request, MAX_SIGN_IN_BYTES, may_be_dify=False)
        token = await run_in_threadpool(_begin, db, settings, fields_of(form))
    except Problem as problem:
        return page(request, "sign_in", problem=problem)
    response = go_to(request, next)
    seconds = int(sign_ins.LIFETIME.total_seconds())
    # With no path, a cookie holds for the folder that the browser sees, whatever the prefix.
    response.set_cookie(
        sign_ins.COOKIE,
        token,
        seconds,
        path=None,
        httponly=True,
        secure=request.url.scheme == "https",
    )
    return response


@router.get("/language")
def choose_language(request: Request, code: str, back: str = "") -> Response:
    response = go_to(request, back)
    response.set_cookie(language.COOKIE, "zh" if code == "zh" else "en", 365 * 86_400, path=None)
    return response


@_signed_in.post("/sign-out")
def sign_out(request: Request, db: DatabaseDep) -> Response:
    sign_ins.end(db, request.cookies[sign_ins.COOKIE])
    return go_to(request, "/sign-in")


@_signed_in.post("/workspace")
def switch_workspace(request: Request, db: DatabaseDep, actor: Admin, form: Form) -> Response:
    if not actor.is_operator:
        raise Forbidden("This key manages its own workspace only.", "Use the admin key.")
    chosen = keys.operator_in(db, str(form.typed.get("workspace", "")))
    sign_ins.switch(db, request.cookies[sign_ins.COOKIE], chosen.workspace)
    return go_to(request, "/")


router.include_router(_signed_in)
