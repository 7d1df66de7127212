"""Chooses the lessons that a call opens with for its tools' sake. Nobody can foresee a tool loop."""

from collections.abc import Iterable, Sequence

from app.core.knowledge.models import Item
from app.core.knowledge.tool_names import Tools
from app.features.serving import knowledge
from app.features.serving.replacements import Replacements
from app.search.guard_stock import Guard
from app.search.scope import Scope
from app.search.searcher import Match, Search

MAX_PASSED_OVER = 20


def _confirmation(guard: Guard) -> tuple[object, ...]:
    """What is enforced, then what was measured to help, then what a person stands behind."""
    x = guard.item
    vouched = x.reviewed or x.believed
    return x.is_steady, x.verdict == "helps", vouched, x.confidence, x.evidence, x.id


def find(
    search: Search, scope: Scope, replacements: Replacements, room: int, own: Sequence[Item]
) -> list[Match]:
    """Those that fit in `room` tokens, and a few that don't. `own` are the user's own items.

    The choice rests on nothing that was said, so an app's conversations share it.
    """
    actor, offered = search.actor, Tools(search.situation.offered)

    def best_first(guards: Iterable[Guard]) -> list[Guard]:
        ours = [
            guard
            for guard in guards
            if not knowledge.goes_with_facts(guard.item)
            and scope.admits(actor.workspace_id, guard.item)
        ]
        replacements.read_for(guard.item for guard in ours)
        holding = (guard for guard in ours if not replacements.of(guard.item))
        return sorted(holding, key=_confirmation, reverse=True)

    stock = search.stocks.guards(actor)
    found = stock.for_tools(actor, offered)
    if actor.rules.holdout_rate or sum(guard.cost for guard in found) > room:
        found = stock.for_tools(actor, offered, fresh=True)
    theirs = [Guard.of(item) for item in own if any(map(offered.has, item.guarded_tools))]
    return [
        *_with_places(best_first(found), room),
        *_with_places(best_first(theirs), min(knowledge.PERSONAL_TOKENS, room)),
    ]


def _with_places(guards: Sequence[Guard], room: int) -> list[Match]:
    costs = {guard.item: guard.cost for guard in guards}
    fitting = dict.fromkeys(knowledge.within(costs, room, costs.__getitem__))
    rest = [item for item in costs if item not in fitting][:MAX_PASSED_OVER]
    return [Match(x, 0, {}, "served" if x in fitting else "no_room") for x in (*fitting, *rest)]
