"""What the console's lists share: their filters, and the way from page to page."""

from fastapi import Request

from app.entry.console import addresses

# As for any name in the API.
MAX_FILTER_CHARS = 200
# The address holds the cursors of so many earlier pages. Before those comes the first page.
MAX_PAGES_BACK = 50


def _cut(text: str) -> str:
    """Half a word would match nothing."""
    if len(text := text.strip()) <= MAX_FILTER_CHARS:
        return text
    return text[: MAX_FILTER_CHARS + 1].rpartition(" ")[0] or text[:MAX_FILTER_CHARS]


def filters(request: Request) -> dict[str, str]:
    """People paste whole answers into a search. Such a one is searched by its start."""
    typed = dict(request.query_params)
    return typed | {name: _cut(typed[name]) for name in ("q", "domain", "user") if name in typed}


def _cursors(request: Request) -> list[str]:
    """Those that led to this page. Its own is the last."""
    own, earlier = (request.query_params.get(name, "") for name in ("cursor", "earlier"))
    return [*filter(None, earlier.split(".")), own] if own else []


def _page_at(request: Request, cursors: list[str]) -> str:
    *earlier, own = cursors[-MAX_PAGES_BACK:] or [""]
    return addresses.root(request) + addresses.here(request, cursor=own, earlier=".".join(earlier))


def next_page(request: Request, cursor: object) -> str | None:
    return _page_at(request, [*_cursors(request), str(cursor)]) if cursor else None


def previous_page(request: Request) -> str | None:
    return _page_at(request, cursors[:-1]) if (cursors := _cursors(request)) else None
