"""Asks the model on behalf of one reflection: within the context and the budget, and metered."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.adapters.llm.client import Llm, Reply
from app.adapters.llm.errors import LlmOverflow, LlmTimeout, LlmUnavailable, refused
from app.core.runs import usage
from app.core.traces import budget
from app.core.traces.trace import Trace
from app.core.workspaces.actor import Actor
from app.features.reflection.models import Reflection
from app.kit.database.engine import Database
from app.kit.jobs import queue
from app.kit.messages import say, sentences
from app.kit.text import estimate_tokens

TRIED_AGAIN = say("The reflection will be tried again.")
MAX_TIMEOUTS = 30
LEAST_TRACE_TOKENS = 400

# Given the trace as it fits, the system and the user message.
Question = Callable[[Trace], tuple[str, str]]


def paying(reflection: Reflection) -> str | None:
    return reflection.run.limited_person if reflection.speaker != "reviewer" else None


def lack_of_budget(session: Session, actor: Actor, reflection: Reflection) -> str | None:
    """Why it has to wait. Neither one person nor runs that went well may use up the day's tokens."""
    if usage.is_budget_spent(session, actor):
        return usage.BUDGET_SPENT
    if (reflection.is_routine or reflection.run.imported) and usage.is_spare_budget_spent(
        session, actor
    ):
        return say("What is left of today's token budget is kept for runs that went wrong.")
    if usage.is_share_spent(session, actor, paying(reflection)):
        return say("This user's share of today's token budget is spent. It waits for midnight UTC.")
    return None


@dataclass
class Calls:
    db: Database
    llm: Llm
    seconds: float
    actor: Actor
    reflection: Reflection
    trace: Trace
    # It falls whenever the model's context turns out to be too small.
    trace_tokens: int

    def shown(self, question: Question) -> Trace:
        """The trace, cut to what the budget and the rest of the prompt leave."""
        tokens = self.trace_tokens
        if self.llm.prompt_tokens:
            rest = estimate_tokens("".join(question(self.trace))) - _size(self.trace)
            tokens = min(tokens, self.llm.prompt_tokens - rest)
        return budget.fit(self.trace, max(tokens, LEAST_TRACE_TOKENS))

    def ask(self, question: Question, *, temperature: float, as_json: bool = True) -> Reply:
        self.update(status="running")
        while True:
            shown = self.shown(question)
            try:
                reply = self.llm.complete(
                    *question(shown), temperature=temperature, as_json=as_json, seconds=self.seconds
                )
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
                self._wait(sentences(str(error), TRIED_AGAIN), error.retry_after)
            else:
                usage.meter(
                    self.db,
                    self.actor,
                    "reflection",
                    self.reflection.id,
                    reply,
                    person=paying(self.reflection),
                )
                if reply.refusal:
                    raise refused(reply.refusal)
                return reply

    def require_budget(self) -> None:
        with self.db.read() as session:
            reason = lack_of_budget(session, self.actor, self.reflection)
        if reason:
            self._wait(reason, usage.BUDGET_RECHECK_SECONDS)

    def update(self, **values: object) -> None:
        unfinished = sa.update(Reflection).filter_by(id=self.reflection.id, finished_at=None)
        with self.db.write(None) as session:
            session.execute(unfinished.values(values))

    def _wait(self, reason: str, seconds: float | None) -> NoReturn:
        self.update(status="queued", reason=reason)
        raise queue.Postpone(seconds)


def _size(trace: Trace) -> int:
    return estimate_tokens(budget.render(trace))
