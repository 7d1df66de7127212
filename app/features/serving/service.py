"""Serves the lessons that apply to a situation, and logs that it did."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from app.core.knowledge.models import Item
from app.core.knowledge.replies import ExampleOut, FactOut, LessonFields
from app.core.knowledge.steps import SystemPrompt
from app.core.record import addresses, record, transcripts
from app.core.record.addresses import Address
from app.core.record.retrievals import ToJudge
from app.core.traces.conversation import Messages
from app.core.traces.trace import Step
from app.core.workspaces.actor import Actor
from app.features.feedback import turns
from app.features.serving import log
from app.features.serving.choosing import Selection, choose
from app.features.serving.schemas import (
    Considered,
    GuardOut,
    RetrieveReply,
    RetrieveRequest,
    ServedLesson,
)
from app.features.serving.selector import Selector
from app.features.serving.situations import situation_of
from app.kit.database.engine import Database
from app.kit.errors import Conflict, Invalid
from app.kit.text import digest
from app.search.scoring.situation import Situation, ToolCall
from app.search.searcher import Match, Search, Searcher

Work = Callable[[], None]


@dataclass(frozen=True)
class Recalled:
    retrieval_id: str | None = None
    facts: Sequence[Item] = ()
    lessons: Sequence[Item] = ()
    corrections: Sequence[Item] = ()
    examples: Sequence[Item] = ()


@dataclass(frozen=True)
class Retriever:
    db: Database
    searcher: Searcher
    selector: Selector

    def earlier_steps(
        self, actor: Actor, messages: Messages, address: Address, query: str | None
    ) -> list[Step]:
        """The conversation as it was sent or, failing that, as it is remembered."""
        if (steps := messages.dialogue()) or not address.conversation:
            return steps
        with self.db.read() as session:
            if (conversation := addresses.conversation_at(session, actor, address)) is None:
                return []
            run, question = (
                addresses.find_run(session, actor, address),
                situation_of([], query).latest,
            )
            return transcripts.steps_before(session, conversation, run, question)

    def situation(self, actor: Actor, request: RetrieveRequest) -> Situation:
        steps = self.earlier_steps(actor, request.messages, _address(request), request.query)
        given = request.tool_call
        call = ToolCall(given.name, given.arguments) if given else None
        situation = situation_of(steps, request.query, request.tools, call)
        if not (situation.latest or call):
            raise Invalid(
                "It is missing or empty.",
                "Give it a value, or send `messages` with what the user said.",
                field="query",
            )
        return situation

    def preview(self, actor: Actor, request: RetrieveRequest) -> tuple[Search, Selection]:
        """What would be served, and what else was near. No retrieval is logged."""
        search = self.searcher.search(actor, self.situation(actor, request))
        return search, _choose(search, request, self.selector, explain=True)

    def retrieve(
        self,
        actor: Actor,
        request: RetrieveRequest,
        afterwards: Callable[[Work], object] = lambda work: work(),
    ) -> RetrieveReply:
        """`afterwards` is handed what waits for the workspace's lock, and need not delay the reply."""
        started = time.perf_counter()
        situation = self.situation(actor, request)
        search = self.searcher.search(actor, situation)
        id = _retrieval_id(actor, request, situation)
        # A repeated call gets its first answer, so the selector's would go unused.
        is_repeat = actor.rules.selector == "inline" and log.has(self.db, id)
        selector = None if is_repeat else self.selector
        found = _choose(search, request, selector, explain=request.explain)
        address = replace(_address(request), run=request.run_id or id)
        doubt = self.for_teaching(situation, found)
        entry = log.Entry(id, address, situation, found, bool(search.degraded), to_judge=doubt)
        served = log.record(self.db, actor, entry, seconds=time.perf_counter() - started)
        search.degraded += filter(None, [served.degraded])
        if request.conversation_id:
            afterwards(partial(self._hear, actor, address, situation))
        return RetrieveReply(
            retrieval_id=served.retrieval_id,
            experiences=[_served(lesson, score) for lesson, score in served.lessons],
            facts=list(map(FactOut.model_validate, found.facts)),
            guards=list(map(GuardOut.model_validate, found.given_guards)),
            examples=list(map(ExampleOut.model_validate, found.examples)),
            prompt=found.block(situation.request, [lesson for lesson, _ in served.lessons]),
            degraded=" ".join(dict.fromkeys(search.degraded)) or None,
            explain=_explained(found.considered) if request.explain else None,
        )

    def _hear(self, actor: Actor, address: Address, situation: Situation) -> None:
        # The caller has its reply, so nobody can be told that the run was erased meanwhile.
        with suppress(Conflict), self.db.write(actor.workspace_id) as session:
            run = record.open_run(session, actor, address)
            earlier, answer = turns.beside(session, run, later=False), situation.turns[-1].assistant
            # An app that only retrieves shows its answers in the next turn's `messages`.
            if (
                earlier
                and answer
                and not (earlier.has_trace or transcripts.answer_of(session, earlier))
            ):
                record.add_turn(session, actor, earlier, "", answer)
            turns.note(session, actor, run, situation.latest, address.asked_at)

    def for_teaching(self, situation: Situation, found: Selection) -> ToJudge | None:
        """The selector's judgement, from which a job draws hints."""
        # A verdict that rests on the pending call says nothing of the question alone.
        is_judged = found.doubt and found.doubt["judgement"]
        return found.doubt if is_judged and not situation.tool_call else None

    def recall(
        self,
        actor: Actor,
        situation: Situation,
        address: Address,
        *,
        rehearsal: bool = False,
    ) -> Recalled:
        """What refinement is served, logged like any other retrieval."""
        started = time.perf_counter()
        search = self.searcher.search(actor, situation)
        found, kinds = choose(search, address, with_corrections=True), ("lesson", "correction")
        id, given = None, [match.item for match in found.lessons]
        if not rehearsal:
            id = log.id_for(actor, address, situation.latest, kinds)
            address = replace(address, run=address.run or id)
            entry = log.Entry(id, address, situation, found, bool(search.degraded))
            served = log.record(self.db, actor, entry, seconds=time.perf_counter() - started)
            id, given = served.retrieval_id, [lesson for lesson, _ in served.lessons]
        lessons, corrections = ([x for x in given if x.kind == kind] for kind in kinds)
        return Recalled(id, found.facts, lessons, corrections, found.examples)


def _choose(
    search: Search, request: RetrieveRequest, selector: Selector | None, *, explain: bool
) -> Selection:
    scene = search.actor.scene(request.scene) if request.scene else None
    address, top_k = _address(request), request.top_k
    prompt = SystemPrompt.of(request.messages.steps)
    return choose(
        search, address, prompt=prompt, selector=selector, top_k=top_k, scene=scene, explain=explain
    )


def _address(request: RetrieveRequest) -> Address:
    user = addresses.end_user(request.user)
    return Address(request.run_id, request.conversation_id, user, request.domain)


def _retrieval_id(actor: Actor, request: RetrieveRequest, situation: Situation) -> str:
    same = [request.query, request.scene]
    if request.messages.steps:
        same += [digest(situation.turns, situation.error)]
    elif situation.request != situation.latest:
        same += [situation.request]
    if situation.tool_call or situation.tools:
        same += [digest(situation.tool_call, sorted(situation.tools))]
    return log.id_for(actor, _address(request), *same)


def _served(lesson: Item, score: float) -> ServedLesson:
    fields = dict(LessonFields.model_validate(lesson))
    return ServedLesson(**fields, version=lesson.version, score=score)


def _explained(matches: Sequence[Match]) -> list[Considered]:
    return [
        Considered(
            id=match.item.id,
            kind=match.item.kind,
            problem=match.item.problem,
            domain=match.item.domain,
            confidence=match.item.confidence,
            score=round(match.score, 4),
            decision=match.decision,
            features={name: round(value, 3) for name, value in match.features.items()},
        )
        for match in sorted(matches, key=lambda match: -match.score)
    ]
