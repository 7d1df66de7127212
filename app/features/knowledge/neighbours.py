"""Finds the stored lessons that a given one may repeat or contradict."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.adapters.embeddings.interface import EmbeddingsUnavailable
from app.core.knowledge.models import Item
from app.core.knowledge.similarity import Nearness
from app.core.workspaces.actor import OPERATOR, Actor
from app.core.workspaces.models import App
from app.kit.database.engine import Database
from app.kit.terms import wording_overlap
from app.search.scope import Scope
from app.search.scoring.features import Meaning
from app.search.scoring.situation import Situation
from app.search.searcher import Searcher

MAX_RECENT = 50


def apps_served(db: Database, actor: Actor, item: Item) -> list[str]:
    """The apps in whose prompts it may meet what is only for them."""
    if item.only_for:
        return [item.only_for]
    with db.read() as session:
        names = session.scalars(sa.select(App.name).filter_by(workspace_id=actor.workspace_id))
        return list({OPERATOR, *names})


def survey(
    searcher: Searcher,
    actor: Actor,
    item: Item,
    scope: Scope,
    *,
    compare_advice: bool = False,
    also: Collection[str] = (),
) -> dict[str, Nearness]:
    """How near each neighbour is, by id, the nearest first. `also` names more lessons to compare.

    It embeds, so call it before taking the workspace's lock.
    """
    scope = replace(scope, apps=scope.apps or apps_served(searcher.db, actor, item))
    search = searcher.search(actor, Situation.of(item.problem))
    found = [*search.neighbours(scope), *(search.load(also).values() if also else ())]
    others = [embedded.item for embedded in found if embedded.item.id != item.id]
    others.sort(key=lambda other: -wording_overlap(item.problem, other.problem))
    by_wording = {other.id: Nearness() for other in others}
    if not (search.vectors and others):
        return by_wording
    vectors = search.vectors | {
        text: v for embedded in found for text, v in embedded.vectors.items()
    }
    own = [item.problem, item.right_action] if compare_advice else [item.problem]
    try:
        new = [text for text in own if text not in vectors]
        vectors |= search.model.embed_turns(new, actor.workspace_id, may_recall=True)
    except EmbeddingsUnavailable:
        return by_wording

    cosine = Meaning(vectors, search.calibration).cosine
    nearness = {
        other.id: Nearness(
            cosine(item.problem, other.problem), cosine(item.right_action, other.right_action)
        )
        for other in others
    }
    return dict(
        sorted(
            nearness.items(), key=lambda embedded: -embedded[1].situation - embedded[1].advice / 2
        )
    )


def current(
    session: Session, actor: Actor, kind: str, surveyed: dict[str, Nearness]
) -> Sequence[tuple[Item, Nearness]]:
    """Under the lock: the surveyed lessons as they are now, and any written since."""
    recent = (
        sa.select(Item.id)
        .where(Item.workspace_id == actor.workspace_id, Item.revision > actor.revision)
        .order_by(Item.revision.desc())
        .limit(MAX_RECENT)
    )
    ids = {*surveyed, *session.scalars(recent)}
    items = session.scalars(sa.select(Item).where(Item.id.in_(ids)).order_by(Item.id))
    return [
        (item, surveyed.get(item.id, Nearness()))
        for item in items
        if item.kind == kind and item.status != "deleted"
    ]
