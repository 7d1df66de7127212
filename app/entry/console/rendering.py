"""Fills the console's templates. Charts are laid out on a canvas of 100 by 100."""

import difflib
import re
import secrets
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
from fastapi import Request, Response
from fastapi.responses import HTMLResponse
from markupsafe import Markup, escape

from app.core.knowledge import gate
from app.core.record.models import IMPORTED
from app.core.traces import quotes
from app.core.workspaces.actor import OPERATOR
from app.entry.console import addresses, forms, item_forms, labels, lists, zones
from app.entry.console.language import language_of, translate
from app.kit.errors import Problem
from app.kit.messages import from_data, say, sentences
from app.kit.paging import MAX_COUNTED
from app.kit.text import HAN, as_text

_PIECE = re.compile(rf"[{HAN}]|[^\s{HAN}]+|\s+")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; form-action 'self'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


_LESSON_ID = re.compile(r"\b[0-9a-f]{26}([0-9a-f]{6})\b")


def line(values: Sequence[float | None], top: float = 1) -> dict[str, str]:
    """SVG paths for a line and its dots. Missing values are skipped."""
    width = max(len(values) - 1, 1)
    points = [
        f"{100 * i / width:.1f} {100 - 100 * v / top:.1f}"
        for i, v in enumerate(values)
        if v is not None
    ]
    return {
        "stroke": "M" + "L".join(points) if points else "",
        "dots": "".join(f"M{p}h0" for p in points[-60:]),
    }


def word_diff(before: str, after: str) -> list[tuple[str, str]]:
    """Pieces of text, each marked "span" (kept), "del" or "ins"."""
    old, new = _PIECE.findall(before), _PIECE.findall(after)
    pieces = []
    for change, i, j, k, m in difflib.SequenceMatcher(None, old, new).get_opcodes():
        sides = (
            [("span", old[i:j])] if change == "equal" else [("del", old[i:j]), ("ins", new[k:m])]
        )
        pieces += [(tag, "".join(words)) for tag, words in sides if words]
    return pieces


def _with_links(root: str, text: str) -> Markup:
    """A message, with each lesson's id in it as a link."""
    return Markup(_LESSON_ID.sub(rf'<a href="{root}/knowledge/\g<0>">#\1</a>', str(escape(text))))


def _percent(share: float | None, sign: str = "") -> str:
    return "–" if share is None else f"{share:{sign}z.0%}"


def _local(page: jinja2.runtime.Context, at: datetime | str) -> datetime:
    """An item's history holds its dates as text."""
    return (datetime.fromisoformat(at) if isinstance(at, str) else at).astimezone(page["zone"])


def _app_name(page: jinja2.runtime.Context, name: str) -> str:
    """An import that names no app is stored under a word of the service's own."""
    return translate(say("An import"), page["language"]) if name == IMPORTED else name


_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: "" if value is None else value,
)
_templates.globals |= {
    "line": line,
    "word_diff": word_diff,
    "labels": labels,
    "lists": lists,
    "MAX_COUNTED": MAX_COUNTED,
    "OPERATOR": OPERATOR,
    "REASONS": gate.REASONS,
    "place_in": quotes.place_in,
    "form_view": forms.view,
    "values_of": item_forms.values_of,
    "new_token": secrets.token_hex,
}
_templates.filters |= {
    "percent": _percent,
    "number": lambda count: f"{count:,.0f}",
    "moment": jinja2.pass_context(lambda page, at: f"{_local(page, at):%Y-%m-%d %H:%M}"),
    "day": jinja2.pass_context(lambda page, at: _local(page, at).date()),
    "app_name": jinja2.pass_context(_app_name),
    "text": as_text,
    "message": from_data,
}


def demo_workspaces(request: Request) -> dict[str, str]:
    """By language. Empty outside the demo."""
    return getattr(request.app.state, "demo_workspaces", {})


def page(
    request: Request, template: str, problem: Problem | None = None, **values: Any
) -> Response:
    language, root, state = language_of(request), addresses.root(request), request.state
    failure: forms.Failure | None = getattr(state, "failure", None)
    problem = problem or (failure.problem if failure else None)
    shared = {
        "_": partial(translate, language=language),
        "language": language,
        "request": request,
        "root": root,
        "here": addresses.here(request),
        "zone": zones.zone_of(request),
        "link_with": lambda **params: root + addresses.here(request, **params),
        "replacement_of": partial(item_forms.replacement_of, request),
        "with_links": partial(_with_links, root),
        "failure": failure,
        "problem": problem,
        "complaint": problem and translate(sentences(problem.cause, problem.remedy), language),
        "is_demo": bool(demo_workspaces(request)),
        **{name: getattr(state, name, None) for name in ("actor", "csrf", "frame")},
        **getattr(state, "values", {}),
    }
    html = _templates.get_template(f"{template}.html").render(shared | values)
    return HTMLResponse(html, problem.status if problem else 200, _HEADERS)
