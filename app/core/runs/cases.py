"""A case is the moment before a mistake, kept so that a lesson can be tried on it."""

from dataclasses import replace
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from app.core.traces.trace import OfferedTool, Step, Trace
from app.kit.database.columns import Base, Created, Id, WorkspaceId
from app.kit.inputs import fields_of
from app.kit.text import as_text

_SAID = ("system", "user", "assistant")


class Case(Base):
    __tablename__ = "cases"
    __table_args__ = (
        sa.Index(None, "experience_id"),
        sa.Index(None, "workspace_id", "run_id"),
        sa.Index(None, "workspace_id", "created_at"),
    )

    id: Mapped[Id]
    workspace_id: Mapped[WorkspaceId]
    lesson_id: Mapped[str] = mapped_column("experience_id")
    # The run's `citation`.
    run_id: Mapped[str]
    # A redacted trace, whose last step is the mistake.
    moment: Mapped[dict[str, Any]]
    what_went_wrong: Mapped[str]
    created_at: Mapped[Created]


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
    return replace(trace, steps=[*before, own[-1]], offered=_with_tools_seen(trace), start=0)


def first_step(trace: Trace) -> Trace | None:
    """The moment of the agent's first step after the user's last message."""
    asked = max((step.number for step in trace.steps if step.role == "user"), default=0)
    later = [step for step in trace.steps if step.number > asked and _is_the_agents(step)]
    first = next((step for step in later[:2] if step.tool), later[0]) if later else None
    return moment_at(trace, first.number) if first else None
