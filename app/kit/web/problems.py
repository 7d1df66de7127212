"""Turns every error into RFC 9457 problem details that name the field and the remedy."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus

import sqlalchemy.exc
import structlog
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from app.kit.errors import Invalid, Problem, Unavailable
from app.kit.inputs import invalid

log = structlog.get_logger()

MEDIA_TYPE = "application/problem+json"
MAX_LISTED_ERRORS = 20


class FieldError(BaseModel):
    field: str
    message: str


class ProblemDetails(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    field: str | None = None
    remedy: str
    errors: list[FieldError] = []


def respond(
    problem: Problem, errors: Sequence[Problem] = (), headers: Mapping[str, str] | None = None
) -> JSONResponse:
    details = ProblemDetails(
        title=HTTPStatus(problem.status).phrase,
        status=problem.status,
        detail=" ".join(map(str, errors or [problem])),
        field=problem.field,
        remedy=problem.remedy,
        errors=[
            FieldError(field=e.field, message=f"{e.cause} {e.remedy}")
            for e in errors or [problem]
            if e.field
        ],
    )
    extra = {**problem.headers, **(headers or {})}
    if problem.status == HTTPStatus.UNAUTHORIZED:
        extra["WWW-Authenticate"] = "Bearer"
    return JSONResponse(details.model_dump(), problem.status, extra, MEDIA_TYPE)


async def _handle(request: Request, error: Exception) -> JSONResponse:
    match error:
        case Problem():
            return respond(error)
        case RequestValidationError() | ValidationError():
            each = [invalid([item]) for item in error.errors()[:MAX_LISTED_ERRORS]]
            return respond(each[0], each)
        case HTTPException():
            problem = Problem(
                f"{error.detail}.", "The routes and their methods are listed at /docs."
            )
            problem.status = error.status_code
            return respond(problem, headers=error.headers)
        case ClientDisconnect():
            return respond(Invalid("The request broke off.", "Send it again.", field="body"))
        case sqlalchemy.exc.OperationalError() | sqlalchemy.exc.TimeoutError():
            log.warning("database_unavailable", cause=type(getattr(error, "orig", error)).__name__)
            return respond(
                Unavailable("The database is unavailable.", "Try again shortly.", retry_after=2)
            )
    return respond(Problem("The service failed.", "Its log has the cause; please report it."))


def install(app: FastAPI) -> None:
    for kind in (
        Problem,
        RequestValidationError,
        ValidationError,
        HTTPException,
        ClientDisconnect,
        sqlalchemy.exc.OperationalError,
        sqlalchemy.exc.TimeoutError,
        Exception,
    ):
        app.add_exception_handler(kind, _handle)
