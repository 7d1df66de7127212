from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles

from app.entry.console.addresses import PREFIX, go_to
from app.entry.console.pages import (
    account,
    apps,
    changes,
    conversations,
    correcting,
    dify,
    enforcing,
    files,
    home,
    item,
    item_details,
    knowledge,
    learning,
    models,
    past,
    review,
    rules,
    suggestions,
    tests,
    trying,
)
from app.entry.console.routing import console_router
from app.kit.errors import NotFound

# Fixed addresses come before those that hold an id.
_PAGES = (
    *(account, home, suggestions, learning, past, conversations, correcting, review),
    *(knowledge, changes, files, trying, item, item_details, enforcing),
    *(tests, rules, models, apps, dify),
)
_elsewhere = console_router()


@_elsewhere.get("/{path:path}")
def no_such_page(request: Request, path: str) -> Response:
    if path.endswith("/"):
        return go_to(request, path.rstrip("/"))
    raise NotFound("There is no such page.", "Choose one from the menu.")


def install(app: FastAPI) -> None:
    for pages in _PAGES:
        app.include_router(pages.router, prefix=PREFIX, include_in_schema=False)
    app.mount(f"{PREFIX}/static", StaticFiles(directory=Path(__file__).with_name("static")))
    # Last, so that it gets only what nothing else has taken.
    app.include_router(_elsewhere, prefix=PREFIX, include_in_schema=False)

    @app.get("/", include_in_schema=False)
    @app.get(PREFIX, include_in_schema=False)
    async def to_console() -> Response:
        return RedirectResponse(f".{PREFIX}/", 303)
