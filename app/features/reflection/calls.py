"""Asks the model on behalf of one reflection: with as much of its trace as fits."""

from collections.abc import Callable
from dataclasses import dataclass

import sqlalchemy as sa

from app.adapters.llm.errors import BudgetSpent, LlmOverflow, LlmTimeout, LlmUnavailable
from app.adapters.llm.replies import T
from app.core.providers.asking import Llm, Prompt
from app.core.providers.budget import Purpose
from app.core.traces import budget
from app.core.traces.trace import Trace
from app.features.reflection.models import Reflection
from app.kit.database.engine import Database
from app.kit.messages import say, sentences
from app.kit.text import estimate_tokens

TRIED_AGAIN = say("The reflection will be tried again.")
MAX_TIMEOUTS = 30
LEAST_TRACE_TOKENS = 400

# Given the trace as it fits, the prompt.
Question = Callable[[Trace], Prompt]


def purpose_of(reflection: Reflection) -> Purpose:
    is_spare = reflection.is_routine or reflection.run.imported
    return Purpose.ROUTINE_REFLECTION if is_spare else Purpose.REFLECTION


def paying(reflection: Reflection) -> str | None:
    return reflection.run.limited_person if reflection.speaker != "reviewer" else None


@dataclass
class Calls:
    db: Database
    llm: Llm
    reflection: Reflection
    trace: Trace
    # It falls whenever the model's context turns out to be too small.
    trace_tokens: int

    def shown(self, question: Question) -> Trace:
        """The trace, cut to what the budget and the rest of the prompt leave."""
        tokens = self.trace_tokens
        if room := self.llm.client(purpose_of(self.reflection)).prompt_tokens:
            whole = question(self.trace)
            rest = estimate_tokens(f"{whole.system}{whole.user}") - _size(self.trace)
            tokens = min(tokens, room - rest)
        return budget.fit(self.trace, max(tokens, LEAST_TRACE_TOKENS))

    def ask(self, question: Question, reply_type: type[T]) -> T:
        purpose = purpose_of(self.reflection)
        while True:
            shown = self.shown(question)
            try:
                # It is not shown as running while it waits for tokens.
                self.llm.require_budget(purpose)
                self.update(status="running")
                return self.llm.ask(purpose, question(shown), reply_type)
            except LlmOverflow:
                self.trace_tokens = _size(shown) // 2
                if self.trace_tokens < LEAST_TRACE_TOKENS:
                    raise
            except LlmUnavailable as error:
                if isinstance(error, LlmTimeout):
                    # A call that times out may still be billed, so these can't go on for ever.
                    if self.reflection.timeouts + 1 >= MAX_TIMEOUTS:
                        raise
                    self.update(timeouts=self.reflection.timeouts + 1)
                again = None if isinstance(error, BudgetSpent) else TRIED_AGAIN
                self.update(status="queued", reason=sentences(str(error), again))
                raise

    def update(self, **values: object) -> None:
        unfinished = sa.update(Reflection).filter_by(id=self.reflection.id, finished_at=None)
        with self.db.write(None) as session:
            session.execute(unfinished.values(values))


def _size(trace: Trace) -> int:
    return estimate_tokens(budget.render(trace))
