"""Decides what becomes of each proposal: new, merged or dropped.

Lessons merge if they are equal after folding, or if the second look finds that one repeats the
other. Similarity is never enough: two lessons may differ in just the word that matters.
"""

from collections.abc import Collection

from sqlalchemy.orm import Session

from app.core.knowledge import (
    admission,
    audience,
    changes,
    confidence,
    gate,
    links,
    replacing,
    repository,
    similarity,
    triggers,
    voices,
)
from app.core.knowledge.history import ChangeSet
from app.core.knowledge.models import Item
from app.core.knowledge.prompt import inert
from app.core.record.models import Run
from app.core.traces.trace import Trace
from app.core.workspaces.actor import Actor
from app.features.learning.models import Reflection
from app.features.learning.proposals import Proposal
from app.features.learning.schemas import Finding
from app.kit.clock import now
from app.kit.jobs import leaps
from app.kit.messages import say
from app.kit.text import fold

REJECTED = say("It repeats a lesson that a reviewer rejected.")
ALREADY_KNOWN = say("It repeats a lesson that this run was given or has taught already.")
NO_EVIDENCE = say("It repeats a lesson, but this run is no evidence for it.")


def keep(
    change: ChangeSet,
    reflection: Reflection,
    proposal: Proposal,
    trace: Trace,
    spent: Collection[str],
) -> Finding:
    """Store, merge or drop one lesson. `spent` are those that this run was served or has taught."""
    if (item := proposal.item) is None:
        return Finding(result="dropped", reason=proposal.dropped, lesson=proposal.wrote)
    session, actor, item.believed = change.session, change.actor, proposal.is_believed
    twin = repository.twin_of(session, actor, item)
    known = _keeper_of(session, twin) if twin else _repeated(session, proposal, item, spent)
    is_claim = "user_claim" in proposal.doubts
    has_say = proposal.is_believed or bool(item.for_user)
    if known is None or (has_say and _is_said_anew(known, item, proposal)):
        _admit(change, proposal, item)
        if is_claim:
            _add_voice(session, item, reflection)
        repeats = [] if proposal.contradicts else proposal.repeats
        return Finding(result="created", id=item.id, lesson=proposal.wrote, repeats=repeats)
    if is_claim and known.status == "pending":
        _add_voice(session, known, reflection)
        return Finding(result="merged", id=known.id, lesson=proposal.wrote, checked=True)
    if has_say and not proposal.doubts and replacing.is_replaced(session, known):
        replacing.say_again(change.edit(known, "edited"), item)
    if proposal.is_believed and known.kind == "fact" and known.status == "active":
        _add_second_voice(session, known, reflection)
    if has_say and not proposal.doubts and _moves_its_end(actor, known, item):
        change.edit(known, "edited").expires_at = item.expires_at
        return Finding(result="merged", id=known.id, lesson=proposal.wrote, checked=True)
    if reason := _reason_not_to_count(known, proposal, trace, spent):
        return Finding(result="dropped", id=known.id, reason=reason, lesson=proposal.wrote)
    _add_evidence(session, actor, known, item, is_sound=set(proposal.doubts) <= {"guess"})
    return Finding(result="merged", id=known.id, lesson=proposal.wrote, checked=True)


def _add_voice(session: Session, claim: Item, reflection: Reflection) -> None:
    voices.add(session, claim, reflection.id, reflection.run_id, reflection.run.person)


def _add_second_voice(session: Session, fact: Item, reflection: Reflection) -> None:
    """So that it stays if its first speaker is erased."""
    if fact.for_user or not (fact.reflection_id and fact.run_id):
        return
    if not fact.said_by:
        first = session.get(Run, fact.run_id)
        person = first.person if first else fact.run_id
        voices.add(session, fact, fact.reflection_id, fact.run_id, person)
    _add_voice(session, fact, reflection)


def _is_said_anew(known: Item, item: Item, proposal: Proposal) -> bool:
    """Someone who is believed may say what only waits, or what was true before its replacement.

    Also what was rejected as a stranger's claim or as a secret, and a reviewer whatever was rejected.
    """
    is_open = item.reviewed or (known.said_by and not known.believed) or known.confidential
    is_back = known.status == "rejected" and (is_open or links.of_kind(known, "superseded_by"))
    return not proposal.doubts and bool(known.status in ("pending", "archived") or is_back)


def _moves_its_end(actor: Actor, known: Item, item: Item) -> bool:
    """What held until one day is said to hold until another. A lasting rule gets no end so."""
    may_change = item.reviewed or not (actor.rules.review_all or replacing.takes_a_reviewer(known))
    have_ends = known.status == "active" and known.expires_at and item.expires_at
    return bool(have_ends and may_change and audience.covers(item, known))


def _admit(change: ChangeSet, proposal: Proposal, item: Item) -> None:
    # Only belief treats a missing quotation apart.
    codes = ("unsupported" if code == "unquoted" else code for code in proposal.doubts)
    doubts = list(map(gate.reason, dict.fromkeys(codes)))
    repeated = (change.session.get_one(Item, id) for id in proposal.repeats)
    if any(x.status in ("rejected", "pending") for x in repeated) and not (
        proposal.is_believed or item.for_user
    ):
        doubts.append(gate.reason("look_alike"))
    if proposal.passage and not item.reviewed:
        doubts.append(gate.quoting("against_app", proposal.passage))
    admission.admit(change, item, doubts)
    if proposal.passage and item.reviewed:
        gate.hold(item, [gate.quoting("outdates_source", proposal.passage)])
    # The second look has seen these already, so they need not wait for the comparing job.
    for other in (change.session.get_one(Item, id) for id in proposal.contradicts):
        if other.status in replacing.IN_PLAY and replacing.can_meet(item, other):
            replacing.oppose(change, item, other)


def _repeated(
    session: Session, proposal: Proposal, item: Item, spent: Collection[str]
) -> Item | None:
    """The lesson that the second look says it repeats, unless their wording shows otherwise."""
    named = [session.get_one(Item, id) for id in proposal.repeats if not proposal.contradicts]
    same = [
        other
        for other in named
        if other.status != "deleted"
        and (other.kind, other.for_user) == (item.kind, item.for_user)
        and (other.domain == item.domain or other.id in spent or other.status == "rejected")
        and not similarity.differ_in_substance(item, other)
        and not similarity.differ_in_a_name(item, other)
    ]
    best = min(same, key=lambda other: other.status != "active", default=None)
    return best and _keeper_of(session, best)


def _keeper_of(session: Session, twin: Item) -> Item:
    keeper = session.get(Item, twin.merged_into) if twin.merged_into else None
    return keeper if keeper and keeper.workspace_id == twin.workspace_id else twin


def _reason_not_to_count(
    known: Item, proposal: Proposal, trace: Trace, spent: Collection[str]
) -> str | None:
    if known.status in ("rejected", "deleted"):
        return REJECTED
    if known.id in spent or _is_quoted(known, trace):
        return ALREADY_KNOWN
    return NO_EVIDENCE if {"planted", "user_claim"} & set(proposal.doubts) else None


def _is_quoted(item: Item, trace: Trace) -> bool:
    """The run's prompt holds the lesson, though no retrieval under its run id is known."""
    advice, problem = fold(inert(item.right_action)), fold(inert(item.problem))
    prompt, whole = (
        fold(inert(" ".join(texts))) for texts in (trace.texts("system"), trace.texts())
    )
    return advice in prompt or (advice in whole and problem in whole)


def _add_evidence(
    session: Session, actor: Actor, known: Item, repeat: Item, *, is_sound: bool
) -> None:
    rules = actor.rules
    with changes.routine(
        session, actor, known, "evidence", say("Another run taught the same"), run_id=repeat.run_id
    ):
        known.evidence += 1
        if not known.enforced:
            known.check = known.check or repeat.check
        if known.is_steady:
            return
        if known.status == "archived":
            confidence.anchor(known, rules.default_confidence, now())
            gate.hold(known, [gate.reason("look_alike")])
        elif is_sound and gate.reason("guess") in known.review_reasons:
            confidence.anchor(known, max(known.confidence, rules.default_confidence), now())
            gate.hold(known, [gate.reason("held")] if rules.review_all else [])
            gate.lift(known, "guess")
        else:
            current = (
                confidence.decayed(known, rules, leaps.believed_time(session))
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
