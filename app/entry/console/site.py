from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles

from app.entry.console.addresses import PREFIX, go_to
from app.entry.console.pages import (
    account,
    files,
    lesson,
    library,
    overview,
    playground,
    review,
    rules,
    setup,
)
from app.entry.console.routing import console_router
from app.kit.errors import NotFound

_elsewhere = console_router()


@_elsewhere.get("/{path:path}")
def no_such_page(request: Request, path: str) -> Response:
    if path.endswith("/"):
        return go_to(request, path.rstrip("/"))
    raise NotFound("There is no such page.", "Choose one from the menu.")


def install(app: FastAPI) -> None:
    for pages in (account, overview, review, library, files, lesson, playground, setup, rules):
        app.include_router(pages.router, prefix=PREFIX, include_in_schema=False)
    app.mount(f"{PREFIX}/static", StaticFiles(directory=Path(__file__).with_name("static")))
    # Last, so that it gets only what nothing else has taken.
    app.include_router(_elsewhere, prefix=PREFIX, include_in_schema=False)

    @app.get("/", include_in_schema=False)
    @app.get(PREFIX, include_in_schema=False)
    async def home() -> Response:
        return RedirectResponse(f".{PREFIX}/", 303)
