"""Groups what was learned by the mistake behind it, and says whether each has stayed fixed."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import product

import numpy as np
import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.adapters.embeddings.interface import EmbeddingsUnavailable
from app.core.knowledge import audience, repository
from app.core.knowledge.audience import Audience
from app.core.knowledge.models import Item
from app.core.knowledge.similarity import specifics
from app.core.record.models import Run
from app.core.workspaces.actor import Actor
from app.features.evaluation import live_results
from app.features.evaluation.live_results import LiveResult
from app.features.insights import fixes, occurrences
from app.features.insights.occurrences import Occurrence
from app.features.insights.schemas import Mistake
from app.kit.clock import now
from app.kit.database.engine import Database
from app.search import stored_vectors
from app.search.searcher import Searcher

MAX_ITEMS = 500
MAX_LISTED = 10
MAX_LINKED = 20
# The latest so many runs say which apps make a mistake.
MAX_RUNS_ASKED = 100
# Facts on one subject are near each other without being the same, so their likeness is marked down.
FACT_DISCOUNT = 0.25


@dataclass(frozen=True)
class Group:
    # The most typical comes first.
    items: list[Item]
    # The latest comes first.
    met: list[Occurrence]

    @property
    def people(self) -> int:
        return len({occurrence.person for occurrence in self.met})


def _items(
    session: Session, actor: Actor, met: Sequence[Occurrence], app: str | None
) -> tuple[list[Item], dict[str, list[Occurrence]]]:
    """Those that most runs taught, with each one's runs. Then the live ones that may be their fix."""
    ours = sa.select(Item).filter_by(workspace_id=actor.workspace_id).where(repository.IS_SHARED)
    keepers = sa.select(Item.id, Item.merged_into).where(Item.merged_into.is_not(None))
    merged = dict(session.execute(keepers.filter_by(workspace_id=actor.workspace_id)).all())
    by_item = defaultdict(list)
    for occurrence in met:
        by_item[merged.get(occurrence.item_id) or occurrence.item_id].append(occurrence)
    most = sorted(by_item, key=lambda id: (len(by_item[id]), id), reverse=True)[:MAX_ITEMS]
    standing = ours.where(Item.id.in_(most), Item.status.in_(("active", "pending", "archived")))
    live = ours.filter_by(status="active").order_by(Item.id.desc()).limit(MAX_ITEMS)
    lessons = live.filter_by(kind="lesson", **({"app": app} if app else {}))
    queries = (
        standing.order_by(Item.id),
        lessons.where(Item.body["wrong_action"].as_string().is_not(None)),
        live.filter_by(kind="fact"),
    )
    found: dict[Item, None] = {}
    for query in queries:
        if len(found) < MAX_ITEMS:
            found |= dict.fromkeys(session.scalars(query))
    return list(found)[:MAX_ITEMS], by_item


def _alike(db: Database, searcher: Searcher, items: Sequence[Item]) -> list[list[int]]:
    known = stored_vectors.by_text(db, searcher.model.name, items)
    pairs = [(item.wrong_action or item.problem, item.right_action) for item in items]
    similarity = occurrences.similarity(searcher.model, pairs, known)
    is_lesson = np.array([item.kind == "lesson" for item in items])
    of_lessons = np.outer(is_lesson, is_lesson)
    similarity -= FACT_DISCOUNT * ~of_lessons
    # Embeddings are blind to figures and codes, which are what a fact is about.
    named = [specifics(item.right_action) for item in items]
    has_any = np.array([bool(found) for found in named])
    for a, b in np.argwhere((similarity > 0) & ~of_lessons & np.outer(has_any, has_any)).tolist():
        if named[a] - named[b] and named[b] - named[a]:
            similarity[a, b] = -1
    return occurrences.cluster(similarity)


def _joined(
    alike: list[list[int]], items: Sequence[Item], met: Sequence[Occurrence]
) -> list[list[int]]:
    """A repeat with other figures or names is too risky to merge, but counts as the same mistake."""
    home = {items[at].id: group for group in alike for at in group}
    for one, other in ((x.item_id, id) for x in met for id in x.repeats):
        if one in home and other in home and home[one] is not home[other]:
            moved = home[one]
            home[other] += moved
            home |= {items[at].id: home[other] for at in moved}
    return list({group[0]: group for group in home.values()}.values())


def groups(
    db: Database,
    searcher: Searcher | None,
    actor: Actor,
    met: Sequence[Occurrence],
    app: str | None,
) -> list[Group]:
    """Those that most people met come first. Without a searcher, only known repeats are grouped.

    Raises EmbeddingsUnavailable.
    """
    with db.read() as session:
        items, by_item = _items(session, actor, met, app)
    alike = _alike(db, searcher, items) if searcher and items else [[n] for n in range(len(items))]
    found = []
    for members in ([items[at] for at in group] for group in _joined(alike, items, met)):
        runs = {x.run_id: x for item in members for x in by_item.get(item.id, ())}
        found.append(Group(members, sorted(runs.values(), key=lambda x: x.at, reverse=True)))
    return sorted(found, key=lambda group: (group.people, len(group.met)), reverse=True)


def most_frequent(
    db: Database, searcher: Searcher, actor: Actor, since: datetime, app: str | None = None
) -> list[Mistake]:
    if not (met := occurrences.since(db, actor, since, app)):
        return []
    try:
        found = groups(db, searcher, actor, met, app)
    except EmbeddingsUnavailable:
        found = groups(db, None, actor, met, app)
    listed = [group for group in found[:MAX_LISTED] if group.met]
    with db.read() as session:
        ids = [item.id for group in listed for item in group.items]
        tests = live_results.of_items(session, actor.workspace_id, ids)
        return [_described(session, group, tests) for group in listed]


def _live(session: Session, items: Sequence[Item], met: Sequence[Occurrence]) -> list[Item]:
    """Those that reach an app which made the mistake, or else what it is given in their place."""
    runs = sa.select(Run).where(Run.id.in_([x.run_id for x in met[:MAX_RUNS_ASKED]]))
    places = {(run.served_app, run.domain) for run in session.scalars(runs)}
    found, at, lookup = list[Item](), now(), partial(session.get, Item)
    for item, (app, domain) in product(items, places):
        asker = Audience.recorded(app, domain)
        if audience.is_on(item, asker, at):
            found += audience.replacements(item, asker, at, lookup) or [item]
    return list(dict.fromkeys(found))


def _described(session: Session, group: Group, tests: Mapping[str, LiveResult]) -> Mistake:
    taught = Counter(x.item_id for x in group.met)
    typical = max(group.items, key=lambda item: taught[item.id])
    items = list(dict.fromkeys([typical, *group.items]))
    live = _live(session, items, group.met)
    return Mistake(
        title=typical.wrong_action or typical.problem,
        people=group.people,
        runs=len(group.met),
        last_seen_at=group.met[0].at,
        experiences=[item.id for item in items],
        conversations=list(dict.fromkeys(x.conversation_id for x in group.met))[:MAX_LINKED],
        **fixes.state_of(session, live, group.met, tests),
    )
