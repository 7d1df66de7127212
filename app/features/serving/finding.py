"""Finds the lessons to serve in a situation. Nothing is logged here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from app.core.lessons import links
from app.core.runs.retrievals import ToJudge
from app.core.workspaces.actor import Actor
from app.features.serving import selection
from app.features.serving.selector import Selector, is_uncertain, shortlist, to_judge
from app.search import lookups
from app.search.scope import Scope
from app.search.scoring import relevance
from app.search.searcher import Match, Search

COMPANION_SHARE = 0.5


@dataclass(frozen=True)
class Found:
    # In the order in which they go into the prompt.
    chosen: list[Match]
    considered: list[Match]
    # Set when the scorer was unsure. It holds the selector's judgement, if that was asked.
    doubt: ToJudge | None = None


def within_reach(actor: Actor, scope: Scope, domain: str | None = None) -> Scope:
    """What may be served to this app: in that domain and the general layer, or in all of its own."""
    domains = [domain] if domain else actor.domains
    return replace(scope, apps=[actor.name], domains=[*domains, None] if domains else None)


def find(
    search: Search,
    scope: Scope,
    domain: str | None,
    top_k: int | None = None,
    selector: Selector | None = None,
) -> Found:
    rules = search.actor.rules
    # Each layer is scored alone, so a close general lesson can't hide a domain's own.
    search.actor.require_domain(domain)
    scope = within_reach(search.actor, scope)
    layers = [replace(scope, domains=[layer]) for layer in (domain, None)] if domain else [scope]
    matches = [match for layer in layers for match in search.matches(layer)]
    # These are served with the facts.
    if any(match.lesson.pinned for match in matches):
        selection.prefer_the_newer(matches, rules)
        matches = [match for match in matches if not match.lesson.pinned]
    doubt = None
    if is_uncertain(matches):
        listed = shortlist(matches)
        doubt = to_judge(search.situation, listed)
        if selector and selector.has_model and rules.selector == "inline":
            search.degraded += filter(None, [selector.decide(search.actor, doubt, listed)])
    search.rerank([match for match in matches if selection.is_relevant(match, rules)])
    top_k = min(top_k or rules.top_k, rules.top_k)
    chosen = selection.choose(matches, rules, top_k=top_k, domain_first=bool(domain))
    companions = list(islice(_companions(search, layers, chosen), top_k - len(chosen)))
    taken = {match.lesson.id for match in companions}
    others = [match for match in matches if match.lesson.id not in taken]
    return Found(chosen + companions, others + companions, doubt)


def _companions(
    search: Search, layers: Sequence[Scope], chosen: Sequence[Match]
) -> Iterator[Match]:
    """Lessons that go with a chosen one, for the room that is left."""
    leaders = {
        id: match for match in reversed(chosen) for id in links.of_kind(match.lesson, "goes_with")
    }
    for found in search.load(leaders.keys() - {match.lesson.id for match in chosen}).values():
        lesson = found.lesson
        is_unwanted = relevance.is_ruled_out(search.situation, lookups.as_candidate(lesson)) or any(
            links.between(lesson, match.lesson) == "conflicts" for match in chosen
        )
        if not (is_unwanted or lesson.pinned) and any(
            layer.admits(search.actor.workspace_id, lesson) for layer in layers
        ):
            yield Match(lesson, leaders[lesson.id].score * COMPANION_SHARE, {}, "served")
