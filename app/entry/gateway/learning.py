"""What the gateway does around a call: lessons before it, and a run after it. All of it may fail."""

import time
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from app.core.lessons.prompt import stable_block
from app.core.runs import gateway_usage, records
from app.core.traces.conversation import offered_tools
from app.entry.gateway import linking
from app.entry.gateway.completion import Completion
from app.entry.gateway.dialogue import Dialogue
from app.entry.gateway.linking import Origin, Place
from app.features.feedback import turns
from app.features.feedback.holdout import Sides
from app.features.reflection import intake
from app.features.serving import log
from app.features.serving.finding import find
from app.features.serving.service import Retriever
from app.features.serving.situations import situation_of
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.inputs import clean, first_of
from app.kit.text import as_text, digest, storable
from app.search.scope import Scope


@dataclass(frozen=True)
class Lessons:
    block: str
    entry: log.Entry
    decided: Sides
    seconds: float


@dataclass
class Call:
    """One call that is part of a run."""

    origin: Origin
    domain: str | None
    dialogue: Dialogue
    tools: Any
    model: str
    place: Place
    # Set only if they were found in time.
    lessons: Lessons | None = None
    asked_at: datetime = field(default_factory=now)


def read_call(origin: Origin, domain: str | None, request: dict[str, Any]) -> Call | None:
    messages = request.get("messages")
    if not (isinstance(messages, list) and all(isinstance(item, dict) for item in messages)):
        return None
    dialogue = Dialogue.of(clean(messages))
    tools = clean(first_of(request, "tools", "functions"))
    model = storable(as_text(request.get("model")))[:200]
    # With lessons in it, it has been through /retrieve, and its app reports the run.
    if not dialogue.turns or dialogue.has_lessons or (dialogue.is_housekeeping and not tools):
        return None
    return Call(origin, domain, dialogue, tools, model, linking.unlinked(origin))


@dataclass(frozen=True)
class Learner:
    db: Database
    retriever: Retriever
    # How long a run that waits for a tool is left open.
    patience_seconds: float

    def place(self, call: Call) -> Place:
        with self.db.read() as session:
            return linking.find(session, call.origin, call.dialogue)

    def lessons(self, call: Call) -> Lessons:
        """It writes nothing, so a search that comes too late leaves no trace."""
        started, actor, place = time.perf_counter(), call.origin.actor, call.place
        tools = [tool.name for tool in offered_tools(call.tools)]
        situation = situation_of(call.dialogue.steps, tools=tools)
        search = self.retriever.searcher.search(actor, situation)
        found = find(search, Scope(), call.domain, selector=self.retriever.selector)
        # A run's tool rounds are one retrieval, as long as they get the same lessons.
        id = digest(actor.workspace_id, place.run_id, sorted(m.lesson.id for m in found.chosen))
        entry = log.Entry(
            id,
            place.run_id,
            situation,
            call.domain,
            found.chosen,
            conversation_id=place.conversation_id,
            to_judge=self.retriever.for_teaching(actor, id, situation, found),
        )
        with self.db.read() as session:
            decided = log.decide(session, actor, entry)
        block = stable_block([m.lesson for m in found.chosen if m.decision == "served"])
        return Lessons(block, entry, decided, time.perf_counter() - started)

    def note_reply(self, call: Call, reply: Completion) -> None:
        """What the caller's next request needs: its next call, or its feedback."""
        actor, answered = call.origin.actor, call.dialogue.with_reply(reply.message)
        with self.db.write(None, durable=False) as session:
            linking.leave(self.db, session, call.origin, call.place, answered)
            if reply.id:
                records.add_alias(self.db, session, actor.workspace_id, reply.id, call.place.run_id)
        if given := call.lessons:
            log.record(self.db, actor, given.entry, seconds=given.seconds, decided=given.decided)

    def record_run(self, call: Call, reply: Completion) -> None:
        actor, answered = call.origin.actor, call.dialogue.with_reply(reply.message)
        whole = replace(answered.as_trace(), offered=offered_tools(call.tools), model=call.model)
        trace = intake.redacted_and_fitted(actor, whole)
        turn = turns.Turn(
            call.place.run_id,
            trace.question,
            call.asked_at,
            call.place.conversation_id,
            answer=trace.answer if answered.turns[-1].answer else "",
            end_user=turns.end_user(call.origin.user),
            by_gateway=True,
        )
        key = digest("gateway", call.place.run_id)
        submission = intake.Submission(
            trace, key, "unknown", turn, actor.domain_to_write(call.domain)
        )
        with self.db.write(actor.workspace_id) as session:
            if reply.is_finished and not reply.has_error and answered.turns[-1].answer:
                intake.submit(session, actor, submission, once_a_run=True)
            else:
                intake.keep_open(session, actor, submission, self.patience_seconds)

    def spent_today(self, app_id: str) -> int:
        with self.db.read() as session:
            return gateway_usage.today(session, [app_id]).get(app_id, 0)
