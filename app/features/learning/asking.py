"""What a reflection reads, and how the model is asked about it, with as much of the trace as fits."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel, OnErrorOmit, field_validator
from sqlalchemy.orm import Session

from app.adapters.llm.errors import BudgetSpent, LlmOverflow, LlmTimeout, LlmUnavailable
from app.adapters.llm.replies import T
from app.core.knowledge.models import Item
from app.core.knowledge.prompt import describe, without_blocks
from app.core.providers.asking import Llm, Prompt
from app.core.providers.budget import Purpose
from app.core.record import record, transcripts
from app.core.record.models import Call, Run
from app.core.record.verdicts import Bearing
from app.core.traces import budget
from app.core.traces.trace import Trace
from app.core.workspaces.actor import Actor
from app.features.learning import worth
from app.features.learning.checks import OrNone, StepNumber
from app.features.learning.known import Known
from app.features.learning.models import Reflection
from app.kit.database.engine import Database
from app.kit.inputs import Folded
from app.kit.messages import say, sentences
from app.kit.prompting import Prompts
from app.kit.text import as_text, estimate_tokens, is_chinese

_prompts = Prompts(__file__)

_WHOLE = ({"problem", "right_action"}, {"text"}, {"question", "answer"})
Fault = Literal["agent", "user", "outage", "none"]
TRIED_AGAIN = say("The reflection will be tried again.")
MAX_TIMEOUTS = 30
LEAST_TRACE_TOKENS = 400

# Given the trace as it fits, the prompt.
Question = Callable[[Trace], Prompt]


def trace_of(session: Session, reflection: Reflection) -> Trace | None:
    """None once the text has expired."""
    if (trace := transcripts.trace_of(session, reflection.call)) is None:
        return None
    if reflection.context:
        earlier = transcripts.steps_at(session, reflection.run.conversation_id, reflection.context)
        trace = trace.after(earlier)
    if not reflection.feedback:
        return trace
    # Another call may have reworded the answer before the user saw it.
    is_gateways = reflection.call.way_in == "gateway"
    if is_gateways and (shown := transcripts.answer_of(session, reflection.run)) not in (
        "",
        trace.answer,
    ):
        trace = trace.followed_by("assistant", shown)
    return trace.followed_by("feedback", reflection.feedback)


def _trace_known_as(session: Session, workspace_id: int, id: str) -> Trace | None:
    if (reflection := session.get(Reflection, id)) and reflection.workspace_id == workspace_id:
        return trace_of(session, reflection)
    if (call := session.get(Call, id)) and call.workspace_id == workspace_id:
        return transcripts.trace_of(session, call)
    run = session.get(Run, id)
    calls = record.calls_of(session, run) if run and run.workspace_id == workspace_id else ()
    return transcripts.trace_of(session, calls[-1]) if calls else None


def traces_of(session: Session, actor: Actor, ids: Collection[str | None]) -> dict[str, Trace]:
    """The traces that have not expired, by the id of a reflection or of a run."""
    found = {id: _trace_known_as(session, actor.workspace_id, id) for id in ids if id}
    return {id: trace for id, trace in found.items() if trace}


class ServedVerdict(BaseModel):
    """The model's word on a lesson that the agent had been given."""

    lesson: int
    relevant: bool
    misled: Annotated[bool | None, OrNone] = None

    @property
    def bearing(self) -> Bearing:
        return "misled" if self.misled else "related" if self.relevant else "unrelated"


class Withdrawal(BaseModel):
    stored: str
    quote: str


class Answer(BaseModel):
    experiences: list[dict[str, Any]]
    cause: Annotated[str | None, OrNone] = None
    step: StepNumber = None
    fault: Annotated[Annotated[Fault, Folded] | None, OrNone] = None
    served: Annotated[list[OnErrorOmit[ServedVerdict]] | None, OrNone] = None
    withdraw: Annotated[list[OnErrorOmit[Withdrawal]] | None, OrNone] = None

    @field_validator("experiences", mode="before")
    @classmethod
    def _listed(cls, value: object) -> object:
        return [value] if isinstance(value, dict) else value

    @field_validator("experiences")
    @classmethod
    def _one_is_whole(cls, items: list[dict[str, Any]]) -> list[dict[str, Any]]:
        if items and not any(fields <= item.keys() for item in items for fields in _WHOLE):
            raise ValueError("none has all the fields of its kind")
        return items


def without_lessons(trace: Trace) -> Trace:
    """Left in, our own lessons would come back as the run's evidence."""
    return replace(trace, steps=[replace(s, text=without_blocks(s.text)) for s in trace.steps])


def has_users_words(outcome: str, trace: Trace) -> bool:
    """Whether the user may have made something known, and not only asked."""
    is_reaction = len(trace.texts("user", "feedback")) > 1 and worth.went_wrong(trace, outcome)
    return outcome == "told" or bool(is_reaction)


def question(
    actor: Actor,
    outcome: str,
    served: Sequence[Item],
    known: Known,
    trace: Trace,
    recurring: Collection[int] = (),
) -> Prompt:
    chinese = is_chinese(" ".join(trace.texts("user", "feedback") or trace.texts())[:4000])
    kind = (
        "told"
        if outcome == "told"
        else "failure"
        if worth.went_wrong(trace, outcome)
        else "success"
    )
    system = _prompts.render(
        f"{kind}.{'zh' if chinese else 'en'}.md",
        limit=actor.rules.max_lessons_per_run,
        scenes=[f"{slug}（{label}）" if chinese else slug for slug, label in actor.scenes.items()],
        served=served,
        has_reaction=has_users_words(outcome, trace),
        has_own=bool(known.own),
    )
    user = _prompts.render(
        "run.md",
        chinese=chinese,
        served=[" ".join(describe(lesson, chinese=chinese)) for lesson in served],
        trace=budget.render(trace),
        outcome=outcome,
        afterwards=as_text(known.afterwards or None),
        stored=known.lines,
        recurring=recurring,
    )
    # The second look is the guard against what was planted in the run.
    return Prompt(system, user, temperature=0.2, tries=3, ignores_echoes=False)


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
