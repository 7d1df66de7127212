"""A run counts once: which of the verdicts on it that is."""

from typing import Any, Literal, get_args

from pydantic import BaseModel

from app.kit.inputs import Outcome

# From least to most weight. A trace that arrives late must not undo the user's dislike.
Source = Literal["reflection", "trace", "follow_up", "complaint", "caller", "rating"]
_SOURCES: tuple[Source, ...] = get_args(Source)
# These can report a success as well. The others only ever notice failures.
REPORTING: tuple[Source, ...] = ("caller", "rating")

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
            inferred=decisive.inferred,
            bearing=earlier.bearing | self.bearing,
        )

    def adopts(self, lesson_id: str) -> bool:
        is_cleared = self.inferred and self.bearing.get(lesson_id) == "unrelated"
        if lesson_id in self.irrelevant or is_cleared:
            return False
        return self.outcome != "unknown" if self.adopted is None else lesson_id in self.adopted


def counting(by_source: dict[str, Any]) -> Verdict:
    verdict = Verdict()
    for source in _SOURCES:
        if source in by_source:
            given = by_source[source] | {"inferred": source not in REPORTING}
            verdict = Verdict.model_validate(given).after(verdict)
    return verdict
