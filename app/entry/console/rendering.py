"""Fills the console's templates."""

from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import jinja2
from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from app.core.traces import quotes
from app.entry.console import charts, labels
from app.entry.console.language import language_of, translate
from app.kit.inputs import join_names
from app.kit.text import as_text

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; form-action 'self'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "private, no-cache",
}


def _percent(share: float | None, sign: str = "") -> str:
    return "–" if share is None else f"{share:{sign}.0%}"


_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: "" if value is None else value,
)
_templates.globals |= {
    "line": charts.line,
    "word_diff": charts.word_diff,
    "labels": labels,
    "place_in": quotes.place_in,
}
_templates.filters |= {
    "percent": _percent,
    "number": lambda count: f"{count:,.0f}",
    "moment": lambda at: f"{at:%Y-%m-%d %H:%M}",
    "text": as_text,
    "names": join_names,
}


def page(request: Request, template: str, *, status: int = 200, **values: Any) -> Response:
    language = language_of(request)
    shared = {
        "_": lambda text: translate(text, language),
        "language": language,
        "request": request,
        "actor": getattr(request.state, "actor", None),
        "csrf": getattr(request.state, "csrf", ""),
        "frame": getattr(request.state, "frame", None),
        "link_with": lambda **params: (
            "?" + urlencode({**request.query_params, "done": "", **params})
        ),
    }
    return HTMLResponse(
        _templates.get_template(f"{template}.html").render(shared | values), status, _HEADERS
    )


def go_to(path: str, done: str = "") -> Response:
    """`done` names one of the notices in labels.py."""
    return RedirectResponse(f"/console{path}{f'?done={done}' if done else ''}", 303)
