"""Evaluate, revise, evaluate: the loop, and which version wins."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from app.core.runs import usage
from app.features.refinement import grounding
from app.features.refinement.calls import Calls
from app.features.refinement.schemas import Mode, Round


@dataclass
class Rounds:
    """Keeps every version as it comes, so that a failure at any step loses none."""

    calls: Calls
    query: str
    sources: Sequence[str]
    versions: list[Round] = field(default_factory=list)
    revisions: int = 0
    _unchecked_choice: Round | None = None

    @property
    def best(self) -> Round:
        """The version to return: one that passed, then the highest score, then the earliest."""
        return self._unchecked_choice or max(
            self.versions, key=lambda v: (bool(v.passed), -1 if v.score is None else v.score)
        )

    @property
    def improved(self) -> bool:
        return self.best is not self.versions[0] and self.best.score is not None

    def add(self, answer: str, *, by_model: bool) -> Round:
        self.versions.append(
            Round(answer=answer, usage=usage.total(self.calls.llm.replies[-1:] if by_model else []))
        )
        return self.versions[-1]

    def run(self, mode: Mode) -> None:
        if mode == "off":
            return
        self._evaluate(self.versions[0])
        limit = (
            min(self.calls.rules.max_revisions, 1)
            if mode == "light"
            else self.calls.rules.max_revisions
        )
        while not self.best.passed and self.revisions < limit:
            self.revisions += 1
            revision = self._revise(self.best)
            if mode == "full":
                self._evaluate(revision)
            elif not revision.unsupported:
                self._unchecked_choice = revision

    def _revise(self, version: Round) -> Round:
        issues = [*version.issues, *filter(None, [version.suggestion])] or ["It scored too low."]
        answer, rejected = self.calls.revise(self.query, version.answer, issues, self.sources)
        revision = self.add(answer, by_model=True)
        revision.rejected = rejected
        said = [text for message in self.calls.conversation for text in message.values()]
        revision.unsupported = grounding.unsupported(
            answer, [self.query, self.versions[0].answer, *self.sources, self.calls.lessons, *said]
        )
        return revision

    def _evaluate(self, version: Round) -> None:
        verdict = self.calls.evaluate(self.query, version.answer, self.sources)
        penalty = min(grounding.PENALTY * len(version.unsupported), grounding.MAX_PENALTY)
        version.score = max(verdict.score - penalty, 0)
        version.passed = (
            verdict.passed and not penalty and version.score >= self.calls.rules.pass_mark
        )
        version.issues = verdict.issues + [
            f"No source supports {figure}." for figure in version.unsupported
        ]
        version.suggestion = verdict.suggestion
        version.usage = usage.total(self.calls.llm.replies[-version.usage.calls - 1 :])
