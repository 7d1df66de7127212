"""The questions that left people without help, grouped by meaning and counted by people."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray
from sqlalchemy.orm import Session

from app.adapters.embeddings.interface import EmbeddingsUnavailable
from app.adapters.vectors import Matrix, unit
from app.core.knowledge.audience import Audience
from app.core.knowledge.models import Item
from app.core.record import observations, past
from app.core.record.models import UNANSWERED, Conversation, Run
from app.core.workspaces.actor import Actor
from app.features.insights import occurrences
from app.features.serving import knowledge, lessons
from app.kit.database.engine import Database
from app.kit.terms import keywords
from app.kit.text import fold, is_chinese
from app.search.scope import Scope
from app.search.scoring.situation import Situation
from app.search.searcher import Searcher
from app.search.stored_vectors import EmbeddedItem

MAX_RUNS = 5000
# Each is embedded, the first time.
MAX_WORDINGS = 300
# Two questions' likeness is that of their meaning, plus a share of that of their words. Two languages
# share no words, and get a constant instead. All three were tuned on the benchmark's `shop`.
WORDS_WEIGHT, ACROSS_LANGUAGES, SAME_QUESTION = 0.6, 0.15, 0.4
# Each costs a search.
MAX_CHECKED = 20
NEAREST = 3
MAX_LISTED = 10


class Asked(NamedTuple):
    run_id: str
    conversation_id: str
    person: str
    question: str
    app: str
    domain: str | None
    at: datetime


@dataclass(frozen=True)
class Gap:
    """One question in all its wordings, to one app and in one domain, as its answer will be."""

    # The most typical wording comes first, and of one wording the latest.
    asked: list[Asked]
    # What a human agent told one of them, in an imported log.
    human_reply: str | None = None

    @property
    def typical(self) -> Asked:
        return self.asked[0]

    @property
    def people(self) -> int:
        return len({x.person for x in self.asked})

    @property
    def last_asked_at(self) -> datetime:
        return max(x.at for x in self.asked)

    def after(self, answers: Iterable[datetime]) -> "Gap":
        """Whoever still got no help after the last answer shows that it is not enough."""
        last = max(answers, default=None)
        return Gap([x for x in self.asked if x.at > last]) if last else self


def most_asked(
    db: Database, searcher: Searcher, actor: Actor, since: datetime, app: str | None = None
) -> list[Gap]:
    """Those that most people asked come first."""
    if not (asked := _asked(db, actor, since, app)):
        return []
    taught = _taught(db, actor, since)
    # The owner may have reworded the question, so its example is known by the run.
    gaps = _ranked(
        gap.after(taught[x.run_id] for x in gap.asked if x.run_id in taught)
        for gap in _grouped(searcher, asked)
    )
    checked = (
        gap.after(_answered_at(db, searcher, actor, gap.typical)) for gap in gaps[:MAX_CHECKED]
    )
    listed = _ranked(checked)[:MAX_LISTED]
    with db.read() as session:
        return [replace(gap, human_reply=_human_reply(session, gap)) for gap in listed]


def _human_reply(session: Session, gap: Gap) -> str | None:
    replies = (past.human_reply(session, x.run_id) for x in gap.asked[:MAX_CHECKED])
    return next(filter(None, replies), None)


def _ranked(gaps: Iterable[Gap]) -> list[Gap]:
    still_open = (gap for gap in gaps if gap.asked)
    return sorted(still_open, key=lambda gap: (gap.people, gap.last_asked_at), reverse=True)


def _asked(db: Database, actor: Actor, since: datetime, app: str | None) -> list[Asked]:
    person = sa.func.coalesce(Conversation.end_user, Conversation.id)
    query = sa.select(
        Run.id, Run.conversation_id, person, Run.question, Run.app, Run.domain, Run.created_at
    ).join(Conversation)
    query = query.where(UNANSWERED, Run.workspace_id == actor.workspace_id, Run.question != "")
    is_recent = (Run.created_at >= since) | past.imported_since(actor.workspace_id, since)
    query = query.where(is_recent, *([Run.app == app] if app else []))
    with db.read() as session:
        rows = session.execute(query.order_by(Run.created_at.desc()).limit(MAX_RUNS))
        return list(map(Asked._make, rows))


def _taught(db: Database, actor: Actor, since: datetime) -> dict[str | None, datetime]:
    """By run, when it was given an example that is on."""
    query = sa.select(Item.run_id, Item.created_at).filter_by(
        workspace_id=actor.workspace_id, kind="example", status="active"
    )
    query = query.where(Item.created_at >= since, Item.run_id.is_not(None))
    with db.read() as session:
        return dict(session.execute(query.order_by(Item.created_at)).all())


def _grouped(searcher: Searcher, asked: Sequence[Asked]) -> list[Gap]:
    by_wording = defaultdict(list)
    for x in asked:
        by_wording[x.app, x.domain, fold(x.question)].append(x)
    wordings = _ranked(map(Gap, by_wording.values()))[:MAX_WORDINGS]
    questions = [wording.typical.question for wording in wordings]
    try:
        meaning = occurrences.similarity(searcher.model, [(x,) for x in questions], {})
    except EmbeddingsUnavailable:
        return wordings
    words = _shared_words(questions)
    other_language = _differ(list(map(is_chinese, questions)))
    similarity = meaning + WORDS_WEIGHT * words + np.float32(ACROSS_LANGUAGES) * other_language
    similarity[_differ([(x.typical.app, x.typical.domain) for x in wordings])] = -1
    people = np.array([wording.people for wording in wordings])
    gaps = []
    for group in occurrences.cluster(similarity, SAME_QUESTION):
        # By meaning alone, the most central is often a vague question that strayed in.
        echoes = words[np.ix_(group, group)] @ people[group]
        order = np.argsort(-echoes.round(3), kind="stable")
        gaps.append(Gap([x for at in order for x in wordings[group[at]].asked]))
    return gaps


def _shared_words(texts: Sequence[str]) -> Matrix:
    """The cosine of each two texts' keywords."""
    found = [keywords(text) for text in texts]
    columns = {word: at for at, word in enumerate(set().union(*found))}
    has = np.zeros((len(texts), len(columns)), np.float32)
    for row, words in zip(has, found, strict=True):
        row[[columns[word] for word in words]] = 1
    vectors = unit(has)
    return vectors @ vectors.T


def _differ(values: Sequence[object]) -> NDArray[np.bool_]:
    numbers = np.array([values.index(value) for value in values])
    return np.asarray(numbers[:, None] != numbers)


def _answered_at(db: Database, searcher: Searcher, actor: Actor, asked: Asked) -> list[datetime]:
    """For the nearest items on its subject that reach its asker, when each went on or was mended.

    `choose` would weigh every fact, and take several times as long.
    """
    as_app = replace(actor, name=asked.app, domains=None)
    scope = Scope.of(Audience.of(as_app, asked.domain, None))
    search = searcher.search(as_app, Situation.of(asked.question), is_repeated=True)

    def nearest(kind: str) -> list[EmbeddedItem]:
        ids = search.ranked(scope.of_kind(kind), NEAREST)[:NEAREST]
        return search.admitted(ids, search.load(ids), scope.of_kind(kind), NEAREST)

    ids = [x.item.id for x in search.matches(scope) if lessons.is_relevant(x, actor.rules)]
    stated = [*nearest("fact"), *nearest("example")]
    ids += [x.item.id for x in stated if knowledge.is_on_subject(search, x)]
    with db.read() as session:
        return [at for at, _ in observations.changed_at(session, ids).values()]
