"""The console's addresses. All are relative, so it works under any prefix that a proxy adds."""

from urllib.parse import parse_qsl, urlencode

from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from starlette.types import Receive, Scope, Send

PREFIX = "/console"
# The parameters that carry a notice, which is shown once.
NOTICE = ("done", "change", "missed")


def root(request: Request) -> str:
    """The way from the address in the browser to the console's, without a closing slash."""
    path = getattr(request.state, "posted_to", request.url.path)
    return "/".join([".", *[".."] * (path.count("/") - 2)])


def here(request: Request, **changes: object) -> str:
    """This page within the console, such as `/review?cursor=7`."""
    kept = {name: value for name, value in request.query_params.items() if name not in NOTICE}
    return with_query(request.url.path.removeprefix(PREFIX), **kept | changes)


def with_query(address: str, /, **params: object) -> str:
    path, _, query = address.partition("?")
    query = urlencode({name: x for name, x in (dict(parse_qsl(query)) | params).items() if x})
    return f"{path}?{query}" if query else path


def go_to(request: Request, address: str, done: str = "", *, at: str = "") -> Response:
    """`done` names one of `labels.NOTICES`, and `at` the element to scroll to."""
    address = with_query("/" + address.lstrip("/"), **({"done": done} if done else {}))
    return RedirectResponse(f"{root(request)}{address}{at and f'#{at}'}", 303)


def go_back(request: Request, done: str = "") -> Response:
    """To the page that the form stood on."""
    return go_to(request, request.state.form.envelope.shown_on, done)


class PageInReply(Response):
    """Answers a form with a page, by default its own, which also gets these values."""

    def __init__(self, request: Request, address: str = "", /, **values: object) -> None:
        super().__init__()
        request.state.posted_to, request.state.values = request.url.path, values
        shown_on: str = request.state.form.envelope.shown_on
        self._path, _, self._query = (address or shown_on).partition("?")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, query = f"{PREFIX}/{self._path.lstrip('/')}", self._query.encode()
        page: Scope = {"method": "GET", "path": path, "query_string": query, "path_params": {}}
        await scope["app"].router({**scope, **page}, receive, send)
