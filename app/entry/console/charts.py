"""Lays numbers out for the chart macros, on a canvas of 100 by 100."""

import difflib
import re
from collections.abc import Sequence

from app.kit.text import HAN

_PIECE = re.compile(rf"[{HAN}]|[^\s{HAN}]+|\s+")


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
