"""Decides what becomes of each lesson that the model wrote: new, merged or dropped.

Only lessons that are equal after folding merge. Similar ones may differ in the word that matters.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa
from pydantic import ValidationError
from sqlalchemy.orm import Session

from app.core.lessons import admission, comparison, confidence, gate, history, repository, triggers
from app.core.lessons.comparison import Nearness
from app.core.lessons.models import Event, Lesson, ReviewReason
from app.core.lessons.prompt import inert
from app.core.traces.trace import Trace
from app.core.workspaces.actor import Actor
from app.features.curation import hygiene, neighbours
from app.features.reflection import checks
from app.features.reflection.models import Reflection
from app.features.reflection.schemas import Finding
from app.kit.clock import now
from app.kit.redaction import redact
from app.kit.text import as_text, fold, shorten
from app.kit.words import says_something
from app.search.scope import ALL_STATUSES, Scope
from app.search.searcher import Searcher


@dataclass
class Proposal:
    wrote: dict[str, str]
    dropped: str | None = None
    lesson: Lesson | None = None
    suspicions: list[str] = field(default_factory=list)
    surveyed: dict[str, Nearness] = field(default_factory=dict)


def propose(
    searcher: Searcher, actor: Actor, reflection: Reflection, trace: Trace, item: dict[str, Any]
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
        "source_query": triggers.as_trigger(trace.task) if says_something(trace.task) else None,
    }
    lesson = admission.draft(
        actor,
        written.model_copy(update=facts),
        proposed_scene=None if scene else shorten(redact(written.scene), 60),
        reflection_id=reflection.id,
        fault_step=written.step,
    )
    for text in written.triggers[: checks.MAX_WRITTEN_TRIGGERS]:
        triggers.learn(lesson, text, "written", cap=actor.rules.max_triggers, run_id=lesson.run_id)
    scope = Scope(statuses=ALL_STATUSES, domains=list({lesson.domain, None}))
    surveyed = neighbours.survey(searcher, actor, lesson, scope, compare_advice=True)
    return Proposal(wrote, None, lesson, checks.suspicions(written, trace), surveyed)


def keep(
    session: Session, actor: Actor, proposal: Proposal, trace: Trace, spent: Collection[str]
) -> Finding:
    """Store, merge or drop one lesson. `spent` are those that this run was served or has taught."""
    if (lesson := proposal.lesson) is None:
        return Finding(result="dropped", reason=proposal.dropped, lesson=proposal.wrote)
    near = neighbours.current(
        session, actor, lesson.kind, dict.fromkeys(spent, Nearness()) | proposal.surveyed
    )
    twin = repository.twin_of(session, actor, lesson)
    known = twin and _after_merges(session, twin)
    for other in [known] if known else [x for x, _ in near if comparison.rewords(lesson, x)]:
        if reason := _reason_not_to_repeat(other, trace, spent):
            return Finding(result="dropped", id=other.id, reason=reason, lesson=proposal.wrote)
    if known is None:
        doubts = [*map(gate.reason, proposal.suspicions), *_doubts_from(near, lesson)]
        admission.admit(session, actor, lesson, near, doubts=doubts, why="Reflection")
        return Finding(result="created", id=lesson.id, lesson=proposal.wrote)
    if "planted" in proposal.suspicions:
        reason = (
            "It repeats a lesson, but from a run with a planted instruction, which is no evidence."
        )
        return Finding(result="dropped", id=known.id, reason=reason, lesson=proposal.wrote)
    _add_evidence(session, actor, known, lesson)
    return Finding(result="merged", id=known.id, lesson=proposal.wrote)


def _after_merges(session: Session, twin: Lesson) -> Lesson:
    """The lesson that took this one in, unless that was an automatic merge of two that differ."""
    keeper = session.get(Lesson, twin.merged_into) if twin.merged_into else None
    if keeper is None or keeper.workspace_id != twin.workspace_id:
        return twin
    merges = sa.select(Event.actor).filter_by(lesson_id=twin.id, action="merged")
    was_automatic = session.scalar(merges.order_by(Event.version.desc())) == hygiene.ACTOR
    return twin if was_automatic and keeper.fingerprint != twin.fingerprint else keeper


def _reason_not_to_repeat(known: Lesson, trace: Trace, spent: Collection[str]) -> str | None:
    if known.status in ("rejected", "deleted"):
        return "It repeats a lesson that a reviewer rejected."
    if known.id in spent or _is_quoted(known, trace):
        return "It repeats a lesson that this run was given or has taught already."
    return None


def _doubts_from(near: Sequence[tuple[Lesson, Nearness]], lesson: Lesson) -> Iterator[ReviewReason]:
    """Reasons for review: it may correct an active lesson, or resembles one that is not active."""
    for other, nearness in near:
        if other.status == "active":
            if comparison.may_correct(lesson, other):
                yield gate.reason("conflict", other.id)
        elif comparison.look_alike(lesson, other, nearness) and (
            other.domain == lesson.domain or other.status == "rejected"
        ):
            yield gate.reason("look_alike")


def _is_quoted(lesson: Lesson, trace: Trace) -> bool:
    """The run's prompt holds the lesson, though no retrieval under its run id is known."""
    advice, problem = fold(inert(lesson.right_action)), fold(inert(lesson.problem))
    in_prompt = any(advice in fold(inert(text)) for text in trace.texts("system"))
    return in_prompt or any(
        advice in text and problem in text for text in [fold(inert(" ".join(trace.texts())))]
    )


def _add_evidence(session: Session, actor: Actor, known: Lesson, repeat: Lesson) -> None:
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
