"""Chooses the few lessons to serve, and says why each other one was passed over."""

from collections.abc import Sequence

from app.core.lessons import links
from app.core.lessons.models import Lesson
from app.core.workspaces.rules import Rules
from app.kit.terms import wording_overlap
from app.search.searcher import Match

# Beside the best lesson, another is served only if its odds are at least this share of the best's.
RUNNER_UP_ODDS = 0.03
NEAR_COPY = 0.75


def _priority(match: Match) -> float:
    return float(match.relevance.score * (0.75 + 0.25 * match.lesson.confidence))


def _is_near_copy(first: Lesson, second: Lesson) -> bool:
    return (
        wording_overlap(first.problem, second.problem) >= NEAR_COPY
        and wording_overlap(first.right_action, second.right_action) >= NEAR_COPY
    )


def choose(
    matches: Sequence[Match], rules: Rules, *, top_k: int, domain_first: bool
) -> list[Match]:
    """Set every match's decision, and return those to serve, in order."""
    relevant = []
    for match in sorted(matches, key=_priority, reverse=True):
        if match.relevance.certainty < max(rules.relevance_floor, 1e-9):
            match.decision = "not_relevant"
        elif match.relevance.score < match.relevance.certainty * RUNNER_UP_ODDS:
            match.decision = "far_behind"
        else:
            relevant.append(match)

    domain_suffices = False
    if domain_first:
        relevant.sort(key=lambda match: match.lesson.domain is None)
        # Rounded as it is shown, or an hour's decay would turn 0.7 into less.
        trusted = (m for m in relevant if round(m.lesson.confidence, 2) >= rules.domain_confidence)
        domain_suffices = any(match.lesson.domain for match in trusted)

    chosen: list[Match] = []
    for match in relevant:
        if domain_suffices and match.lesson.domain is None:
            match.decision = "domain_first"
        elif len(chosen) >= top_k:
            match.decision = "no_room"
        elif any(_is_near_copy(match.lesson, other.lesson) for other in chosen):
            match.decision = "near_copy"
        elif any(links.between(match.lesson, other.lesson) == "conflicts" for other in chosen):
            match.decision = "conflict"
        else:
            match.decision = "served"
            chosen.append(match)
    return chosen
