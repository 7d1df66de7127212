from pathlib import Path

from fastapi import FastAPI, Response
from fastapi.staticfiles import StaticFiles

from app.entry.console.pages import account, lesson, library, overview, playground, review, setup
from app.entry.console.rendering import go_to
from app.entry.console.routing import console_router
from app.kit.errors import NotFound

_elsewhere = console_router()


@_elsewhere.get("/{path:path}")
def no_such_page(path: str) -> Response:
    if path.endswith("/"):
        return go_to("/" + path.rstrip("/"))
    raise NotFound("There is no such page.", "Choose one from the menu.")


def install(app: FastAPI) -> None:
    for pages in (account, overview, review, library, lesson, playground, setup):
        app.include_router(pages.router, prefix="/console", include_in_schema=False)
    app.mount("/console/static", StaticFiles(directory=Path(__file__).with_name("static")))
    # Last, so that it gets only what nothing else has taken.
    app.include_router(_elsewhere, prefix="/console", include_in_schema=False)

    @app.get("/", include_in_schema=False)
    async def home() -> Response:
        return go_to("/")
