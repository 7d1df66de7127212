"""Serves the lessons that apply to a situation, and logs that it did."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from app.core.lessons.models import Lesson
from app.core.lessons.prompt import prompt_block
from app.core.lessons.schemas import LessonFields
from app.core.runs import conversations
from app.core.runs.models import ToJudge
from app.core.traces.conversation import Messages
from app.core.traces.trace import Step
from app.core.workspaces.actor import Actor
from app.features.feedback import turns
from app.features.serving import explaining, log
from app.features.serving.finding import Found, find
from app.features.serving.schemas import RetrieveReply, RetrieveRequest, ServedLesson
from app.features.serving.selector import Selector
from app.features.serving.situations import situation_of
from app.kit.clock import new_id
from app.kit.database.engine import Database
from app.kit.errors import Invalid
from app.kit.text import digest, draw
from app.search.scope import Scope
from app.search.scoring.situation import Situation, ToolCall
from app.search.searcher import Search, Searcher

Work = Callable[[], None]


@dataclass(frozen=True)
class Recalled:
    retrieval_id: str | None = None
    lessons: Sequence[Lesson] = ()
    corrections: Sequence[Lesson] = ()


@dataclass(frozen=True)
class Retriever:
    db: Database
    searcher: Searcher
    selector: Selector | None = None

    def earlier_steps(
        self,
        actor: Actor,
        messages: Messages,
        conversation_id: str | None,
        run_id: str | None,
        query: str | None,
    ) -> list[Step]:
        """The conversation as it was sent or, failing that, as it is remembered."""
        if (steps := messages.dialogue()) or not conversation_id:
            return steps
        with self.db.read() as session:
            return conversations.before(session, actor, conversation_id, run_id, query or "")

    def situation(self, actor: Actor, request: RetrieveRequest) -> Situation:
        steps = self.earlier_steps(
            actor, request.messages, request.conversation_id, request.run_id, request.query
        )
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

    def preview(self, actor: Actor, request: RetrieveRequest) -> tuple[Search, Found]:
        """What would be served, and what else was near. No retrieval is logged."""
        search = self.searcher.search(actor, self.situation(actor, request))
        found = find(search, _scope(actor, request), request.domain, request.top_k, self.selector)
        found.considered.extend(explaining.outsiders(search, None, request.domain))
        return search, found

    def retrieve(
        self,
        actor: Actor,
        request: RetrieveRequest,
        afterwards: Callable[[Work], object] = lambda work: work(),
    ) -> RetrieveReply:
        """`afterwards` is handed what waits for the workspace's lock, and need not delay the reply."""
        started = time.perf_counter()
        situation, scope = self.situation(actor, request), _scope(actor, request)
        search = self.searcher.search(actor, situation)
        id = _retrieval_id(actor, request, situation)
        # A repeated call gets its first answer, so the selector's would go unused.
        is_repeat = actor.rules.selector == "inline" and log.has(self.db, id)
        found = find(
            search, scope, request.domain, request.top_k, None if is_repeat else self.selector
        )
        run_id = request.run_id or id
        entry = log.Entry(
            id,
            run_id,
            situation,
            request.domain,
            found.chosen,
            degraded=bool(search.degraded),
            conversation_id=request.conversation_id,
            to_judge=self.for_teaching(actor, id, situation, found),
        )
        served = log.record(self.db, actor, entry, seconds=time.perf_counter() - started)
        search.degraded += filter(None, [served.degraded])
        if request.conversation_id or request.user:
            turn = turns.Turn(
                run_id,
                situation.latest,
                conversation_id=request.conversation_id,
                end_user=turns.end_user(request.user),
            )
            afterwards(partial(turns.note_alone, self.db, actor, turn))
        if request.explain:
            found.considered.extend(explaining.outsiders(search, scope.scene, request.domain))
        return RetrieveReply(
            retrieval_id=served.retrieval_id,
            experiences=[_served(lesson, score) for lesson, score in served.lessons],
            prompt=prompt_block(situation.request, [lesson for lesson, _ in served.lessons]),
            degraded=" ".join(dict.fromkeys(search.degraded)) or None,
            explain=explaining.explanation(found.considered) if request.explain else None,
        )

    def for_teaching(
        self, actor: Actor, id: str, situation: Situation, found: Found
    ) -> ToJudge | None:
        """Every judgement of the inline selector, and a sample of the other doubts."""
        # A verdict that rests on the pending call says nothing of the question alone.
        if not (self.selector and found.doubt) or situation.tool_call:
            return None
        is_drawn = actor.rules.selector == "teach" and draw(id) < actor.rules.selector_sample_rate
        return found.doubt if is_drawn or found.doubt["judgement"] else None

    def recall(
        self,
        actor: Actor,
        situation: Situation,
        domain: str | None,
        run_id: str | None,
        conversation_id: str | None,
        *,
        rehearsal: bool = False,
    ) -> Recalled:
        """What refinement is served, logged like any other retrieval."""
        started = time.perf_counter()
        search = self.searcher.search(actor, situation)
        kinds = ("lesson", "correction")
        chosen = [match for kind in kinds for match in find(search, Scope(kind), domain).chosen]
        if rehearsal:
            return Recalled(
                None, *([m.lesson for m in chosen if m.lesson.kind == k] for k in kinds)
            )
        same = (actor.workspace_id, run_id, situation.latest, domain, kinds)
        id = digest(*same) if run_id else new_id()
        entry = log.Entry(
            id,
            run_id or id,
            situation,
            domain,
            chosen,
            bool(search.degraded),
            conversation_id=conversation_id,
        )
        served = log.record(self.db, actor, entry, seconds=time.perf_counter() - started)
        lessons, corrections = (
            [lesson for lesson, _ in served.lessons if lesson.kind == kind]
            for kind in ("lesson", "correction")
        )
        return Recalled(served.retrieval_id, lessons, corrections)


def _scope(actor: Actor, request: RetrieveRequest) -> Scope:
    return Scope(scene=actor.scene(request.scene) if request.scene else None)


def _retrieval_id(actor: Actor, request: RetrieveRequest, situation: Situation) -> str:
    """The same for a call that is repeated within a run."""
    if not request.run_id:
        return new_id()
    same = [actor.workspace_id, request.run_id, request.query, request.scene, request.domain]
    if request.messages.steps:
        same += [digest(situation.turns, situation.error)]
    elif situation.request != situation.latest:
        same += [situation.request]
    if situation.tool_call or situation.tools:
        same += [digest(situation.tool_call, sorted(situation.tools))]
    return digest(*same)


def _served(lesson: Lesson, score: float) -> ServedLesson:
    return ServedLesson(**dict(LessonFields.model_validate(lesson)), score=score)
