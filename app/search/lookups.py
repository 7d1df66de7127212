"""What goes into the keyword index, and what a situation asks of the two indexes."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import chain, zip_longest
from zlib import crc32

import numpy as np

from app.adapters.vectors import Matrix
from app.core.knowledge import triggers
from app.core.knowledge.models import Item
from app.kit.terms import Terms, keywords
from app.search.scoring.features import Candidate, blend
from app.search.scoring.situation import Situation

FUSION_OFFSET = 10
BY_KEYWORD = 3
BY_KEYWORD_BEFORE_A_CALL = 5
# Enough to put the lessons that guard the pending call ahead of those that only share words.
GUARD_WEIGHT = 10.0


def as_candidate(item: Item, only: Container[str] | None = None) -> Candidate:
    """`only` leaves out the hints that are not among those texts."""
    phrases, counter_examples = (
        [text for text in texts if only is None or text in only]
        for texts in (triggers.phrases(item), triggers.counter_examples(item))
    )
    return Candidate(
        phrases,
        item.right_action,
        " ".join(filter(None, [item.wrong_action, item.tool])),
        counter_examples,
        triggers.taught(item),
        item.guarded_tools,
    )


def _guard_keyword(tool: str) -> int:
    return crc32(f"guard:{tool}".encode())


def lesson_keywords(candidate: Candidate) -> Terms:
    guarded = dict.fromkeys(map(_guard_keyword, candidate.guards), 1.0)
    return keywords(" \n".join([*candidate.phrases, candidate.advice])) | guarded


def situation_keywords(situation: Situation) -> Terms:
    lightest_first = sorted(situation.texts.items(), key=lambda item: item[1])
    asked = {id: weight for text, weight in lightest_first for id in keywords(text)}
    if situation.tool_call:
        asked[_guard_keyword(situation.tool_call.name)] = GUARD_WEIGHT
    return asked


def situation_vectors(situation: Situation, vectors: Mapping[str, Matrix]) -> list[Matrix]:
    whole = blend(np.array([vectors[text] for text in situation.passages]), situation)
    return [whole, *(vectors[text] for text in situation.sentences)]


def room_for_keywords(situation: Situation) -> int:
    return BY_KEYWORD_BEFORE_A_CALL if situation.tool_call else BY_KEYWORD


def interleaved(rankings: Iterable[Sequence[str]]) -> list[str]:
    """The first of each ranking, then the second of each, and so on, without repeats."""
    return list(dict.fromkeys(filter(None, chain.from_iterable(zip_longest(*rankings)))))


def fused(rankings: Iterable[Sequence[str]]) -> list[str]:
    """Reciprocal rank fusion: what stands high in any ranking comes first."""
    scores: Counter[str] = Counter()
    for ranking in rankings:
        for rank, id in enumerate(ranking):
            scores[id] += 10**6 // (FUSION_OFFSET + rank)
    return sorted(scores, key=lambda id: (-scores[id], id))
