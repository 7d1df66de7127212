"""Who said how a run went, and which of those verdicts counts. A run counts once."""

from collections.abc import Sequence
from typing import Any, Literal, get_args

import sqlalchemy as sa
from pydantic import BaseModel
from sqlalchemy.orm import Mapped, Session, mapped_column

from app.core.record.models import Run
from app.kit.database.columns import Base, Created, Id, child_of
from app.kit.inputs import Outcome

# From least to most weight. A trace that arrives late must not undo the user's dislike.
Source = Literal["reflection", "trace", "follow_up", "complaint", "caller", "rating", "reviewer"]
_SOURCES: tuple[Source, ...] = get_args(Source)
# These can report a success as well. The others only ever notice failures.
REPORTING: tuple[Source, ...] = ("caller", "rating", "reviewer")

Bearing = Literal["unrelated", "related", "misled"]


class Verdict(BaseModel):
    outcome: Outcome = "unknown"
    adopted: list[str] | None = None
    irrelevant: list[str] = []
    comment: str | None = None
    # A hint, such as a repeated question, moves confidence half as far.
    weak: bool = False
    # Nobody reported it: it was read from a crash, a repeated question or a complaint.
    inferred: bool = False
    # Its comment came through a trusted key.
    trusted: bool = False
    # By the id of a served lesson, reflection's word on what it had to do with the run.
    bearing: dict[str, Bearing] = {}

    def after(self, earlier: "Verdict") -> "Verdict":
        """This verdict laid over an earlier one. A bare dislike keeps what was said of each lesson."""
        irrelevant = (set(earlier.irrelevant) - set(self.adopted or ())) | set(self.irrelevant)
        decisive = earlier if self.outcome == "unknown" else self
        return Verdict(
            outcome=decisive.outcome,
            adopted=earlier.adopted if self.adopted is None else self.adopted,
            irrelevant=sorted(irrelevant),
            comment=decisive.comment,
            weak=decisive.weak,
            trusted=decisive.trusted,
            inferred=decisive.inferred,
            bearing=earlier.bearing | self.bearing,
        )

    def adopts(self, item_id: str) -> bool:
        is_cleared = self.inferred and self.bearing.get(item_id) == "unrelated"
        if item_id in self.irrelevant or is_cleared:
            return False
        return self.outcome != "unknown" if self.adopted is None else item_id in self.adopted


class StoredVerdict(Base):
    """One source's word on a run, as it was given. A later one is laid over it."""

    __tablename__ = "verdicts"

    id: Mapped[Id]
    run_id: Mapped[str] = child_of("runs", index=True)
    source: Mapped[Source] = mapped_column(sa.Text)
    app: Mapped[str]
    # A `Verdict`. None withdraws what the source had said.
    given: Mapped[dict[str, Any] | None]
    created_at: Mapped[Created]


Standing = dict[Source, Verdict]


def with_verdict(standing: Standing, source: Source, verdict: Verdict | None) -> Standing:
    others = {name: given for name, given in standing.items() if name != source}
    if verdict is None:
        return others
    return others | {source: verdict.after(standing.get(source, Verdict()))}


def standing_after(stored: Sequence[StoredVerdict]) -> Standing:
    standing: Standing = {}
    for row in stored:
        verdict = None if row.given is None else Verdict.model_validate(row.given)
        standing = with_verdict(standing, row.source, verdict)
    return standing


def standing_on(session: Session, run: Run) -> Standing:
    """What each source says of the run by now."""
    query = sa.select(StoredVerdict).filter_by(run_id=run.id).order_by(StoredVerdict.id)
    return standing_after(session.scalars(query).all())


def counting(standing: Standing) -> Verdict:
    verdict = Verdict()
    for source in _SOURCES:
        if source in standing:
            given = standing[source].model_copy(update={"inferred": source not in REPORTING})
            verdict = given.after(verdict)
    return verdict


def has_displeased(session: Session, run: Run) -> bool:
    """Whether it failed in its user's eyes, and did not merely crash."""
    return run.outcome == "failure" and (
        run.disliked or run.asked_again or "complaint" in standing_on(session, run)
    )
