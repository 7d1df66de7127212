"""Chooses what a prompt holds, and says why not the rest. Every way out calls `choose`."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache

from app.core.knowledge.audience import Audience
from app.core.knowledge.models import Item
from app.core.knowledge.prompt import cost_in_tokens, prompt_block, whole_block
from app.core.knowledge.steps import NO_PROMPT, SystemPrompt
from app.core.record import addresses, retrievals
from app.core.record.addresses import Address
from app.core.record.retrievals import ToJudge
from app.core.workspaces.actor import Actor
from app.features.serving import explaining, guards, knowledge, lessons
from app.features.serving.replacements import Replacements
from app.features.serving.selector import Selector
from app.search.scope import Scope
from app.search.searcher import Match, Search, Searcher


@dataclass(frozen=True)
class Selection:
    # With the pinned lessons.
    facts: Sequence[Item] = ()
    # Shadow mode and the holdout may still keep these back, when the retrieval is logged.
    lessons: Sequence[Match] = ()
    examples: Sequence[Item] = ()
    # The lessons that were scored or, with `explain`, all that is near. Each has its decision.
    considered: Sequence[Match] = ()
    # Set when the scorer was unsure. It holds the selector's judgement, if that was asked.
    doubt: ToJudge | None = None
    # The items that have kept older ones out.
    replacing: Collection[Item] = ()
    # The lessons on the tools on offer, whether or not they match. They can be kept back too.
    guards: Sequence[Match] = ()

    @property
    def given_guards(self) -> list[Item]:
        return [match.item for match in self.guards if match.decision == "served"]

    @property
    def items(self) -> list[Item]:
        """Each once, in the order in which they go into the prompt."""
        chosen = {match.item.id: match.item for match in (*self.guards, *self.lessons)}
        return [*self.facts, *chosen.values(), *self.examples]

    def block(self, request: str, served: Sequence[Item]) -> str:
        """For a caller that builds its own prompt. `served` are the lessons that it may have."""
        opening = {item.id: item for item in self.given_guards}
        matched = prompt_block(request, [item for item in served if item.id not in opening])
        return whole_block(self.facts, matched, self.examples, guards=list(opening.values()))


def choose(
    search: Search,
    address: Address,
    *,
    prompt: SystemPrompt = NO_PROMPT,
    selector: Selector | None = None,
    top_k: int | None = None,
    scene: str | None = None,
    accepts: Callable[[Item], bool] | None = None,
    with_corrections: bool = False,
    had: Collection[str] | None = None,
    explain: bool = False,
) -> Selection:
    """For the search's app, the address's domain and user, and the prompt's step. Nothing is logged.

    `scene` filters lessons, and `accepts` all kinds. `had` is for a caller that itself keeps
    a conversation's items in its prompt. For others, the record says what it last had.
    """
    actor, rules, domain = search.actor, search.actor.rules, address.domain
    actor.require_domain(domain)
    audience = Audience.of(actor, domain, address.end_user, prompt)
    scope = replace(Scope.of(audience), accepts=accepts)
    replacements = Replacements(search.model.lessons, audience)

    def find(kind: str, selector: Selector | None = None) -> lessons.Found:
        wanted, most = (
            replace(scope, kind=kind, scene=scene),
            min(top_k or rules.top_k, rules.top_k),
        )
        return lessons.find(
            search, wanted, replacements, domain=domain, top_k=most, selector=selector
        )

    @cache
    def earlier() -> list[str]:
        return _last_knowledge(search, address) if had is None else list(had)

    found = find("lesson", selector)
    corrections = find("correction").chosen if with_corrections else []
    facts, examples, guarding = list[Item](), list[Item](), list[Match]()
    if not rules.shadow_mode:
        stock, budget = search.stocks.shared(actor), rules.fact_token_budget
        own = search.stocks.personal(actor, scope.user) if scope.user and stock.has_personal else []
        known = knowledge.Facts(search, scope, replacements, stock, own)
        if search.situation.offered:
            room = known.room_for_guards(budget)
            guarding = guards.find(search, replace(scope, scene=scene), replacements, room, own)
        shared = (x.item for x in guarding if x.decision == "served" and not x.item.for_user)
        facts = known.chosen(budget - sum(map(cost_in_tokens, shared)), earlier)
        if stock.has_examples and rules.max_examples:
            kept = earlier if had is None else tuple
            examples = knowledge.examples(search, scope.of_kind("example"), replacements, kept)
            among_facts = {item.id for item in facts}
            examples = [x for x in examples if not (x.pinned and x.id in among_facts)]
    considered = found.considered
    if explain:
        served = {item.id for item in (*facts, *examples)}
        considered = explaining.Explainer(search, scene, replacements, served).all(considered)
        considered = explaining.with_guards(considered, guarding)
    return Selection(
        facts,
        found.chosen + corrections,
        examples,
        considered,
        found.doubt,
        replacements.in_force,
        [match for match in guarding if match.decision == "served"],
    )


def still_holding(
    searcher: Searcher,
    actor: Actor,
    address: Address,
    ids: Collection[str],
    prompt: SystemPrompt,
    *,
    or_replacements: bool = False,
) -> list[Item]:
    """Of the items that were chosen before, those that may still be served at this address.

    With `or_replacements`, one that is replaced gives way to what stands in its place.
    """
    if actor.rules.shadow_mode:
        return []
    stored = searcher.model.lessons
    audience = Audience.of(actor, address.domain, address.end_user, prompt)
    replacements, items = (
        Replacements(stored, audience),
        [x.item for x in stored.load(ids).values()],
    )
    if or_replacements:
        items = list(dict.fromkeys(x for item in items for x in replacements.latest(item)))
    return replacements.holding(items)


def _last_knowledge(search: Search, address: Address) -> list[str]:
    with search.db.read() as session:
        found = addresses.conversation_at(session, search.actor, address)
        return retrievals.last_knowledge(session, found.id) if found else []
