"""Chooses the facts and the examples for a prompt. No holdout withholds them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from app.core.knowledge.models import Item
from app.core.knowledge.prompt import cost_in_tokens
from app.features.serving.replacements import Replacements
from app.kit.terms import cosine
from app.kit.words import words
from app.search.scope import Scope
from app.search.scoring.features import Meaning
from app.search.searcher import Search
from app.search.stock import MAX_FACTS, Stock
from app.search.stored_vectors import EmbeddedItem

# Of the budget, what goes to the nearest facts before those that the conversation has had.
NEAREST_SHARE = 0.25
FEWEST_NEAREST = 3
TOKENS_A_SHORT_FACT = 12
EXAMPLE_TOKENS = 1500
# For one user's facts, besides the budget for those that all users share.
PERSONAL_TOKENS = 300
CANDIDATES = 20
# An item is on the request's subject if their meanings or their words are this close.
ON_SUBJECT = 0.5

# Gives the ids that the conversation has had. It may ask the database, so it is called late.
Earlier = Callable[[], Sequence[str]]


def goes_with_facts(item: Item) -> bool:
    return item.kind == "fact" or bool(item.pinned or item.replaces_fact)


class Facts:
    """The facts and pinned lessons that hold for a request."""

    def __init__(
        self,
        search: Search,
        scope: Scope,
        replacements: Replacements,
        stock: Stock,
        own: Iterable[Item],
    ) -> None:
        self._search, self._replacements, self._stock = search, replacements, stock
        self._scopes = {kind: scope.of_kind(kind) for kind in ("fact", "lesson", "example")}
        theirs = self._admitted(filter(goes_with_facts, own))
        self._personal = within(theirs.values(), PERSONAL_TOKENS, self._cost)
        self._shared = self._admitted(stock.facts)

    def _admitted(self, items: Iterable[Item]) -> dict[str, Item]:
        scopes, workspace_id = self._scopes, self._search.actor.workspace_id
        ours = [x for x in items if x.kind in scopes and scopes[x.kind].admits(workspace_id, x)]
        self._replacements.read_for(ours)
        return {item.id: item for item in ours if not self._replacements.of(item)}

    def _cost(self, item: Item) -> int:
        return self._stock.costs.get(item.id) or cost_in_tokens(item)

    def room_for_guards(self, budget: int) -> int:
        """What the facts leave. However many they are, half of what the pinned ones leave."""
        shared = self._shared.values()
        pinned = sum(self._cost(x) for x in shared if x.pinned or x.replaces_fact)
        return max(budget - sum(map(self._cost, shared)), (budget - pinned) // 2, 0)

    def chosen(self, budget: int, earlier: Earlier) -> list[Item]:
        """All of them while they fit, in a fixed order so that a provider's cache holds."""
        search, stock, found, cost = self._search, self._stock, self._shared, self._cost
        if len(stock.facts) < MAX_FACTS and sum(map(cost, found.values())) <= budget:
            return _in_order([*found.values(), *self._personal])
        ranked = search.ranked(
            replace(self._scopes["fact"], user=None), max(budget // TOKENS_A_SHORT_FACT, CANDIDATES)
        )
        loaded = search.load(set(ranked) - stock.costs.keys()).values()
        found = found | self._admitted(x.item for x in loaded if not x.item.for_user)
        nearest = [found[id] for id in ranked if id in found]
        first = within(nearest, int(budget * NEAREST_SHARE), cost)
        wanted = [
            *(item for item in found.values() if item.pinned or item.replaces_fact),
            *nearest[: max(len(first), FEWEST_NEAREST)],
            *(found[id] for id in earlier() if id in found),
            *nearest,
        ]
        return _in_order([*within(dict.fromkeys(wanted), budget, cost), *self._personal])


def examples(
    search: Search, scope: Scope, replacements: Replacements, earlier: Earlier
) -> list[Item]:
    """A conversation keeps its examples while the nearest is among them, for the provider's cache."""
    most, request = search.actor.rules.max_examples, search.situation.request_passage
    workspace_id = search.actor.workspace_id

    def admitted(ids: Sequence[str]) -> list[EmbeddedItem]:
        found = search.load(ids)
        return [
            found[id] for id in ids if id in found and scope.admits(workspace_id, found[id].item)
        ]

    ranked = search.ranked(scope, CANDIDATES + most, request)
    nearest = admitted(ranked[: most + 1])
    if len(nearest) <= most:
        # Examples for other steps take no places.
        nearest = [*nearest, *admitted(ranked[most + 1 :])][: most + 1]
    fitting = [embedded.item for embedded in nearest if is_on_subject(search, embedded)]
    if 1 < len(fitting) < most:
        # Nor do those that ranked high by a word alone.
        further = (x for x in admitted(ranked[len(nearest) :][:most]) if x.item not in fitting)
        fitting += [embedded.item for embedded in further if is_on_subject(search, embedded)]
    replacements.read_for(fitting)
    # Old answers to one question may be all that was found, so each brings its replacement.
    latest = (x for embedded in fitting for x in replacements.latest(embedded))
    near = list({x.id: x for x in latest if scope.admits(workspace_id, x)}.values())
    if near and near[0].id in earlier():
        near = replacements.holding([embedded.item for embedded in admitted(earlier()[-most:])])
    return within(near, EXAMPLE_TOKENS, cost_in_tokens)[:most]


def nearness(search: Search, embedded: EmbeddedItem) -> float:
    """How close an example's question, or a fact, is to what the user asks."""
    request, subject = search.situation.request_passage, embedded.item.problem
    by_meaning = 0.0
    if search.vectors and subject in embedded.vectors:
        meaning = Meaning(search.vectors | embedded.vectors, search.calibration)
        by_meaning = meaning.cosine(request, subject)
    # Finding the words is the slower part.
    if by_meaning >= ON_SUBJECT:
        return by_meaning
    return max(by_meaning, cosine(words(request), words(subject)))


def is_on_subject(search: Search, item: EmbeddedItem) -> bool:
    return nearness(search, item) >= ON_SUBJECT


def _in_order(items: Iterable[Item]) -> list[Item]:
    return sorted(items, key=lambda item: item.id)


def within(items: Iterable[Item], budget: int, cost: Callable[[Item], int]) -> list[Item]:
    kept = []
    for item in items:
        if cost(item) <= budget:
            kept.append(item)
            budget -= cost(item)
    return kept
