"""Finds a quotation in a run. Models change spacing, case and punctuation, so those don't count."""

import re
from typing import NamedTuple

from app.core.traces.budget import render_offer, render_step
from app.core.traces.trace import Trace
from app.kit.text import fold

MIN_QUOTE_BYTES = 8
MAX_QUOTE_CHARS = 1000
_GAP = re.compile(r"…+|\.{3,}")
# A decimal point counts, since 1.5% is not 15%.
_LETTER = re.compile(r"[^\W_]|(?<=\d)\.(?=\d)")
_NEGATION = re.compile(r"\b(?:not|no|never)\b|n['’]t|[不没无勿]", re.I)
_SHORT_GAP = 30
_ESCAPE = re.compile(r"\\[nrt]")


class Place(NamedTuple):
    """A text, cut where the quotation begins and ends."""

    before: str
    quoted: str
    after: str


def _letters(text: str) -> tuple[str, list[int]]:
    """The text's letters and digits, and where each stands."""
    plain = _ESCAPE.sub("  ", text)
    positions = [found.start() for found in _LETTER.finditer(plain)]
    return "".join(fold(plain[at])[:1] or " " for at in positions), positions


def place_in(text: str, quote: str) -> Place | None:
    """A quotation may leave words out with "…", if the rest stands in order and no "not" is lost."""
    pieces = [_letters(piece)[0] for piece in _GAP.split(quote[:MAX_QUOTE_CHARS])]
    pieces = list(filter(None, pieces))
    if max((len(piece.encode()) for piece in pieces), default=0) < MIN_QUOTE_BYTES:
        return None
    letters, positions = _letters(text)
    start, end = letters.find(pieces[0]), 0
    for piece in pieces:
        if (at := letters.find(piece, end)) < 0:
            return None
        left_out = text[positions[end - 1] + 1 : positions[at]] if end else ""
        if len(left_out) < _SHORT_GAP and _NEGATION.search(left_out):
            return None
        end = at + len(piece)
    first, last = positions[start], positions[end - 1] + 1
    return Place(text[:first], text[first:last], text[last:])


def step_with(trace: Trace, quote: str) -> int | None:
    """The number of the first step that holds it. A tool's description is 0."""
    lines = [(step.number, render_step(step)) for step in trace.steps if step.role != "gap"]
    lines += [(0, render_offer(tool)) for tool in trace.offered]
    return next((number for number, line in lines if place_in(line, quote)), None)
