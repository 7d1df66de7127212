"""Embeds a query in the background. It takes most of a retrieval's time, so it starts first."""

import re
from concurrent.futures import ThreadPoolExecutor, wait

from app.retrieval.space import Space
from app.text import estimate_tokens

LONG_MESSAGE_TOKENS = 48
MIN_SENTENCE_TOKENS = 4
HANDOVER_SECONDS = 0.0007
_SENTENCE_END = re.compile(r"(?<=[.?!])\s+|(?<=[。？！；\n])")
_EMBEDDERS = ThreadPoolExecutor(64, thread_name_prefix="embed")


def windows(query: str) -> list[str]:
    """The message and, if it is long, the sentences most likely to hold its question."""
    if estimate_tokens(query) <= LONG_MESSAGE_TOKENS:
        return [query]
    parts = (part.strip() for part in _SENTENCE_END.split(query))
    sentences = [part for part in parts if estimate_tokens(part) > MIN_SENTENCE_TOKENS]
    questions = [sentence for sentence in sentences if sentence.endswith(("?", "？"))]
    return list(dict.fromkeys([query, *questions[-2:], *sentences[-2:], *sentences[:1]]))


class QueryEmbedding:
    def __init__(self, space: Space, query: str) -> None:
        self.space = space
        self.query = query
        self.windows = windows(query)
        self.vectors = _EMBEDDERS.submit(space.embedder.embed, self.windows)
        # That thread needs Python's lock to reach the model, and a busy caller would keep it.
        wait([self.vectors], HANDOVER_SECONDS)
