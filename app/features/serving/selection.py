"""Chooses the few lessons to serve, and says why each other one was passed over."""

from collections.abc import Sequence

from app.core.lessons import comparison, links
from app.core.lessons.models import Lesson
from app.core.workspaces.rules import Rules
from app.kit.terms import wording_overlap
from app.search.searcher import Match

NEAR_COPY = 0.75


def priority(match: Match) -> float:
    relevance = match.score if match.reranked is None else match.reranked
    return relevance * (0.75 + 0.25 * match.lesson.confidence)


def is_relevant(match: Match, rules: Rules) -> bool:
    """It clears the floor, and nothing has been decided against it."""
    return match.decision == "not_relevant" and match.score >= max(rules.relevance_floor, 1e-9)


def _is_near_copy(first: Lesson, second: Lesson) -> bool:
    return (
        links.between(first, second) != "distinct"
        and wording_overlap(first.problem, second.problem) >= NEAR_COPY
        and wording_overlap(first.right_action, second.right_action) >= NEAR_COPY
    )


def _overrules(newer: Lesson, older: Lesson) -> bool:
    if newer.id <= older.id or (older.reviewed and not newer.reviewed):
        return False
    is_linked = links.between(newer, older) == "conflicts"
    return (is_linked or _is_near_copy(newer, older)) and comparison.contradicts(
        newer, older, situation=float(is_linked)
    )


def prefer_the_newer(matches: Sequence[Match], rules: Rules) -> None:
    """Until a reviewer decides, a lesson stands in for an older one that it contradicts."""
    oldest_first = sorted(matches, key=lambda match: match.lesson.id)
    for older in (match for match in oldest_first if is_relevant(match, rules)):
        for newer in oldest_first:
            if newer.decision == "not_relevant" and _overrules(newer.lesson, older.lesson):
                older.decision, newer.score = "conflict", max(newer.score, older.score)


def choose(
    matches: Sequence[Match], rules: Rules, *, top_k: int, domain_first: bool
) -> list[Match]:
    """Set every match's decision, and return those to serve, in order."""
    prefer_the_newer(matches, rules)
    relevant = sorted((m for m in matches if is_relevant(m, rules)), key=priority, reverse=True)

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
        elif any(links.between(match.lesson, other.lesson) == "conflicts" for other in chosen):
            match.decision = "conflict"
        elif any(_is_near_copy(match.lesson, other.lesson) for other in chosen):
            match.decision = "near_copy"
        else:
            match.decision = "served"
            chosen.append(match)
    return chosen
