"""A run counts once: which of the verdicts on it that is."""

from typing import Any, Literal

from pydantic import BaseModel

from app.kit.inputs import Outcome

# From least to most weight. A trace that arrives late must not undo the user's dislike.
Source = Literal["trace", "follow_up", "caller", "rating"]
_SOURCES: tuple[Source, ...] = ("trace", "follow_up", "caller", "rating")


class Verdict(BaseModel):
    outcome: Outcome = "unknown"
    adopted: list[str] | None = None
    irrelevant: list[str] = []
    comment: str | None = None
    # A hint, such as a repeated question, moves confidence half as far.
    weak: bool = False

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
        )

    def adopts(self, lesson_id: str) -> bool:
        if lesson_id in self.irrelevant:
            return False
        return self.outcome != "unknown" if self.adopted is None else lesson_id in self.adopted


def counting(by_source: dict[str, Any]) -> Verdict:
    verdict = Verdict()
    for source in _SOURCES:
        if source in by_source:
            verdict = Verdict.model_validate(by_source[source]).after(verdict)
    return verdict
