"""Stores what a reflection came to. The workspace's lock must be held."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.knowledge import changes, gate, triggers
from app.core.knowledge.models import Item, TriggerKind
from app.core.record import cases
from app.core.record.models import Run
from app.core.record.verdicts import Verdict
from app.core.traces.trace import Trace
from app.core.workspaces.actor import Actor
from app.features.feedback import reader
from app.features.feedback import service as feedback
from app.features.learning import known, merging, worth
from app.features.learning.asking import Answer, without_lessons
from app.features.learning.models import Reflection
from app.features.learning.proposals import Proposal
from app.features.learning.schemas import Diagnosis, Finding
from app.kit import personal
from app.kit.clock import now
from app.kit.jobs import queue
from app.kit.messages import say, sentences
from app.kit.redaction import redact
from app.kit.text import shorten


@dataclass(frozen=True)
class Outcome:
    trace: Trace
    answer: Answer
    proposals: Sequence[Proposal]
    personal_values: Collection[str]
    # The ids of the lessons that the run was given, as they were numbered for the model.
    served: Sequence[str]
    # By id, the query that brought each.
    queries: Mapping[str, str]


def gives_way(lesson: Item, reflection: Reflection) -> bool:
    """Whether an earlier try of this reflection left it waiting, and nothing has touched it since."""
    is_untouched = lesson.status == "pending" and lesson.version == 1 and lesson.said_by < 2
    return is_untouched and lesson.reflection_id == reflection.id


def store(session: Session, actor: Actor, reflection: Reflection, outcome: Outcome) -> None:
    earlier = _findings_that_stand(session, actor, reflection)
    spent = {*outcome.queries, *_taught_in_this_conversation(session, reflection)}
    quotations = (reflection.diagnosis or {}).get("quotations", {}).copy()
    findings = []
    action = "taught" if reflection.speaker == "reviewer" else "learned"
    with changes.apply(
        session, actor, action, say("Reflection"), run_id=reflection.run_id
    ) as change:
        withdrawn = [
            x for x in outcome.answer.withdraw or () if known.withdraw(change, reflection, x.stored)
        ]
        if withdrawn and not any(proposal.item for proposal in outcome.proposals):
            change.action = "withdrawn"
        for proposal in outcome.proposals:
            findings.append(merging.keep(change, reflection, proposal, outcome.trace, spent))
            spent |= {findings[-1].id} if findings[-1].id else set()
    has_secret = any(x.verdict and x.verdict.confidential for x in outcome.proposals)
    for proposal, finding in zip(outcome.proposals, findings, strict=True):
        if finding.result != "dropped" and proposal.quotation:
            quotations[finding.id] = proposal.quotation
        # A test is replayed without its user, and so would fail.
        is_for_all = proposal.item is not None and not proposal.item.for_user
        # One that is replayed for an item beside a secret would show that to the models.
        may_be_test = is_for_all and (proposal.is_private or not has_secret)
        if finding.id and finding.result != "dropped" and proposal.item and may_be_test:
            _keep_case(session, actor, reflection, outcome, finding.id, proposal.item.fault_step)
    related = _judge_served(session, actor, reflection, outcome)
    if reflection.outcome == "failure" and all(x.result == "dropped" for x in findings):
        # The mistake came back. There is nothing new to learn, but a new moment to test.
        repeated = [x.id for x in findings if x.id and x.id in outcome.queries]
        for id in repeated or related:
            _keep_case(session, actor, reflection, outcome, id, outcome.answer.step)

    answer = outcome.answer
    cause = answer.cause and shorten(redact(answer.cause), 1000)
    diagnosis = Diagnosis(cause=cause, step=answer.step, fault=answer.fault, quotations=quotations)
    reflection.diagnosis, reflection.first_answer = diagnosis.model_dump(), None
    reflection.findings = [finding.model_dump() for finding in (*earlier, *findings)]
    shared = (
        x
        for x, p in zip(findings, outcome.proposals, strict=True)
        if not (p.item and p.item.for_user)
    )
    repeats = any(finding.id and finding.result != "created" for finding in shared)
    reflection.is_repeat = repeats and not earlier and reflection.outcome not in ("success", "told")
    reflection.status, reflection.finished_at = "done", now()
    reflection.reason = sentences(
        say("The user took back what they had said.") if withdrawn else None,
        None
        if withdrawn and not findings
        else _summary([f.reason for f in findings if f.reason], len(findings)),
    )


def _keep_case(
    session: Session,
    actor: Actor,
    reflection: Reflection,
    outcome: Outcome,
    id: str,
    step: int | None,
) -> None:
    trace = cases.fitted(without_lessons(outcome.trace), actor.rules.trace_token_budget)
    complaint = reader.last_in(trace)
    moment = cases.moment_at(trace, step or (complaint.number if complaint else None))
    if moment and worth.went_wrong(trace, reflection.outcome):
        reactions = [*trace.texts("evaluation", "feedback"), complaint.text if complaint else ""]
        told = " ".join(filter(None, [redact(outcome.answer.cause or ""), *reactions]))
        cases.at_moment(session, reflection.run, moment, shorten(told, 2000)).note_lesson(id)
    if gate.reason("untried") in session.get_one(Item, id).review_reasons:
        queue.enqueue(session, actor.workspace_id, "first_trial", id)


def _findings_that_stand(session: Session, actor: Actor, reflection: Reflection) -> list[Finding]:
    """What an earlier try kept. Its lessons that still wait are withdrawn, to be judged afresh."""
    standing = []
    for finding in map(Finding.model_validate, reflection.findings):
        lesson = session.get(Item, finding.id) if finding.id else None
        if lesson and gives_way(lesson, reflection):
            with changes.routine(
                session, actor, lesson, "deleted", say("Its run was reflected on again")
            ):
                gate.settle(lesson, "deleted")
        elif finding.result != "dropped":
            standing.append(finding)
    session.flush()
    return standing


def _taught_in_this_conversation(session: Session, reflection: Reflection) -> set[str]:
    """One user who says a thing twice has not made it recur."""
    others = sa.select(Reflection.findings).join(Reflection.run)
    lists = session.scalars(others.where(Run.conversation_id == reflection.run.conversation_id))
    return {finding["id"] for findings in lists for finding in findings if finding["id"]}


def _judge_served(
    session: Session, actor: Actor, reflection: Reflection, outcome: Outcome
) -> list[str]:
    """Apply the model's word on the lessons that the run was given. Returns those that bore on it."""
    numbered = dict(enumerate(outcome.served, 1))
    bearing = {
        numbered[v.lesson]: v.bearing for v in outcome.answer.served or () if v.lesson in numbered
    }
    if bearing:
        feedback.judge(session, actor, reflection.run, "reflection", Verdict(bearing=bearing))
    for id, word in bearing.items():
        lesson = session.get_one(Item, id)
        if lesson.status == "active" and (word == "unrelated" or reflection.outcome == "success"):
            kind: TriggerKind = "counter" if word == "unrelated" else "learned"
            query = personal.masked(outcome.queries[id], outcome.personal_values)
            run_id = reflection.run_id
            with changes.routine(
                session, actor, lesson, "trigger", say("Reflection"), run_id=run_id
            ):
                triggers.learn(lesson, query, kind, cap=actor.rules.max_triggers, run_id=run_id)
    return [id for id, word in bearing.items() if word == "related"]


def _summary(dropped: list[str], written: int) -> str:
    if not written:
        return say("The model found nothing to learn.")
    kept = say("Kept {kept} of {written}.", kept=written - len(dropped), written=written)
    return sentences(kept, *(say("Dropped: {why}", why=why) for why in dropped))
