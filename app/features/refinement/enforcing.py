"""Judges the replies to one call by the enforced items, in /refine's loop.

A lesson with a check is judged by its pattern. Any other item is judged by the evaluator.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlalchemy.exc import SQLAlchemyError

from app.adapters.llm.errors import LlmError
from app.core.knowledge import checks
from app.core.knowledge.models import Item
from app.core.knowledge.prompt import as_fact, cost_in_tokens
from app.core.knowledge.tool_names import Tools
from app.core.traces.trace import Step
from app.features.refinement.calls import Calls
from app.features.refinement.rounds import Rounds
from app.features.refinement.schemas import Round
from app.kit.masking import Mask
from app.kit.messages import say
from app.kit.text import shorten

MAX_JUDGED_CHARS = 20_000
# The evaluator's prompt and reply, with a short conversation.
EVALUATION_TOKENS = 600
DATABASE_AWAY = say("The database is unavailable.")


@dataclass(frozen=True)
class Verdict:
    # The reply's answer and calls.
    text: str
    broke: Sequence[Item] = ()
    # The tools of the calls that must not be made.
    forbidden: Sequence[str] = ()
    # Why the evaluator, which was needed, gave no word.
    unchecked: str | None = None


def _as_text(steps: Sequence[Step]) -> str:
    return "\n".join(f"{x.tool}({x.arguments or ''})" if x.tool else x.text for x in steps)


def _waiting(steps: Sequence[Step]) -> list[str]:
    """The tools that the app is asked to run."""
    return [step.tool for step in steps if step.tool and not step.text]


def tokens_to_judge(item: Item, *, by_pattern: bool | None = None) -> int:
    """About, for one reply."""
    is_free = bool(item.check) if by_pattern is None else by_pattern
    return 0 if is_free else int(round(EVALUATION_TOKENS + cost_in_tokens(item), -2))


def guarding(items: Sequence[Item], *tools: str) -> list[Item]:
    called = Tools(tools)
    return [item for item in items if any(map(called.has, item.guarded_tools))]


@dataclass
class Enforcement:
    calls: Calls
    # Masked, as `calls.conversation` is.
    question: str
    mask: Mask
    # Those that may apply, and of them the ones that the question is about.
    items: Sequence[Item]
    on_subject: Sequence[Item] = ()
    # The request makes the model call a tool, so its answer comes as one.
    answers_by_call: bool = False
    verdicts: list[Verdict] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.rounds = Rounds(self.calls, self.question, ())

    @property
    def best(self) -> int:
        """Which of the replies is to go out."""
        return next(at for at, x in enumerate(self.rounds.versions) if x is self.rounds.best)

    def _to_evaluate(self, steps: Sequence[Step]) -> list[Item]:
        """A fact bears only on what the user is told, so a bare call costs nothing for its sake."""
        has_answer = self.answers_by_call or any(x.text.strip() for x in steps if not x.tool)
        near = (item for item in self.on_subject if has_answer or item.kind == "lesson")
        bearing = dict.fromkeys([*guarding(self.items, *_waiting(steps)), *near])
        return [item for item in bearing if not item.check]

    def needs_model(self, steps: Sequence[Step]) -> bool:
        return bool(steps and self._to_evaluate(steps))

    def judge(self, steps: Sequence[Step], *, may_ask: bool = True) -> Verdict:
        """One more reply, as the steps of all its choices. It never raises for want of a model."""
        self.rounds.revisions = len(self.verdicts)
        version = self.rounds.add(_as_text(steps), by_model=False)
        verdict = self._by_pattern(steps, version.answer)
        if not verdict.forbidden and self.needs_model(steps):
            found = self._by_evaluator(steps, version, may_ask)
            verdict = Verdict(
                found.text, [*verdict.broke, *found.broke], found.forbidden, found.unchecked
            )
        if verdict.unchecked:
            # It had the note, and the others are known to be wrong.
            self.rounds.prefer(version)
        else:
            version.passed = not verdict.broke
            # Any answer is better than a call that can't go out.
            version.score = None if verdict.forbidden else version.score or 0
        self.verdicts.append(verdict)
        return verdict

    def _by_pattern(self, steps: Sequence[Step], text: str) -> Verdict:
        found = [(x, checks.broken_by(self.items, x.tool, x.arguments)) for x in steps if x.tool]
        broke = dict.fromkeys(item for _, items in found for item in items)
        # A call that comes with its result was run by the provider, and is past stopping.
        return Verdict(
            text, list(broke), [str(x.tool) for x, items in found if items and not x.text]
        )

    def _by_evaluator(self, steps: Sequence[Step], version: Round, may_ask: bool) -> Verdict:
        if not may_ask:
            return Verdict(version.answer, unchecked=DATABASE_AWAY)
        items, reply = self._to_evaluate(steps), shorten(version.answer, MAX_JUDGED_CHARS)
        rules = [self.mask.hide(as_fact(item)) for item in items]
        try:
            found = self.calls.evaluate_by_rules(self.question, self.mask.hide(reply), rules)
        except LlmError as error:
            return Verdict(version.answer, unchecked=str(error))
        except SQLAlchemyError:
            return Verdict(version.answer, unchecked=DATABASE_AWAY)
        version.score = found.score
        named = [item for number, item in enumerate(items, 1) if number in found.broken]
        broke = [] if found.passed else named or items
        # A lesson need not name the tool that breaks it. A wrong fact is no reason to stop a task.
        waiting = _waiting(steps) if any(x.kind == "lesson" for x in broke) else []
        return Verdict(version.answer, broke, [x for x in waiting if guarding(broke, x)] or waiting)
