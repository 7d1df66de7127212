"""Groups texts that say the same thing in other words."""

from collections.abc import Sequence

import numpy as np

from app.adapters.vectors import Matrix

SAME_TOPIC = 0.45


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
