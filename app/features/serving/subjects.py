"""Which items are on a request's subject, whether or not they are in its prompt."""

from collections.abc import Collection

from app.core.knowledge.audience import Audience
from app.core.knowledge.models import Item
from app.features.serving import knowledge, lessons
from app.features.serving.replacements import Replacements
from app.search.scope import Scope
from app.search.searcher import Search

CANDIDATES_A_KIND = 4
# How near an item must be for a model to be asked about it, which then says whether it has a bearing.
# A breach that goes unchecked costs more than a run that goes uncounted.
TO_ENFORCE, TO_WATCH = 0.3, 0.4


def among(search: Search, ids: Collection[str], floor: float) -> list[Item]:
    """The nearest first. A lesson may also match by its example questions."""
    found = search.load(ids).values()
    near = {x.item: score for x in found if (score := knowledge.nearness(search, x)) >= floor}
    matches = search.scored([x for x in found if x.item.kind == "lesson"])
    near |= {x.item: x.score for x in matches if lessons.is_relevant(x, search.actor.rules)}
    return sorted(near, key=near.__getitem__, reverse=True)


def nearest(search: Search, audience: Audience) -> list[Item]:
    """Of all that holds for this audience."""
    scope, ids = Scope.of(audience), []
    for kind in ("lesson", "fact", "example"):
        ids += search.ranked(scope.of_kind(kind), CANDIDATES_A_KIND)[:CANDIDATES_A_KIND]
    return Replacements(search.model.lessons, audience).holding(among(search, ids, TO_WATCH))
