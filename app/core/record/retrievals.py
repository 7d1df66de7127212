"""What a run was served, and the experiments that this took its conversation into."""

from collections.abc import Sequence
from typing import Any, Literal, TypedDict

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, Session, mapped_column, relationship

from app.core.knowledge.models import Item
from app.core.knowledge.repository import mentions
from app.core.record.models import Run
from app.kit.database.columns import JSON, Base, Created, Id, WorkspaceId, child_of

MAX_A_CONVERSATION = 200

Decision = Literal[
    "served",
    "not_relevant",
    "ruled_out",
    "selector_declined",
    "domain_first",
    "near_copy",
    "no_room",
    "conflict",
    "shadow_mode",
    "withheld",
    "pending",
    "expired",
    "archived",
    "rejected",
    "other_app",
    "other_step",
    "other_domain",
    "other_scene",
]


class Assignment(TypedDict):
    """A conversation's side in one experiment."""

    experiment: int
    rate: float
    withheld: bool


class Choice(TypedDict):
    """A lesson that a retrieval chose, whether it was then served or withheld."""

    id: str
    score: float
    decision: Decision
    side: Assignment | None


class Judgement(TypedDict):
    """The selector's answer: the ids of the lessons that apply, and the request in its words."""

    apply: list[str]
    question: str


class ToJudge(TypedDict):
    """A retrieval that the scorer was unsure of."""

    conversation: list[dict[str, str]]
    tool_call: str | None
    # The scorer's, by lesson id.
    scores: dict[str, float]
    judgement: Judgement | None


class Retrieval(Base):
    __tablename__ = "retrievals"
    __table_args__ = (sa.Index(None, "workspace_id", "created_at"),)

    id: Mapped[Id]
    workspace_id: Mapped[WorkspaceId]
    run_id: Mapped[str] = child_of("runs", index=True)
    app: Mapped[str]
    # Empty where its text is not kept.
    query: Mapped[str]
    domain: Mapped[str | None]
    chosen: Mapped[list[Choice]] = mapped_column(JSON)
    # Its conversation's side in the experiment on the lessons as a whole.
    overall: Mapped[Assignment | None] = mapped_column(JSON)
    fact_set_id: Mapped[str | None]
    # With whatever else the gateway has left in the prompt from earlier turns.
    examples: Mapped[list[str] | None] = mapped_column(JSON)
    # Of its lessons and examples, by id.
    versions: Mapped[dict[str, int] | None] = mapped_column(JSON)
    relevant: Mapped[int]
    served: Mapped[int]
    by_knowledge_api: Mapped[bool]
    milliseconds: Mapped[float]
    # Kept until the selector's job has drawn hints from it.
    to_judge: Mapped[ToJudge | None] = mapped_column(JSON)
    created_at: Mapped[Created]

    run: Mapped[Run] = relationship()


class FactSet(Base):
    """The facts of one prompt, stored once for all the retrievals that had just these."""

    __tablename__ = "fact_sets"

    # A digest of the ids and their versions.
    id: Mapped[str] = mapped_column(primary_key=True)
    workspace_id: Mapped[WorkspaceId]
    ids: Mapped[list[str]] = mapped_column(JSON)
    versions: Mapped[dict[str, int] | None] = mapped_column(JSON)


class Serving(Base):
    """A lesson was in a run's prompt."""

    __tablename__ = "servings"
    __table_args__ = (sa.Index(None, "experience_id", "run_id"), {"sqlite_with_rowid": False})

    run_id: Mapped[str] = child_of("runs", primary_key=True)
    item_id: Mapped[str] = mapped_column("experience_id", primary_key=True)
    # What the run's verdict did to the lesson, so that a later one can take it back.
    step: Mapped[dict[str, Any] | None]


class Enrolment(Base):
    """A conversation entered an experiment with this retrieval."""

    __tablename__ = "enrolments"
    __table_args__ = (sa.Index(None, "subject", "experiment", "rate", "withheld", "outcome"),)

    retrieval_id: Mapped[str] = child_of("retrievals", primary_key=True)
    # A lesson's id, or `holdout.overall_id`.
    subject: Mapped[str] = mapped_column(primary_key=True)
    experiment: Mapped[int]
    rate: Mapped[str]
    withheld: Mapped[bool]
    # A known user enters each experiment once.
    end_user: Mapped[str | None] = mapped_column(index=True)
    # It follows from the verdicts on the conversation's runs since.
    outcome: Mapped[str] = mapped_column(default="unknown")


_OF_RUN = sa.select(Retrieval).filter_by(run_id=sa.bindparam("id")).order_by(Retrieval.created_at)


def of_run(session: Session, run_id: str) -> Sequence[Retrieval]:
    return session.scalars(_OF_RUN, {"id": run_id}).all()


def served_in(retrievals: Sequence[Retrieval]) -> dict[str, str]:
    """Each lesson that was served, with the query that brought it."""
    return {
        item["id"]: retrieval.query
        for retrieval in retrievals
        for item in retrieval.chosen
        if item["decision"] == "served"
    }


def of_conversation(session: Session, conversation_id: str) -> Sequence[Retrieval]:
    """The first of those that chose a lesson, oldest first."""
    chose = sa.select(Retrieval).join(Run).where(Retrieval.relevant > 0)
    first = chose.where(Run.conversation_id == conversation_id).order_by(Retrieval.created_at)
    return session.scalars(first.limit(MAX_A_CONVERSATION)).all()


def facts_served(session: Session, retrievals: Sequence[Retrieval]) -> list[str]:
    sets = (session.get(FactSet, x.fact_set_id) for x in retrievals if x.fact_set_id)
    return list(dict.fromkeys(id for found in sets if found for id in found.ids))


def all_served(session: Session, run: Run) -> set[str]:
    """Of every kind. The gateway leaves in a prompt what the conversation's earlier turns had."""
    same = Run.conversation_id == run.conversation_id if run.by_gateway else Run.id == run.id
    theirs = sa.select(Retrieval).join(Run).where(same, Run.created_at <= run.created_at)
    logged = session.scalars(theirs.order_by(Run.created_at.desc()).limit(MAX_A_CONVERSATION)).all()
    examples = (id for retrieval in logged for id in retrieval.examples or ())
    return {*served_in(logged), *facts_served(session, logged), *examples}


def last_knowledge(session: Session, conversation_id: str) -> list[str]:
    """The ids of the facts and examples that the conversation last had."""
    theirs = sa.select(Retrieval).join(Run).where(Run.conversation_id == conversation_id)
    latest = session.scalars(theirs.order_by(Retrieval.created_at.desc()).limit(1)).all()
    return [*facts_served(session, latest), *(id for x in latest for id in x.examples or ())]


def runs_with(item: Item) -> sa.Select[str]:
    """The ids of the runs that were served this fact, pinned lesson or example."""
    sets = sa.select(FactSet.id).filter_by(workspace_id=item.workspace_id)
    had_it = Retrieval.fact_set_id.in_(sets.where(mentions(FactSet.ids, item.id)))
    ours = sa.select(Retrieval.run_id).filter_by(workspace_id=item.workspace_id)
    return ours.where(had_it | mentions(Retrieval.examples, item.id))
