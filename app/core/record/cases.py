"""A case is the moment before a mistake, kept so that it can be replayed."""

from dataclasses import replace
from itertools import takewhile
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, Session, mapped_column

from app.core.knowledge.models import Item
from app.core.record import messages, record, transcripts
from app.core.record.models import Run
from app.core.traces import budget
from app.core.traces.trace import OfferedTool, Step, Trace
from app.kit.clock import new_id
from app.kit.database.columns import JSON, Base, Created, Id, WorkspaceId
from app.kit.inputs import fields_of
from app.kit.text import as_text

_SAID = ("system", "user", "assistant")
# So many of the calls after a mistake are kept, for a replay to go on with their results.
MAX_LATER_CALLS = 20
# A request that is to be sent again is cut only beyond so many of a reflection's budgets.
REQUEST_BUDGETS = 4


class Case(Base):
    __tablename__ = "cases"
    __table_args__ = (
        sa.Index(None, "workspace_id", "run_id"),
        sa.Index(None, "workspace_id", "created_at"),
    )

    id: Mapped[Id]
    workspace_id: Mapped[WorkspaceId]
    # As on a lesson. None for a case that a person wrote.
    run_id: Mapped[str | None]
    run_label: Mapped[str | None]
    # What it is served depends on these.
    app: Mapped[str | None]
    domain: Mapped[str | None]
    # A redacted trace. Its last step is the mistake, and is empty if there was none.
    moment: Mapped[dict[str, Any]]
    what_went_wrong: Mapped[str]
    expected: Mapped[str | None]
    # The facts, examples and lessons that were learned from it.
    lesson_ids: Mapped[list[str]] = mapped_column(JSON, default=list)
    # A person made or kept it, so it does not expire.
    kept: Mapped[bool] = mapped_column(default=False)
    created_at: Mapped[Created]

    def note_lesson(self, id: str) -> None:
        self.lesson_ids = list(dict.fromkeys([*self.lesson_ids, id]))


def fitted(trace: Trace, tokens: int) -> Trace:
    return budget.fit(trace, tokens * (REQUEST_BUDGETS if trace.request else 1))


def as_sent(session: Session, run: Run, moment: Trace) -> Trace:
    """With the request of the call that asked for its last tool. The run's later ones may differ."""
    last = moment.steps[-1]
    for call in record.calls_of(session, run) if moment.request and last.tool else ():
        if call.layout and messages.laid_out(call.layout[-1:])[-1][1] >= last.number:
            made = transcripts.trace_of(session, call, context=0) or Trace()
            steps = [(step.number, step.tool) for step in made.steps]
            if made.request and (last.number, last.tool) in steps:
                prompt = list(takewhile(lambda step: step.role == "system", made.steps))
                return replace(
                    made,
                    steps=[*prompt, *(x for x in moment.steps if x.number > len(prompt))],
                    offered=made.offered or moment.offered,
                    start=0,
                    later=moment.later,
                )
    return moment


def at_moment(session: Session, run: Run, moment: Trace, what_went_wrong: str) -> Case:
    """The run's case at this moment, which is added if it is new."""

    def place(trace: Trace) -> object:
        return [(step.tool, step.arguments) for step in trace.steps[:-1] if step.tool]

    ours = sa.select(Case).filter_by(workspace_id=run.workspace_id, run_id=run.id)
    for case in session.scalars(ours):
        known = Trace.from_json(case.moment)
        if (known.question, place(known)) == (moment.question, place(moment)):
            return case
    case = Case(
        id=new_id(),
        workspace_id=run.workspace_id,
        run_id=run.id,
        run_label=run.label,
        app=run.served_app,
        domain=run.domain,
        moment=as_sent(session, run, moment).to_json(),
        what_went_wrong=what_went_wrong,
        lesson_ids=[],
    )
    session.add(case)
    return case


def follow_answer(session: Session, example: Item, answer: str) -> None:
    """The example is about to get this answer, so the cases that expect its old one do too."""
    if example.kind == "example" and answer != example.right_action:
        old = {"workspace_id": example.workspace_id, "expected": example.right_action}
        for case in session.scalars(sa.select(Case).filter_by(**old)).all():
            if example.id in case.lesson_ids:
                case.expected = answer


def without_mistake(moment: Trace) -> Trace:
    last = moment.steps[-1]
    return replace(moment, steps=[*moment.steps[:-1], Step("assistant", "", number=last.number)])


def _is_the_agents(step: Step) -> bool:
    return step.role in ("assistant", "tool")


def _with_tools_seen(trace: Trace) -> list[OfferedTool]:
    """Where the tools on offer are not known, those that were called stand in."""
    arguments: dict[str, dict[str, Any]] = {}
    for step in (step for step in trace.steps if step.tool):
        arguments.setdefault(str(step.tool), {}).update(
            {name: {} for name in fields_of(step.arguments)}
        )
    return trace.offered or [
        OfferedTool(name, parameters=as_text({"type": "object", "properties": properties}))
        for name, properties in arguments.items()
    ]


def moment_at(trace: Trace, number: int | None) -> Trace | None:
    """The run up to the agent's last step at or before that number. None if it can't be replayed."""
    own = [s for s in trace.steps if _is_the_agents(s) and s.number <= (number or 10**9)]
    if not own:
        return None
    before = [s for s in trace.steps if s.number < own[-1].number and (s.tool or s.role in _SAID)]
    # What the agent said as it made the call is part of that step.
    while before and before[-1].role == "assistant":
        before.pop()
    if not any(step.role == "user" for step in before):
        return None
    after = (step for step in trace.steps if step.number > own[-1].number)
    later = [x for x in takewhile(lambda x: x.role != "user", after) if x.tool and x.text]
    return replace(
        trace,
        steps=[*before, own[-1]],
        offered=_with_tools_seen(trace),
        start=0,
        later=later[:MAX_LATER_CALLS],
    )


def first_step(trace: Trace) -> Trace | None:
    """The moment of the agent's first step after the user's last message."""
    asked = max((step.number for step in trace.steps if step.role == "user"), default=0)
    later = [step for step in trace.steps if step.number > asked and _is_the_agents(step)]
    first = next((step for step in later[:2] if step.tool), later[0]) if later else None
    return moment_at(trace, first.number) if first else None
