"""Chooses the facts and the examples for a prompt. No holdout withholds them."""

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import sqlalchemy as sa
from cachetools import LRUCache

from app.core.lessons import links
from app.core.lessons.models import Lesson
from app.core.lessons.prompt import cost_in_tokens
from app.core.workspaces.actor import Actor
from app.kit.database.engine import Database
from app.kit.terms import cosine
from app.kit.words import words
from app.search.scope import Scope
from app.search.scoring.features import Meaning
from app.search.searcher import Search
from app.search.stored_vectors import EmbeddedLesson

# More than this never fit a budget, and are found through the index.
MAX_FACTS_IN_MEMORY = 3000
# Of the budget, what goes to the nearest facts before those that the conversation has had.
NEAREST_SHARE = 0.25
FEWEST_NEAREST = 3
TOKENS_A_SHORT_FACT = 12
EXAMPLE_TOKENS = 1500
EXAMPLE_CANDIDATES = 20
# An example is on the request's subject if their meanings or their words are this close.
SAME_MEANING, SAME_WORDS = 0.5, 0.5


@dataclass(frozen=True)
class Knowledge:
    # With the pinned lessons.
    facts: Sequence[Lesson] = ()
    examples: Sequence[Lesson] = ()

    @property
    def ids(self) -> list[str]:
        return [item.id for item in (*self.facts, *self.examples)]

    def beside(self, lessons: Iterable[Lesson]) -> "Knowledge":
        """Without what is in conflict with one of the prompt's lessons."""
        opposed = {id for lesson in lessons for id in links.of_kind(lesson, "conflicts")}
        kinds = self.facts, self.examples
        return Knowledge(*([x for x in items if x.id not in opposed] for items in kinds))


@dataclass(frozen=True)
class _Stock:
    """A workspace's served facts and pinned lessons, as of one revision."""

    revision: int
    facts: dict[str, Lesson]
    costs: dict[str, int]
    has_examples: bool


def _read_stock(db: Database, actor: Actor) -> _Stock:
    active = sa.select(Lesson).filter_by(workspace_id=actor.workspace_id, status="active")
    newest = active.filter_by(kind="fact").order_by(Lesson.id.desc()).limit(MAX_FACTS_IN_MEMORY)
    with db.read() as session:
        found = [*session.scalars(active.filter_by(pinned=True)), *session.scalars(newest)]
        example = active.filter_by(kind="example").with_only_columns(Lesson.id).limit(1)
        has_examples = session.scalar(example) is not None
    costs = {item.id: cost_in_tokens(item) for item in found}
    return _Stock(actor.revision, {item.id: item for item in found}, costs, has_examples)


@dataclass(frozen=True)
class KnowledgeChooser:
    db: Database
    # Every change to an item raises its workspace's revision, so none of these is ever stale.
    _stocks: LRUCache[int, _Stock] = field(default_factory=lambda: LRUCache(200))
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def choose(
        self,
        search: Search,
        scope: Scope,
        facts_before: Callable[[], Iterable[str]] = tuple,
        examples_before: Callable[[], Sequence[str]] = tuple,
    ) -> Knowledge:
        """The last two give ids that the conversation has had, which it keeps where it can."""
        actor = search.actor
        if actor.rules.shadow_mode:
            return Knowledge()
        with self._lock:
            stock = self._stocks.get(actor.workspace_id)
        if stock is None or stock.revision != actor.revision:
            stock = _read_stock(self.db, actor)
            with self._lock:
                self._stocks[actor.workspace_id] = stock
        wants_examples = stock.has_examples and actor.rules.max_examples
        return Knowledge(
            _facts(search, scope, stock, facts_before),
            _examples(search, scope.of_kind("example"), examples_before) if wants_examples else (),
        )


def _facts(
    search: Search, scope: Scope, stock: _Stock, served_before: Callable[[], Iterable[str]]
) -> list[Lesson]:
    """All of them while they fit, in a fixed order so that a provider's cache holds."""
    budget, workspace_id = search.actor.rules.fact_token_budget, search.actor.workspace_id
    scopes = {kind: scope.of_kind(kind) for kind in ("fact", "lesson")}

    def admitted(items: Iterable[Lesson]) -> dict[str, Lesson]:
        return {
            x.id: x for x in items if x.kind in scopes and scopes[x.kind].admits(workspace_id, x)
        }

    def cost(item: Lesson) -> int:
        return stock.costs.get(item.id) or cost_in_tokens(item)

    facts = admitted(stock.facts.values())
    if len(stock.facts) < MAX_FACTS_IN_MEMORY and sum(map(cost, facts.values())) <= budget:
        return _in_order(_without_outdated(facts))
    ranked = search.ranked(scopes["fact"], max(budget // TOKENS_A_SHORT_FACT, EXAMPLE_CANDIDATES))
    facts |= admitted(x.lesson for x in search.load(set(ranked) - stock.facts.keys()).values())
    facts = _without_outdated(facts)
    nearest = [facts[id] for id in ranked if id in facts]
    first = _within(nearest, int(budget * NEAREST_SHARE), cost)
    wanted = [
        *(item for item in facts.values() if item.pinned),
        *nearest[: max(len(first), FEWEST_NEAREST)],
        *(facts[id] for id in served_before() if id in facts),
        *nearest,
    ]
    return _in_order({item.id: item for item in _within(dict.fromkeys(wanted), budget, cost)})


def _in_order(items: dict[str, Lesson]) -> list[Lesson]:
    return [items[id] for id in sorted(items)]


def _without_outdated(items: dict[str, Lesson]) -> dict[str, Lesson]:
    """Of two that are in conflict, the newer is served until a reviewer decides."""
    return {
        id: item
        for id, item in items.items()
        if not any(other > id and other in items for other in links.of_kind(item, "conflicts"))
    }


def _within(items: Iterable[Lesson], budget: int, cost: Callable[[Lesson], int]) -> list[Lesson]:
    kept = []
    for item in items:
        if cost(item) <= budget:
            kept.append(item)
            budget -= cost(item)
    return kept


def is_on_subject(search: Search, item: EmbeddedLesson) -> bool:
    """Whether an example's question, or a fact, is about what the user asks."""
    request, subject = search.situation.request_passage, item.lesson.problem
    if search.vectors and subject in item.vectors:
        meaning = Meaning(search.vectors | item.vectors, search.calibration)
        if meaning.cosine(request, subject) >= SAME_MEANING:
            return True
    return cosine(words(request), words(subject)) >= SAME_WORDS


def _examples(
    search: Search, scope: Scope, served_before: Callable[[], Sequence[str]]
) -> list[Lesson]:
    """A conversation keeps its examples while the nearest is among them, for the provider's cache."""
    most, request = search.actor.rules.max_examples, search.situation.request_passage
    ranked = search.ranked(scope, EXAMPLE_CANDIDATES + most, request)[: most + 1]
    found = search.load(ranked)

    def is_admitted(item: EmbeddedLesson) -> bool:
        return item.lesson.kind == "example" and scope.admits(
            search.actor.workspace_id, item.lesson
        )

    near = {
        id: found[id].lesson
        for id in ranked
        if id in found and is_admitted(found[id]) and is_on_subject(search, found[id])
    }
    if near and next(iter(near)) in (before := served_before()):
        had = search.load(before[-most:])
        near = {id: had[id].lesson for id in before if id in had and is_admitted(had[id])}
    # An app's own answer may stand beside an older one for all apps.
    newest = {item.question_key: item for item in _in_order(_without_outdated(near))}
    kept = (item for item in near.values() if newest.get(item.question_key) is item)
    return _within(kept, EXAMPLE_TOKENS, cost_in_tokens)[:most]
