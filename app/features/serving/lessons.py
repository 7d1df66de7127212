"""Chooses the few lessons to serve, and says why each other one was passed over."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from app.core.knowledge import links
from app.core.knowledge.models import Item
from app.core.record.retrievals import ToJudge
from app.core.workspaces.rules import Rules
from app.features.serving.replacements import Replacements
from app.features.serving.selector import Selector, is_uncertain, shortlist, to_judge
from app.kit.terms import wording_overlap
from app.search import lookups
from app.search.scope import Scope
from app.search.scoring import relevance
from app.search.searcher import Match, Search

NEAR_COPY = 0.75
COMPANION_SHARE = 0.5


class Found(NamedTuple):
    # In the order in which they go into the prompt.
    chosen: list[Match]
    considered: list[Match]
    doubt: ToJudge | None


def priority(match: Match) -> float:
    relevance = match.score if match.reranked is None else match.reranked
    return relevance * (0.75 + 0.25 * match.item.confidence)


def is_relevant(match: Match, rules: Rules) -> bool:
    """It clears the floor, and nothing has been decided against it."""
    return match.decision == "not_relevant" and match.score >= max(rules.relevance_floor, 1e-9)


def find(
    search: Search,
    scope: Scope,
    replacements: Replacements,
    *,
    domain: str | None,
    top_k: int,
    selector: Selector | None,
) -> Found:
    rules = search.actor.rules
    # Each layer is scored alone, so a close general lesson can't hide a domain's own.
    layers = [replace(scope, domains=[layer]) for layer in (domain, None)] if domain else [scope]
    matches = {match.item.id: match for layer in layers for match in search.matches(layer)}
    _hand_over_places(search, scope, replacements, matches)
    # Pinned lessons are served with the facts.
    running = [x for x in matches.values() if not (x.item.pinned or replacements.of(x.item))]
    doubt = _ask_selector(search, running, selector)
    search.rerank([match for match in running if is_relevant(match, rules)])
    chosen = _give_places(running, rules, top_k=top_k, domain_first=bool(domain))
    chosen += list(islice(_companions(search, scope, replacements, chosen), top_k - len(chosen)))
    matches |= {match.item.id: match for match in chosen}
    return Found(chosen, list(matches.values()), doubt)


def _hand_over_places(
    search: Search, scope: Scope, replacements: Replacements, matches: dict[str, Match]
) -> None:
    """A lesson gets the score of one that it replaces, which may have had better hints."""
    replacements.read_for(match.item for match in matches.values())
    for older in [x for x in matches.values() if replacements.of(x.item)]:
        if older.decision == "ruled_out":
            continue
        for lesson in replacements.latest(older.item):
            if scope.admits(search.actor.workspace_id, lesson):
                decision = "ruled_out" if _is_ruled_out(search, lesson) else older.decision
                newer = matches.setdefault(lesson.id, Match(lesson, 0, older.features, decision))
                newer.score = max(newer.score, older.score)
        if is_relevant(older, search.actor.rules):
            older.decision = "conflict"


def _ask_selector(
    search: Search, matches: Sequence[Match], selector: Selector | None
) -> ToJudge | None:
    if not is_uncertain(matches):
        return None
    listed = shortlist(matches)
    doubt = to_judge(search.situation, listed)
    if selector and selector.has_model and search.actor.rules.selector == "inline":
        search.degraded += filter(None, [selector.decide(search.actor, doubt, listed)])
    return doubt


def _give_places(
    matches: Sequence[Match], rules: Rules, *, top_k: int, domain_first: bool
) -> list[Match]:
    """Set every match's decision, and return those to serve, in order."""
    relevant = sorted((m for m in matches if is_relevant(m, rules)), key=priority, reverse=True)

    domain_suffices = False
    if domain_first:
        relevant.sort(key=lambda match: match.item.domain is None)
        # Rounded as it is shown, or an hour's decay would turn 0.7 into less.
        trusted = (m for m in relevant if round(m.item.confidence, 2) >= rules.domain_confidence)
        domain_suffices = any(match.item.domain for match in trusted)

    chosen: list[Match] = []
    for match in relevant:
        if domain_suffices and match.item.domain is None:
            match.decision = "domain_first"
        elif len(chosen) >= top_k:
            match.decision = "no_room"
        elif any(_is_near_copy(match.item, other.item) for other in chosen):
            match.decision = "near_copy"
        else:
            match.decision = "served"
            chosen.append(match)
    return chosen


def _is_near_copy(first: Item, second: Item) -> bool:
    return (
        links.between(first, second) != "distinct"
        and wording_overlap(first.problem, second.problem) >= NEAR_COPY
        and wording_overlap(first.right_action, second.right_action) >= NEAR_COPY
    )


def _is_ruled_out(search: Search, lesson: Item) -> bool:
    return relevance.is_ruled_out(search.situation, lookups.as_candidate(lesson))


def _companions(
    search: Search, scope: Scope, replacements: Replacements, chosen: Sequence[Match]
) -> Iterator[Match]:
    """Lessons that go with a chosen one, for the room that is left."""
    leaders = {
        id: match for match in reversed(chosen) for id in links.of_kind(match.item, "goes_with")
    }
    found = search.load(leaders.keys() - {match.item.id for match in chosen}).values()
    for lesson in replacements.holding([embedded.item for embedded in found]):
        is_unwanted = lesson.pinned or _is_ruled_out(search, lesson)
        if not is_unwanted and scope.admits(search.actor.workspace_id, lesson):
            yield Match(lesson, leaders[lesson.id].score * COMPANION_SHARE, {}, "served")
