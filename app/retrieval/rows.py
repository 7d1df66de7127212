"""Reads the lessons that an index proposed, each with its vectors."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import Any

import sqlalchemy as sa

from app.db import Database
from app.experiences import triggers
from app.experiences.models import Experience
from app.retrieval.features import prepare
from app.retrieval.models import LessonVectors
from app.retrieval.terms import PREPARED_TEXTS

# Places for ids come in blocks, so that a few statements serve every count.
BLOCK = 12


@cache
def _lessons(places: int) -> sa.Select[Any]:
    of_model = (LessonVectors.experience_id == Experience.id) & (
        LessonVectors.model == sa.bindparam("model")
    )
    return (
        sa.select(*triggers.SERVED_COLUMNS, LessonVectors.packed)
        .outerjoin(LessonVectors, of_model)
        .where(Experience.id.in_([sa.bindparam(f"id{i}") for i in range(places)]))
    )


def prepare_newest(db: Database) -> None:
    """Fill the scorer's cache of words, so that the first queries after a start are quick too."""
    newest = (
        sa.select(*triggers.SERVED_COLUMNS)
        .where(Experience.status == "active")
        .order_by(Experience.id.desc())
        .limit(PREPARED_TEXTS // 2)
    )
    with db.read() as session:
        lessons = session.execute(newest.execution_options(yield_per=500))
        prepare(islice(texts_of(lessons), PREPARED_TEXTS))


def texts_of(lessons: Iterable[Any]) -> Iterator[str]:
    return (text for x in lessons for text in (*triggers.all_texts(x), triggers.advice(x)))


def load(db: Database, ids: Sequence[str], model: str) -> dict[str, Any]:
    if not ids:
        return {}
    padded = [*ids, *[ids[0]] * (-len(ids) % BLOCK)]
    rows = db.run(
        _lessons(len(padded)), model=model, **{f"id{i}": id for i, id in enumerate(padded)}
    )
    return {row.id: row for row in rows}
