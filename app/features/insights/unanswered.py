"""The questions that are often asked, and for which the store has nothing."""

from collections import Counter
from dataclasses import replace
from datetime import datetime
from itertools import islice
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import aliased

from app.core.record.addresses import Address
from app.core.record.models import Run
from app.core.record.retrievals import Retrieval
from app.core.workspaces.actor import Actor
from app.features.insights.schemas import Unanswered
from app.features.serving import knowledge, lessons
from app.features.serving.choosing import choose
from app.kit.database.engine import Database
from app.kit.terms import keywords, wording_overlap
from app.search.scoring.situation import Situation
from app.search.searcher import Searcher

RECENT_QUESTIONS = 2000
MAX_GROUPS = 200
SAME_QUESTION = 0.6
# That a question has, and that it shares with another wording of it.
FEWEST_KEYWORDS = 2
# Each costs a search.
MAX_CHECKED = 20
MAX_LISTED = 10

_earlier = aliased(Run)
# A later message may be a correction, or make no sense by itself.
OPENING = ~sa.exists().where(
    Run.id == Retrieval.run_id,
    _earlier.conversation_id == Run.conversation_id,
    _earlier.created_at < Run.created_at,
)


class Asked(NamedTuple):
    question: str
    app: str
    domain: str | None


def often_asked(
    db: Database, searcher: Searcher, actor: Actor, since: datetime, *among: sa.ColumnElement[bool]
) -> list[Unanswered]:
    """The most frequent come first. One drops out as soon as something would be served for it."""
    frequent = _grouped(_without_a_lesson(db, actor, since, *among)).most_common(MAX_CHECKED)
    still_open = (
        Unanswered(question=asked.question, count=count)
        for asked, count in frequent
        if count > 1 and not _is_answered_now(searcher, actor, asked)
    )
    return list(islice(still_open, MAX_LISTED))


def _without_a_lesson(
    db: Database, actor: Actor, since: datetime, *among: sa.ColumnElement[bool]
) -> list[Asked]:
    query = sa.select(Retrieval.query, Retrieval.app, Retrieval.domain).where(
        Retrieval.workspace_id == actor.workspace_id, Retrieval.relevant == 0, *among
    )
    latest = query.where(Retrieval.created_at >= since).order_by(Retrieval.created_at.desc())
    with db.read() as session:
        return [Asked(*row) for row in session.execute(latest.limit(RECENT_QUESTIONS))]


def _grouped(asked: list[Asked]) -> Counter[Asked]:
    """A group goes by its commonest wording, where that was last asked."""
    latest = {x.question: x for x in reversed(asked)}
    groups: Counter[Asked] = Counter()
    counts = dict(Counter(x.question for x in asked).most_common(MAX_GROUPS))
    words = {question: set(keywords(question)) for question in counts}
    for question, count in counts.items():
        if len(words[question]) >= FEWEST_KEYWORDS:
            near = (
                x for x in groups if len(words[x.question] & words[question]) >= FEWEST_KEYWORDS
            )
            alike = (x for x in near if wording_overlap(x.question, question) >= SAME_QUESTION)
            groups[next(alike, latest[question])] += count
    return groups


def _is_answered_now(searcher: Searcher, actor: Actor, asked: Asked) -> bool:
    """A fact counts only if it is on the subject, since all facts are served while they fit."""
    rules = actor.rules.model_copy(update={"shadow_mode": False})
    as_app = replace(actor, name=asked.app, rules=rules, domains=None)
    search = searcher.search(as_app, Situation.of(asked.question), is_repeated=True)
    found = choose(search, Address(domain=asked.domain))
    # What fits and is still undecided is a pinned lesson.
    if (
        found.lessons
        or found.examples
        or any(lessons.is_relevant(x, rules) for x in found.considered)
    ):
        return True
    facts = search.load([item.id for item in found.facts]).values()
    return any(knowledge.is_on_subject(search, item) for item in facts)
