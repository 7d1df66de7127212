"""The runs in which a mistake was made, and which of them say the same in other words."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.adapters.vectors import Matrix, unit
from app.core.record.cases import Case
from app.core.record.models import Conversation, Run
from app.core.record.observations import Observation
from app.core.record.verdicts import StoredVerdict
from app.core.workspaces.actor import Actor
from app.features.learning.models import Reflection
from app.kit.database.engine import Database
from app.kit.text import is_chinese
from app.search.embedding_model import EmbeddingModel

SAME_TOPIC = 0.45
MAX_REFLECTIONS = 5000
MAX_TAUGHT = 1000
_RUN: tuple[Any, ...] = (
    Run.id,
    Run.conversation_id,
    sa.func.coalesce(Conversation.end_user, Conversation.id),
    Run.created_at,
    Run.imported,
)


def similarity(
    model: EmbeddingModel, rows: Sequence[tuple[str, ...]], known: Mapping[str, Matrix]
) -> Matrix:
    """Between rows of texts, such as a fault and its remedy. `known` has vectors by text.

    Raises EmbeddingsUnavailable.
    """
    texts = list({text for row in rows for text in row})
    embedded = {**known, **model.embed_for_report([text for text in texts if text not in known])}
    centred = model.calibration().centre(
        np.array([embedded[x] for x in texts]), list(map(is_chinese, texts))
    )
    position = {text: at for at, text in enumerate(texts)}
    vectors = unit(
        centred[np.array([[position[text] for text in row] for row in rows])].sum(axis=1)
    )
    return model.calibration().rescale(vectors @ vectors.T)


def cluster(similarity: Matrix, floor: float = SAME_TOPIC) -> list[list[int]]:
    """Average linkage. Each group starts with its most central member; larger groups come first."""
    groups = {i: [i] for i in range(len(similarity))}
    between = similarity.astype(np.float32)
    np.fill_diagonal(between, -np.inf)
    while len(groups) > 1:
        first, second = divmod(int(between.argmax()), len(between))
        if between[first, second] < floor:
            break
        sizes = len(groups[first]), len(groups[second])
        between[first] = between[:, first] = np.average(
            between[[first, second]], axis=0, weights=sizes
        )
        between[second] = between[:, second] = -np.inf
        groups[first] += groups.pop(second)
    return sorted(
        (_central_first(group, similarity) for group in groups.values()), key=len, reverse=True
    )


def _central_first(group: Sequence[int], similarity: Matrix) -> list[int]:
    return [group[i] for i in np.argsort(-similarity[np.ix_(group, group)].sum(axis=1))]


class Occurrence(NamedTuple):
    item_id: str
    run_id: str
    conversation_id: str
    # Without a user, a conversation stands for one.
    person: str
    at: datetime
    imported: bool
    # The items that a model says this one repeats in other words.
    repeats: tuple[str, ...] = ()


def since(db: Database, actor: Actor, start: datetime, app: str | None) -> list[Occurrence]:
    """Those that were learned of since then. An imported run may be much older."""
    ours = (Run.workspace_id == actor.workspace_id) & (Run.app == app if app else sa.true())
    with db.read() as session:
        ways = _reflected, _taught, _watched
        return list({found for way in ways for found in way(session, actor, start, ours)})


def _reflected(
    session: Session, actor: Actor, start: datetime, ours: sa.ColumnElement[bool]
) -> Iterator[Occurrence]:
    failed = (
        sa.select(Reflection.findings, Reflection.outcome, *_RUN)
        .join(Reflection.run)
        .join(Conversation)
    )
    failed = failed.where(
        Reflection.workspace_id == actor.workspace_id,
        Reflection.created_at >= start,
        Reflection.status == "done",
        Reflection.outcome != "success",
        ours,
    )
    latest = failed.order_by(Reflection.created_at.desc()).limit(MAX_REFLECTIONS)
    nothing_new = {}
    for findings, outcome, *run in session.execute(latest):
        taught = {x["id"]: tuple(x.get("repeats", ())) for x in findings if x["id"]}
        yield from (Occurrence(id, *run)._replace(repeats=taught[id]) for id in taught)
        if outcome == "failure" and not taught:
            nothing_new[run[0]] = run
    # Reflection does not write again what the run was given. It says which of that bore on it.
    told = sa.select(StoredVerdict.run_id, StoredVerdict.given).filter_by(source="reflection")
    for run_id, given in session.execute(told.where(StoredVerdict.run_id.in_(nothing_new))):
        bearing = (given or {}).get("bearing", {})
        yield from (
            Occurrence(id, *nothing_new[run_id]) for id in bearing if bearing[id] == "related"
        )


def _taught(
    session: Session, actor: Actor, start: datetime, ours: sa.ColumnElement[bool]
) -> Iterator[Occurrence]:
    """A reviewer gave the right answer, which needs no reflection."""
    kept = sa.select(Case.run_id, Case.lesson_ids).filter_by(
        workspace_id=actor.workspace_id, kept=True
    )
    kept = kept.where(Case.created_at >= start, Case.run_id.is_not(None))
    taught = dict(session.execute(kept.order_by(Case.id.desc()).limit(MAX_TAUGHT)).all())
    runs = sa.select(*_RUN).join(Conversation).where(Run.id.in_(taught), ours)
    # An unanswered question is counted with all who asked it, and not again as one person's mistake.
    for run in session.execute(runs.where(Run.outcome == "failure", ~Run.unanswered)):
        yield from (Occurrence(id, *run) for id in taught[run.id])


def _watched(
    session: Session, actor: Actor, start: datetime, ours: sa.ColumnElement[bool]
) -> Iterator[Occurrence]:
    """A check, the reader or the evaluator saw it, whether or not anyone complained."""
    missed = sa.select(Observation.item_id, Observation.created_at, *_RUN).select_from(Observation)
    missed = missed.where(
        Observation.workspace_id == actor.workspace_id, Observation.result == "missed"
    )
    missed = missed.join(Run).join(Conversation).where(Observation.created_at >= start, ours)
    for id, at, *run in session.execute(
        missed.order_by(Observation.created_at.desc()).limit(MAX_REFLECTIONS)
    ):
        yield Occurrence(id, *run)._replace(at=at)
