"""Finds the versions, dates and figures that a revision brought in from nowhere."""

import re
from collections.abc import Iterable

from app.kit.text import fold

_NOT_A_CLAIM = re.compile(
    r"(?m)^\W{0,6}\d{1,2}[.)、](?!\d)|\[[A-Z_]+_\d+\]|\(\d\)|[Ss]tep \d+|第\d+步"
)
_FIGURE = re.compile(r"\d+(?:,\d{3})*(?:[./-]\d+)*")
_CHINESE_DATE = re.compile(r"(?<=\d) ?[年月] ?(?=\d)")
PENALTY = 10
MAX_PENALTY = 30


def _figures(text: str) -> list[str]:
    return _FIGURE.findall(_CHINESE_DATE.sub("-", fold(text)))


def _canonical(figure: str) -> str:
    """1,000 is 1000, 2.80 is not 2.8 (they may be versions), 3.0 is 3, and 03/05 is 3-5."""
    parts = re.split("[/-]", figure.replace(",", ""))
    return "-".join(re.sub(r"^0+(?=\d)|(?:\.0++){1,8}$", "", part) for part in parts)


def unsupported(revision: str, sources: Iterable[str]) -> list[str]:
    known = {_canonical(figure) for source in sources for figure in _figures(source)}
    # A date supports its year and its day, and version 2.8.1 supports "2.8".
    known |= {part for figure in known for part in figure.split("-")}
    known |= {figure.rsplit(".", 1)[0] for figure in known if figure.count(".") > 1}
    known |= {
        part
        for figure in known
        if figure.count("-") == 2
        for part in (figure.split("-", 1)[1], figure.rsplit("-", 1)[0])
    }
    claimed = _figures(_NOT_A_CLAIM.sub(" ", revision))
    return list(dict.fromkeys(figure for figure in claimed if _canonical(figure) not in known))
