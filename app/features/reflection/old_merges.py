"""Merges that an earlier version made on similarity alone, for a reviewer to undo or confirm.

Hygiene archived one lesson in favour of another. Reflection counted a new lesson as evidence for
a stored one, and only its finding has the words.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Annotated, Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel, Field
from sqlalchemy.orm import Session, aliased

from app.core.lessons import admission, changes, gate, history, links, repository, triggers
from app.core.lessons.models import Event, Lesson
from app.core.lessons.replies import ExperienceOut
from app.core.lessons.schemas import LessonContent
from app.core.workspaces.actor import Actor
from app.features.curation import hygiene, linking
from app.features.reflection.models import Reflection
from app.kit.database.engine import Database
from app.kit.errors import NotFound
from app.kit.inputs import Folded, Input, example
from app.kit.messages import say
from app.kit.text import digest
from app.search.writer import IndexWriter

MAX_LISTED = 200


class Merge(BaseModel):
    id: str
    by: Literal["hygiene", "reflection"]
    lesson: dict[str, Any] = Field(description="The wording that was merged away.")
    into: ExperienceOut


class MergeDecision(Input):
    model_config = example(decision="undo")

    decision: Annotated[Literal["undo", "keep"], Folded]


@dataclass(frozen=True)
class _ByHygiene:
    copy: Lesson
    keeper: Lesson

    def describe(self) -> Merge:
        wording = {name: text for name in history.WORDING if (text := getattr(self.copy, name))}
        into = ExperienceOut.model_validate(self.keeper)
        return Merge(id=self.copy.id, by="hygiene", lesson=wording, into=into)

    def keep(self, session: Session, actor: Actor) -> None:
        history.note(
            session, actor, self.copy, "merged", say("Into {lesson}", lesson=self.keeper.id)
        )

    def undo(self, session: Session, actor: Actor) -> Lesson:
        copy, keeper = self.copy, self.keeper
        with (
            changes.routine(
                session, actor, keeper, "unmerged", say("From {lesson}", lesson=copy.id)
            ),
            changes.routine(
                session, actor, copy, "unmerged", say("From {lesson}", lesson=keeper.id)
            ),
        ):
            linking.bring_back(session, actor, keeper, copy)
            links.join(keeper, copy, "distinct")
        return copy


@dataclass(frozen=True)
class _ByReflection:
    reflection: Reflection
    position: int
    keeper: Lesson

    @property
    def _wrote(self) -> dict[str, Any]:
        return dict(self.reflection.findings[self.position]["lesson"])

    def describe(self) -> Merge:
        id, into = (
            digest(self.reflection.id, self.position),
            ExperienceOut.model_validate(self.keeper),
        )
        return Merge(id=id, by="reflection", lesson=self._wrote, into=into)

    def _note(self, **changes: object) -> None:
        findings = list(self.reflection.findings)
        findings[self.position] = findings[self.position] | changes
        self.reflection.findings = findings

    def keep(self, session: Session, actor: Actor) -> None:
        self._note(checked=True)

    def undo(self, session: Session, actor: Actor) -> Lesson:
        keeper, run_id = self.keeper, self.reflection.run.citation
        with changes.routine(
            session, actor, keeper, "unmerged", say("A run had taught something else")
        ):
            keeper.evidence = max(keeper.evidence - 1, 1)
            triggers.forget_run(keeper, run_id, "written")
        facts: dict[str, Any] = {
            "scene": keeper.scene,
            "domain": self.reflection.domain,
            "run_id": run_id,
        }
        lesson = admission.draft(
            actor,
            LessonContent.model_construct(**self._wrote | facts),
            reflection_id=self.reflection.id,
            reviewed=False,
            needs_hints=True,
        )
        if twin := repository.twin_of(session, actor, lesson):
            self._note(id=twin.id, checked=True)
            return twin
        # It may be the correction of the lesson that took it in, so it waits beside that one.
        doubts = [gate.reason("unmerged", keeper.id)]
        admission.admit(session, actor, lesson, [], doubts=doubts, why=say("A merge was undone"))
        self._note(result="created", id=lesson.id)
        return lesson


def _by_hygiene(session: Session, actor: Actor) -> Iterator[_ByHygiene]:
    keeper = aliased(Lesson)
    merged = sa.select(Event.actor).where(Event.lesson_id == Lesson.id, Event.action == "merged")
    last_merger = merged.order_by(Event.version.desc()).limit(1).scalar_subquery()
    pairs = sa.select(Lesson, keeper).join(keeper, keeper.id == Lesson.merged_into)
    pairs = pairs.where(
        Lesson.workspace_id == actor.workspace_id,
        keeper.workspace_id == actor.workspace_id,
        Lesson.status == "archived",
        keeper.status != "deleted",
        Lesson.fingerprint != keeper.fingerprint,
        last_merger == hygiene.ACTOR,
    )
    return (_ByHygiene(*pair) for pair in session.execute(pairs.order_by(Lesson.id)).all())


def _by_reflection(session: Session, actor: Actor) -> Iterator[_ByReflection]:
    ours = sa.select(Reflection).filter_by(workspace_id=actor.workspace_id, status="done")
    # Versions that write a diagnosis never merge on similarity, so those need no reading.
    old = ours.where(
        Reflection.diagnosis.is_(None), repository.mentions(Reflection.findings, '"merged"')
    )
    for reflection in session.scalars(old.order_by(Reflection.id)).all():
        for position, finding in enumerate(reflection.findings):
            if finding["result"] == "merged" and not finding.get("checked"):
                with suppress(NotFound):
                    keeper = repository.get(session, actor, finding["id"])
                    if not history.is_worded_as(keeper, finding["lesson"]):
                        yield _ByReflection(reflection, position, keeper)


def _merges(session: Session, actor: Actor) -> Iterator[_ByHygiene | _ByReflection]:
    yield from _by_hygiene(session, actor)
    yield from _by_reflection(session, actor)


def listed(db: Database, actor: Actor) -> list[Merge]:
    with db.read() as session:
        return [merge.describe() for merge in islice(_merges(session, actor), MAX_LISTED)]


def decide(
    db: Database, writer: IndexWriter, actor: Actor, id: str, request: MergeDecision
) -> Lesson:
    """Returns the lesson that is back, or the one that stays."""
    with db.write(actor.workspace_id) as session:
        merge = next((m for m in _merges(session, actor) if m.describe().id == id), None)
        if merge is None:
            raise NotFound("There is no such merge.", "List them with GET /merges.", field="id")
        if request.decision == "keep":
            merge.keep(session, actor)
            return merge.keeper
        lesson = merge.undo(session, actor)
    writer.wait_for(actor.workspace_id, [lesson.id, merge.keeper.id])
    return lesson
