"""When a policy changes: finds the other lessons on a new one's subject, and retires them."""

from pydantic import BaseModel, Field

from app.adapters.embeddings.interface import EmbeddingsUnavailable
from app.adapters.vectors import Matrix
from app.core.lessons import quantities, repository
from app.core.lessons.models import Lesson
from app.core.lessons.quantities import Quantity
from app.core.lessons.replies import ExperienceOut
from app.core.lessons.schemas import Edits
from app.core.workspaces.actor import Actor
from app.features.curation import editing, linking, neighbours
from app.kit.database.engine import Database
from app.kit.inputs import Input, Names, example
from app.kit.messages import say, sentences
from app.kit.terms import cosine
from app.kit.words import words
from app.search.scope import Scope
from app.search.scoring.features import Meaning
from app.search.scoring.situation import Situation
from app.search.searcher import Searcher
from app.search.writer import IndexWriter

CANDIDATES = 120
MAX_LISTED = 50
SAME_SUBJECT = 0.55
# Another figure in the same unit is a strong sign, so less closeness will do.
SAME_SUBJECT_WITH_A_FIGURE = 0.3


class Related(BaseModel):
    experience: ExperienceOut
    closeness: float
    other_figures: list[str] = Field(
        description="Its figures, as it writes them, that differ from this lesson's in the same unit."
    )


class Supersede(Input):
    model_config = example(other_ids=["the id of another experience"])

    other_ids: Names = Field(min_length=1, max_length=200)


def _texts(lesson: Lesson) -> tuple[str, str]:
    return lesson.problem, lesson.right_action


def _figures(lesson: Lesson) -> dict[Quantity, str]:
    return quantities.in_text("\n".join(_texts(lesson)))


def _closeness(first: str, second: str, meaning: Meaning | None) -> float:
    by_meaning = meaning.cosine(first, second) if meaning else 0.0
    return max(cosine(words(first), words(second)), by_meaning)


def find(db: Database, searcher: Searcher, actor: Actor, id: str) -> list[Related]:
    """Those of any kind that are served or waiting. Those with another figure come first."""
    with db.read() as session:
        lesson = repository.get(session, actor, id)
    apps = neighbours.apps_served(db, actor, lesson)
    others: dict[str, Lesson] = {}
    vectors: dict[str, Matrix] = {}
    for text in _texts(lesson):
        search = searcher.search(actor, Situation.of(text))
        for kind in ("lesson", "correction", "fact", "example"):
            for item in search.neighbours(
                Scope(kind, ("active", "pending"), apps=apps), CANDIDATES
            ):
                others[item.lesson.id] = item.lesson
                vectors |= item.vectors
    others.pop(id, None)
    try:
        vectors |= zip(_texts(lesson), searcher.model.embed(_texts(lesson)), strict=True)
        meaning = Meaning(vectors, searcher.model.calibration())
    except EmbeddingsUnavailable:
        meaning = None
    found = filter(None, (_as_related(lesson, other, meaning) for other in others.values()))
    return sorted(found, key=lambda x: (not x.other_figures, -x.closeness))[:MAX_LISTED]


def _as_related(lesson: Lesson, other: Lesson, meaning: Meaning | None) -> Related | None:
    ours = _figures(lesson)
    units = {quantity.unit for quantity in ours}
    differing = [text for q, text in _figures(other).items() if q.unit in units and q not in ours]
    closeness = max(
        _closeness(first, second, meaning) for first in _texts(lesson) for second in _texts(other)
    )
    if closeness < (SAME_SUBJECT_WITH_A_FIGURE if differing else SAME_SUBJECT):
        return None
    return Related(
        experience=ExperienceOut.model_validate(other),
        closeness=round(closeness, 2),
        other_figures=differing,
    )


def supersede(
    db: Database,
    writer: IndexWriter,
    actor: Actor,
    id: str,
    request: Supersede,
    edits: Edits | None = None,
) -> Lesson:
    """All are retired, or none. `edits` are made to the lesson in the same act."""
    edits = edits or Edits()
    why = say("{link} {lesson}", link=say("supersedes"), lesson=" ".join(request.other_ids))
    why = sentences(why, edits.note) if edits.note else why
    with editing.editing(
        db,
        writer,
        actor,
        id,
        "linked",
        why,
        seen=edits.version,
        keep_measurement=edits.keep_measurement,
    ) as (
        session,
        lesson,
    ):
        editing.apply_changes(session, actor, lesson, edits.changes())
        for other_id in dict.fromkeys(request.other_ids):
            linking.supersede(session, actor, lesson, repository.get(session, actor, other_id))
    writer.wait_for(actor.workspace_id, request.other_ids)
    return lesson
