"""Finds the items that a statement may replace: of all kinds, by all their text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import BaseModel, Field

from app.adapters.embeddings.interface import EmbeddingsUnavailable
from app.adapters.vectors import Matrix
from app.core.knowledge import audience, links, quantities, replacing, repository
from app.core.knowledge.kinds import KINDS
from app.core.knowledge.models import Item
from app.core.knowledge.quantities import Quantity
from app.core.knowledge.replies import ExperienceOut
from app.core.workspaces.actor import Actor
from app.features.knowledge import neighbours
from app.kit.database.engine import Database
from app.kit.terms import cosine
from app.kit.text import as_text, fold
from app.kit.words import words
from app.search.scope import ALL_USERS, Scope
from app.search.scoring.features import Meaning
from app.search.scoring.situation import Situation
from app.search.searcher import BEHIND, Searcher

CANDIDATES = 120
MAX_LISTED = 50
SAME_SUBJECT = 0.55
# Enough for a model to have a look. For a person it also takes another figure.
NEAR_SUBJECT = 0.3
_NUMBER = re.compile(r"(?<![\w.])\d{1,12}(?:\.\d{1,3})?(?!\w)", re.A)


class Related(BaseModel):
    experience: ExperienceOut
    closeness: float
    other_figures: list[str] = Field(
        description="Its figures, as it writes them, that differ from this item's in the same unit or in none."
    )


@dataclass(frozen=True)
class Candidate:
    item: Item
    closeness: float
    other_figures: list[str]

    @property
    def is_likely(self) -> bool:
        return bool(self.other_figures) or self.closeness >= SAME_SUBJECT


@dataclass(frozen=True)
class Candidates:
    # Those with another figure come first, and then the nearest.
    found: list[Candidate]
    # False while the index lacks some of the workspace's items.
    is_whole: bool


def _texts(item: Item) -> list[str]:
    texts = item.problem, item.right_action, item.wrong_action, as_text(item.parameters or None)
    return list(dict.fromkeys(filter(None, texts)))


def _figures(item: Item) -> dict[Quantity, str]:
    """A tool's parameter, like many a price, is a number without a unit."""
    text = "\n".join(_texts(item))
    bare = _NUMBER.findall(quantities.PATTERN.sub(" ", fold(text)))
    return quantities.in_text(text) | {Quantity(float(number), ""): number for number in bare}


def _other_figures(item: Item, other: Item) -> list[str]:
    ours, differing = _figures(item), []
    for figure, text in _figures(other).items():
        alike = [x.amount for x in ours if x.unit == figure.unit or not (x.unit and figure.unit)]
        if alike and figure.amount not in alike:
            differing.append(text)
    return differing


def _closeness(first: str, second: str, meaning: Meaning | None) -> float:
    return max(cosine(words(first), words(second)), meaning.cosine(first, second) if meaning else 0)


def candidates(searcher: Searcher, actor: Actor, item: Item, width: int) -> Candidates:
    """Those that are on or waiting for some of the same people. `width` is for each kind."""
    apps = neighbours.apps_served(searcher.db, actor, item)
    scope = Scope(statuses=replacing.IN_PLAY, apps=apps, user=item.for_user or ALL_USERS)
    asked = list(dict.fromkeys([item.problem, item.right_action]))
    others: dict[str, Item] = {}
    vectors: dict[str, Matrix] = {}
    is_whole = True
    for text in asked:
        search = searcher.search(actor, Situation.of(text))
        for kind in KINDS:
            for near in search.neighbours(scope.of_kind(kind), width):
                others[near.item.id] = near.item
                vectors |= near.vectors
        is_whole &= BEHIND not in search.degraded
    others.pop(item.id, None)
    meaning = _meaning(searcher, vectors, asked) if others else None
    found = [
        Candidate(other, closeness, _other_figures(item, other))
        for other in others.values()
        if audience.overlap(item, other)
        and (closeness := max(_closeness(x, y, meaning) for x in asked for y in _texts(other)))
        >= NEAR_SUBJECT
    ]
    found.sort(key=lambda x: (not x.other_figures, -x.closeness, x.item.id))
    return Candidates(found, is_whole)


def _meaning(
    searcher: Searcher, vectors: dict[str, Matrix], texts: Sequence[str]
) -> Meaning | None:
    try:
        if missing := [text for text in texts if text not in vectors]:
            vectors = vectors | dict(zip(missing, searcher.model.embed(missing), strict=True))
        return Meaning(vectors, searcher.model.calibration())
    except EmbeddingsUnavailable:
        return None


def find(db: Database, searcher: Searcher, actor: Actor, id: str) -> list[Related]:
    with db.read() as session:
        item = repository.get(session, actor, id)
    found = candidates(searcher, actor, item, CANDIDATES).found
    return [
        Related(
            experience=ExperienceOut.model_validate(x.item),
            closeness=round(x.closeness, 2),
            other_figures=x.other_figures,
        )
        for x in found
        if x.is_likely or links.between(item, x.item) in replacing.CONTRADICTING
    ][:MAX_LISTED]
