"""Groups texts that say the same thing in other words."""

from collections.abc import Mapping, Sequence

import numpy as np

from app.adapters.vectors import Matrix, unit
from app.kit.text import is_chinese
from app.search.embedding_model import EmbeddingModel

SAME_TOPIC = 0.45


def similarity(
    model: EmbeddingModel, pairs: Sequence[tuple[str, str]], known: Mapping[str, Matrix]
) -> Matrix:
    """Between pairs of a fault and its remedy. `known` has vectors by text. Raises EmbeddingsUnavailable."""
    texts = list({text for pair in pairs for text in pair})
    embedded = {**known, **model.embed_for_report([text for text in texts if text not in known])}
    centred = model.calibration().centre(
        np.array([embedded[x] for x in texts]), list(map(is_chinese, texts))
    )
    position = {text: at for at, text in enumerate(texts)}
    faults, remedies = (
        centred[[position[text] for text in side]] for side in zip(*pairs, strict=True)
    )
    vectors = unit(faults + remedies)
    return model.calibration().rescale(vectors @ vectors.T)


def cluster(similarity: Matrix) -> list[list[int]]:
    """Average linkage. Each group starts with its most central member; larger groups come first."""
    groups = {i: [i] for i in range(len(similarity))}
    between = similarity.astype(np.float32)
    np.fill_diagonal(between, -np.inf)
    while len(groups) > 1:
        first, second = divmod(int(between.argmax()), len(between))
        if between[first, second] < SAME_TOPIC:
            break
        sizes = len(groups[first]), len(groups[second])
        between[first] = between[:, first] = np.average(
            between[[first, second]], axis=0, weights=sizes
        )
        between[second] = between[:, second] = -np.inf
        groups[first] += groups.pop(second)
    return sorted(
        (_central_first(group, similarity) for group in groups.values()), key=len, reverse=True
    )


def _central_first(group: Sequence[int], similarity: Matrix) -> list[int]:
    return [group[i] for i in np.argsort(-similarity[np.ix_(group, group)].sum(axis=1))]
