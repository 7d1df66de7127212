"""Shows the suggestions that are still worth offering, and takes a reviewer's decision."""

import difflib
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Annotated, Literal

import sqlalchemy as sa
from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from app.core.knowledge.models import Event, Item
from app.core.record import sources
from app.core.record.models import Run
from app.core.workspaces.actor import Actor
from app.core.workspaces.models import Workspace
from app.core.workspaces.rules import Rules
from app.features.insights.models import AppPrompt, Suggestion
from app.features.learning.models import Reflection
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.errors import NotFound
from app.kit.inputs import Folded, Input, Name, example

_ADVICE = ("wrong_action", "right_action")
LOOK_BACK = timedelta(days=30)
MAX_LISTED = 100


def is_outdated(session: Session, suggestion: Suggestion) -> bool:
    """It is an open rule, and a lesson behind it has since been reworded or is no longer served."""
    if suggestion.kind != "prompt" or suggestion.status != "open":
        return False
    cited = session.scalars(sa.select(Item).where(Item.id.in_(suggestion.sources)))
    lessons = {x.id: x for x in cited}
    shared = (x for x in lessons.values() if not x.is_private)
    served = {x.id for x in shared if x.status == "active" and not x.has_expired(now())}
    # One that was merged into another of them still has its say.
    if any(served.isdisjoint((x.id, x.merged_into)) for x in lessons.values()):
        return True
    since = sa.select(Event.item_id, Event.before).where(
        Event.item_id.in_(lessons), Event.created_at >= suggestion.created_at
    )
    # The earliest change comes last, and has the words from which the rule was written.
    written_from = {
        (id, name): before[name]
        for id, before in session.execute(since.order_by(Event.version.desc()))
        for name in _ADVICE
        if before and name in before
    }
    return any(getattr(lessons[id], name) != text for (id, name), text in written_from.items())


def stands_for(known: Suggestion, other: Suggestion) -> bool:
    """Whether both are about the same mistake, and the known one makes the other needless."""
    shared = len({*known.sources} & {*other.sources})
    if known.kind != other.kind or 2 * shared < min(len(known.sources), len(other.sources)):
        return False
    # A dismissal holds for every app, and so does a rule that was applied without naming one.
    is_settled = known.status == "dismissed" or (known.status == "applied" and not known.app)
    # One for a named app is preferred to one for all, since it is fitted to that app's prompt.
    return is_settled or other.app in (known.app, "")


class SuggestRequest(Input):
    model_config = example(system_prompt="You are the assistant of a web shop.")

    app: Name | None = Field(None, description="Only the mistakes of the app with this name.")
    system_prompt: str | None = Field(None, max_length=50_000, description="Kept for later passes.")


class Decision(Input):
    model_config = example(status="applied")

    status: Annotated[Literal["open", "applied", "dismissed"], Folded]


class Frequency(BaseModel):
    occurrences: int
    runs: int


class SuggestionOut(BaseModel):
    id: str
    kind: str
    app: str | None
    status: str
    title: str
    text: str
    diff: str
    lessons: list[str]
    runs: list[str]
    applied_at: datetime | None
    before: Frequency | None = Field(description="In the 30 days before it was applied.")
    after: Frequency | None


def _diff(system_prompt: str, suggestion: Suggestion) -> str:
    if suggestion.replaces and suggestion.replaces in system_prompt:
        edited = system_prompt.replace(suggestion.replaces, suggestion.text, 1)
    else:
        # The rule may be in the prompt that was sent since.
        system_prompt = system_prompt.replace(suggestion.text, "").rstrip()
        edited = f"{system_prompt}\n{suggestion.text}".lstrip("\n")
    return "\n".join(
        list(
            difflib.unified_diff(system_prompt.splitlines(), edited.splitlines(), n=2, lineterm="")
        )[3:]
    )


def _frequency(
    session: Session, suggestion: Suggestion, start: datetime, end: datetime
) -> Frequency:
    def within(model: type[Run | Reflection]) -> list[sa.ColumnElement[bool]]:
        ours = [model.workspace_id == suggestion.workspace_id, model.created_at.between(start, end)]
        return ours + ([model.app == suggestion.app] if suggestion.app else [])

    runs, cited = (
        sa.select(sa.func.count()).where(*within(Run), ~Run.imported),
        set(suggestion.sources),
    )
    if suggestion.kind == "prompt":
        done = sa.select(Reflection.findings).filter_by(status="done")
        taught = session.scalars(done.where(*within(Reflection), Reflection.outcome != "success"))
        occurrences = sum(any(f["id"] in cited for f in found) for found in taught)
        runs = runs.where(Run.has_trace)
    else:
        occurrences = session.scalar(runs.where(Run.id.in_(cited))) or 0
    return Frequency(runs=session.scalar(runs) or 0, occurrences=occurrences)


def _active_lessons(session: Session, suggestion: Suggestion) -> list[str]:
    active = sa.select(Item.id).where(Item.id.in_(suggestion.sources), Item.status == "active")
    return sorted(session.scalars(active), key=suggestion.sources.index)


def _describe(session: Session, suggestion: Suggestion) -> SuggestionOut:
    is_rule, applied = suggestion.kind == "prompt", suggestion.applied_at
    stored = session.get(AppPrompt, (suggestion.workspace_id, suggestion.app))
    return SuggestionOut(
        id=suggestion.id,
        kind=suggestion.kind,
        app=suggestion.app or None,
        status=suggestion.status,
        title=suggestion.title,
        text=suggestion.text,
        diff=_diff(stored.text if stored else "", suggestion) if is_rule else "",
        lessons=_active_lessons(session, suggestion) if is_rule else [],
        runs=[] if is_rule else list(sources.labels(session, suggestion.sources).values()),
        applied_at=applied,
        before=applied and _frequency(session, suggestion, applied - LOOK_BACK, applied),
        after=applied and _frequency(session, suggestion, applied, now()),
    )


def listed(
    db: Database, actor: Actor, *, dismissed: bool = False, only_open: bool = False
) -> list[SuggestionOut]:
    """The open and the applied ones, newest first. `only_open` gives those that await a decision."""
    statuses = ["dismissed"] if dismissed else ["open"] if only_open else ["open", "applied"]
    ours = sa.select(Suggestion).filter_by(workspace_id=actor.workspace_id)
    with db.read() as session:
        stored = session.scalars(ours.order_by(Suggestion.id.desc())).all()
        current = [x for x in stored if not is_outdated(session, x)]
        wanted = [x for x in current if x.status in statuses and not _is_repeat(x, current)]
        return [_describe(session, suggestion) for suggestion in wanted[:MAX_LISTED]]


def _is_repeat(suggestion: Suggestion, others: Sequence[Suggestion]) -> bool:
    return suggestion.status == "open" and any(
        x.app != suggestion.app and stands_for(x, suggestion) for x in others
    )


def decide(db: Database, actor: Actor, id: str, decision: Decision) -> SuggestionOut:
    """Applying a dimension adds it to the workspace's rules, which takes an admin."""
    with db.write(actor.workspace_id) as session:
        suggestion = session.get(Suggestion, id)
        if suggestion is None or suggestion.workspace_id != actor.workspace_id:
            raise NotFound(
                "There is no such suggestion.", "List them with GET /suggestions.", field="id"
            )
        if decision.status != suggestion.status:
            if suggestion.kind == "dimension" and "applied" in (decision.status, suggestion.status):
                _set_dimension(session, actor, suggestion, wanted=decision.status == "applied")
            suggestion.status = decision.status
            suggestion.applied_at = now() if decision.status == "applied" else None
        return _describe(session, suggestion)


def _set_dimension(session: Session, actor: Actor, suggestion: Suggestion, *, wanted: bool) -> None:
    actor.require("admin")
    workspace = session.get_one(Workspace, actor.workspace_id)
    dimensions = [x for x in workspace.rules.get("dimensions", []) if x["name"] != suggestion.title]
    dimensions += [{"name": suggestion.title, "description": suggestion.text}] if wanted else []
    rules = Rules.model_validate(workspace.rules | {"dimensions": dimensions})
    workspace.rules = rules.model_dump(mode="json", exclude_defaults=True)
