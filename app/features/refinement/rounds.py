"""Evaluate, revise, evaluate: the loop, what a revision may rely on, and which version wins."""

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import sqlalchemy as sa

from app.adapters.dify import DifyClient
from app.core.record import usage
from app.core.workspaces.models import DifyConnection
from app.features.refinement.calls import Calls
from app.features.refinement.schemas import Mode, Round
from app.kit.database.engine import Database
from app.kit.text import fold

_NOT_A_CLAIM = re.compile(
    r"(?m)^\W{0,6}\d{1,2}[.)、](?!\d)|\[[A-Z_]+_\d+\]|\(\d\)|[Ss]tep \d+|第\d+步"
)
_FIGURE = re.compile(r"\d+(?:,\d{3})*(?:[./-]\d+)*")
_CHINESE_DATE = re.compile(r"(?<=\d) ?[年月] ?(?=\d)")
PENALTY = 10
MAX_PENALTY = 30
KNOWLEDGE_SECONDS = 10


def _figures(text: str) -> list[str]:
    return _FIGURE.findall(_CHINESE_DATE.sub("-", fold(text)))


def _canonical(figure: str) -> str:
    """1,000 is 1000, 2.80 is not 2.8 (they may be versions), 3.0 is 3, and 03/05 is 3-5."""
    parts = re.split("[/-]", figure.replace(",", ""))
    return "-".join(re.sub(r"^0+(?=\d)|(?:\.0++){1,8}$", "", part) for part in parts)


def unsupported(revision: str, sources: Iterable[str]) -> list[str]:
    known = {_canonical(figure) for source in sources for figure in _figures(source)}
    # A date supports its year and its day, and version 2.8.1 supports "2.8".
    known |= {part for figure in known for part in figure.split("-")}
    known |= {figure.rsplit(".", 1)[0] for figure in known if figure.count(".") > 1}
    known |= {
        part
        for figure in known
        if figure.count("-") == 2
        for part in (figure.split("-", 1)[1], figure.rsplit("-", 1)[0])
    }
    claimed = _figures(_NOT_A_CLAIM.sub(" ", revision))
    return list(dict.fromkeys(figure for figure in claimed if _canonical(figure) not in known))


def passages(
    db: Database, workspace_id: int, query: str, domain: str | None, deadline: float
) -> Iterator[str]:
    ours = sa.select(DifyConnection).filter_by(workspace_id=workspace_id)
    with db.read() as session:
        connections = session.scalars(ours.order_by(DifyConnection.id)).all()
    for connection in connections:
        if connection.dataset_id and connection.domain in (None, domain):
            seconds = min(KNOWLEDGE_SECONDS, max(deadline - time.monotonic(), 0.01))
            with DifyClient(connection.base_url, connection.api_key, seconds) as dify:
                yield from dify.passages(connection.dataset_id, query)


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

    def prefer(self, unchecked: Round) -> None:
        self._unchecked_choice = unchecked

    def may_revise(self, most: int | None = None) -> bool:
        limit = self.calls.rules.max_revisions
        return self.best.passed is False and self.revisions < min(limit, most or limit)

    def run(self, mode: Mode) -> None:
        if mode == "off":
            return
        self._evaluate(self.versions[0])
        while self.may_revise(1 if mode == "light" else None):
            self.revisions += 1
            revision = self._revise(self.best)
            if mode == "full":
                self._evaluate(revision)
            elif not revision.unsupported:
                self.prefer(revision)

    def _revise(self, version: Round) -> Round:
        issues = [*version.issues, *filter(None, [version.suggestion])] or ["It scored too low."]
        answer, rejected = self.calls.revise(self.query, version.answer, issues, self.sources)
        revision = self.add(answer, by_model=True)
        revision.rejected = rejected
        said = [text for message in self.calls.conversation for text in message.values()]
        revision.unsupported = unsupported(
            answer, [self.query, self.versions[0].answer, *self.sources, self.calls.lessons, *said]
        )
        return revision

    def _evaluate(self, version: Round) -> None:
        verdict = self.calls.evaluate(self.query, version.answer, self.sources)
        penalty = min(PENALTY * len(version.unsupported), MAX_PENALTY)
        version.score = max(verdict.score - penalty, 0)
        version.passed = (
            verdict.passed and not penalty and version.score >= self.calls.rules.pass_mark
        )
        version.issues = verdict.issues + [
            f"No source supports {figure}." for figure in version.unsupported
        ]
        version.suggestion = verdict.suggestion
        version.usage = usage.total(self.calls.llm.replies[-version.usage.calls - 1 :])
