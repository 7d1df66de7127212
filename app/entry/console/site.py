from pathlib import Path

from fastapi import FastAPI, Response
from fastapi.staticfiles import StaticFiles

from app.entry.console.pages import account, lesson, library, overview, playground, review, setup
from app.entry.console.rendering import go_to


def install(app: FastAPI) -> None:
    for pages in (account, overview, review, library, lesson, playground, setup):
        app.include_router(pages.router, prefix="/console", include_in_schema=False)
    app.mount("/console/static", StaticFiles(directory=Path(__file__).with_name("static")))

    @app.get("/", include_in_schema=False)
    async def home() -> Response:
        return go_to("/")
