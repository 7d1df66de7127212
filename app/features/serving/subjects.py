"""Which items are on a request's subject, whether or not they are in its prompt."""

from collections.abc import Collection

from app.core.knowledge.audience import Audience
from app.core.knowledge.models import Item
from app.features.serving import knowledge, lessons
from app.features.serving.replacements import Replacements
from app.search.scope import Scope
from app.search.searcher import Search

CANDIDATES_A_KIND = 4


def among(search: Search, ids: Collection[str]) -> list[Item]:
    """The nearest first."""
    found = list(search.load(ids).values())
    matches = search.scored([x for x in found if x.item.kind == "lesson"])
    near = [(x.score, x.item) for x in matches if lessons.is_relevant(x, search.actor.rules)]
    others = ((knowledge.nearness(search, x), x.item) for x in found if x.item.kind != "lesson")
    near += [(score, item) for score, item in others if score >= knowledge.ON_SUBJECT]
    return [item for _, item in sorted(near, key=lambda pair: -pair[0])]


def nearest(search: Search, audience: Audience) -> list[Item]:
    """Of all that holds for this audience."""
    scope, ids = Scope.of(audience), []
    for kind in ("lesson", "fact", "example"):
        ids += search.ranked(scope.of_kind(kind), CANDIDATES_A_KIND)[:CANDIDATES_A_KIND]
    return Replacements(search.model.lessons, audience).holding(among(search, ids))
