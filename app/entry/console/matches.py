"""Shows where a text has the words that were searched for."""

from markupsafe import Markup

from app.kit.terms import places_of, search_terms

CHARS_BEFORE, CHARS_AFTER = 50, 110


def _marked(text: str, places: list[tuple[int, int]], first: int, last: int) -> Markup:
    pieces: list[str] = []
    for start, end in places:
        if first <= start and end <= last:
            pieces += [text[first:start], Markup("<mark>{}</mark>").format(text[start:end])]
            first = end
    return Markup().join([*pieces, text[first:last]])


def marked(text: str, searched: str) -> Markup:
    places = places_of(set(search_terms(searched)), text) if searched else []
    return _marked(text, places, 0, len(text))


def excerpt(text: str, searched: str) -> Markup:
    """The line around the longest match, which tends to be the telling one."""
    places = places_of(set(search_terms(searched)), text)
    start, end = max(places, key=lambda x: x[1] - x[0], default=(0, 0))
    first = max(start - CHARS_BEFORE, 0)
    last = min(end, start + CHARS_AFTER) + CHARS_AFTER
    line = _marked(text, places, first, last)
    return Markup().join(["…" * (first > 0), line, "…" * (last < len(text))])
