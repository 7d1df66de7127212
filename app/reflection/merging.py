"""Decides what becomes of each lesson that the model wrote: new, merged or dropped."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError
from sqlalchemy.orm import Session

from app.access.actor import Actor
from app.db import now
from app.experiences import (
    comparison,
    confidence,
    gate,
    history,
    neighbours,
    repository,
    triggers,
    writing,
)
from app.experiences.models import Experience
from app.experiences.neighbours import Nearness
from app.reflection import checks
from app.reflection.models import Reflection
from app.reflection.schemas import Finding
from app.retrieval.prompt import inert
from app.retrieval.search import Scope
from app.runtime import Runtime
from app.text import as_text, fold, shorten
from app.traces.redaction import redact
from app.traces.trace import Trace


@dataclass
class Proposal:
    wrote: dict[str, str]
    dropped: str | None = None
    lesson: Experience | None = None
    suspicions: list[str] = field(default_factory=list)
    surveyed: dict[str, Nearness] = field(default_factory=dict)


def propose(
    rt: Runtime, actor: Actor, reflection: Reflection, trace: Trace, item: dict[str, Any]
) -> Proposal:
    """Check one lesson and look up its neighbours, before the workspace's lock is taken."""
    wrote = {
        name: shorten(redact(as_text(item.get(name))), 500)
        for name in history.WORDING
        if item.get(name)
    }
    try:
        written = checks.Written.model_validate(item)
    except ValidationError as error:
        first = error.errors()[0]
        return Proposal(wrote, f"Its {first['loc'][0]} is unusable: {first['msg']}.")
    if reason := checks.reason_to_drop(written, trace):
        return Proposal(wrote, reason)

    # Models echo a scene as it was listed: "tool_call（工具调用）".
    scene = actor.find_scene(fold(written.scene).partition("(")[0])
    facts = {
        "scene": scene or "other",
        "domain": reflection.domain,
        "run_id": reflection.run_id or reflection.id,
        "source_query": triggers.as_trigger(trace.task) or None,
    }
    lesson = writing.draft(
        actor,
        written.model_copy(update=facts),
        proposed_scene=None if scene else shorten(redact(written.scene), 60),
        reflection_id=reflection.id,
        fault_step=written.step,
    )
    for text in written.triggers[: checks.MAX_WRITTEN_TRIGGERS]:
        triggers.add(lesson, text, "written", cap=actor.rules.max_triggers, run_id=lesson.run_id)
    scope = Scope(statuses=neighbours.ALL_STATUSES, domains=list({lesson.domain, None}))
    surveyed = neighbours.survey(rt, actor, lesson, scope, compare_advice=True)
    return Proposal(wrote, None, lesson, checks.suspicions(written, trace), surveyed)


def keep(
    session: Session, actor: Actor, proposal: Proposal, trace: Trace, spent: Collection[str]
) -> Finding:
    """`spent` are the lessons for which this run is no evidence: served in it, or counted already."""
    if (lesson := proposal.lesson) is None:
        return Finding(result="dropped", reason=proposal.dropped, lesson=proposal.wrote)
    near = neighbours.current(
        session, actor, lesson.kind, dict.fromkeys(spent, Nearness()) | proposal.surveyed
    )
    repeated = [
        other
        for other, nearness in near
        if (
            other.domain == lesson.domain
            or other.id in spent
            or other.status == "rejected"
            or _is_quoted(other, trace)
        )
        and comparison.repeats(lesson, other, situation=nearness.situation, advice=nearness.advice)
    ]
    repeated.sort(key=lambda other: other.status != "active")
    known = repository.twin_of(session, actor, lesson) or next(iter(repeated), None)
    if known is None:
        writing.admit(
            session, actor, lesson, near, suspicions=proposal.suspicions, why="Reflection"
        )
        return Finding(result="created", id=lesson.id, lesson=proposal.wrote)

    keeper = known.merged_into and session.get(Experience, known.merged_into)
    if keeper and keeper.workspace_id == actor.workspace_id:
        known = keeper
    if known.status in ("rejected", "deleted"):
        reason = "It repeats a lesson that a reviewer rejected."
    elif known.id in spent or _is_quoted(known, trace):
        reason = "It repeats a lesson that this run was given or has taught already."
    elif "planted" in proposal.suspicions:
        reason = (
            "It repeats a lesson, but from a run with a planted instruction, which is no evidence."
        )
    else:
        _add_evidence(session, actor, known, lesson)
        return Finding(result="merged", id=known.id, lesson=proposal.wrote)
    return Finding(result="dropped", id=known.id, reason=reason, lesson=proposal.wrote)


def _is_quoted(lesson: Experience, trace: Trace) -> bool:
    """The run's prompt holds the lesson, though no retrieval under its run id is known."""
    advice, problem = fold(inert(lesson.right_action)), fold(inert(lesson.problem))
    in_prompt = any(advice in fold(inert(text)) for text in trace.texts("system"))
    return in_prompt or any(
        advice in text and problem in text for text in [fold(inert(" ".join(trace.texts())))]
    )


def _add_evidence(session: Session, actor: Actor, known: Experience, repeat: Experience) -> None:
    rules = actor.rules
    with history.change(
        session, actor, known, "evidence", "Another run taught the same", run_id=repeat.run_id
    ):
        known.evidence += 1
        if known.status == "archived":
            confidence.anchor(known, rules.default_confidence, now())
            gate.hold(known, [gate.reason("recurred")])
        else:
            current = (
                confidence.decayed(known, rules, now())
                if known.status == "active"
                else known.confidence
            )
            # Repetition alone never carries a lesson past the review threshold.
            confidence.anchor(
                known, confidence.stepped(current, rules.success_step, rules, reviewed=False), now()
            )
        if repeat.source_query:
            triggers.add(
                known, repeat.source_query, "written", cap=rules.max_triggers, run_id=repeat.run_id
            )
