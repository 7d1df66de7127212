"""Groups what was learned by the mistake behind it, and says whether each has stayed fixed."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.adapters.embeddings.interface import EmbeddingsUnavailable
from app.core.knowledge import history, repository
from app.core.knowledge.models import Event, Item
from app.core.knowledge.similarity import specifics
from app.core.record import retrievals
from app.core.workspaces.actor import Actor
from app.features.insights import occurrences
from app.features.insights.occurrences import Occurrence
from app.features.insights.schemas import Mistake
from app.kit.clock import now
from app.kit.database.engine import Database
from app.search import stored_vectors
from app.search.searcher import Searcher

MAX_ITEMS = 500
MAX_LISTED = 10
MAX_LINKED = 20
# Facts on one subject are near each other without being the same, so their likeness is marked down.
FACT_DISCOUNT = 0.25
# Approving what is served already changes none of these, and so mends nothing.
_MENDING = {*history.CONTENT, *history.REACH, "status", "guards", "expires_at"}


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
    with db.read() as session:
        return [_described(session, group) for group in found[:MAX_LISTED] if group.met]


def mended_at(session: Session, live: Collection[str]) -> datetime | None:
    """When the first of them went live or, if that is later, when a person last mended one."""
    versions = sa.select(Event.created_at, Event.action, Event.before, Event.after).where(
        Event.item_id.in_(live)
    )
    rows = session.execute(versions.where(Event.action.not_in(("feedback", "decayed")))).all()
    served = [row for row in rows if row.after["status"] == "active"]
    by_people = (row for row in served if row.action in ("edited", "approved", "restored"))
    mended = [row.created_at for row in by_people if _MENDING & (row.before or {}).keys()]
    return max(mended, default=None) or min((row.created_at for row in served), default=None)


def _was_served(session: Session, run_id: str, ids: Collection[str]) -> bool:
    logged = retrievals.of_run(session, run_id)
    examples = (id for retrieval in logged for id in retrieval.examples or ())
    served = {*retrievals.served_in(logged), *retrievals.facts_served(session, logged), *examples}
    return not served.isdisjoint(ids)


def _described(session: Session, group: Group) -> Mistake:
    live = [x.id for x in group.items if x.status == "active" and not x.has_expired(now())]
    fixed_at = mended_at(session, live) if live else None
    # An imported run was never served anything of ours.
    again = [x for x in group.met if fixed_at and x.at > fixed_at and not x.imported]
    taught = Counter(x.item_id for x in group.met)
    typical = max(group.items, key=lambda item: taught[item.id])
    why = None
    if again:
        why = "not_followed" if _was_served(session, again[0].run_id, live) else "not_served"
    return Mistake.model_validate(
        {
            "title": typical.wrong_action or typical.problem,
            "people": group.people,
            "runs": len(group.met),
            "status": "came_back" if again else "fixed" if live else "open",
            "why": why,
            "fixed_at": fixed_at,
            "last_seen_at": group.met[0].at,
            "experiences": list(dict.fromkeys(x.id for x in (typical, *group.items))),
            "conversations": list(dict.fromkeys(x.conversation_id for x in group.met))[:MAX_LINKED],
        }
    )
