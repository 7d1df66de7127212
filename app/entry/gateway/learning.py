"""What the gateway does around a call: lessons before it, and a run after it. All of it may fail."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from app.core.lessons.prompt import stable_block, whole_block
from app.core.runs import gateway_usage, record
from app.core.runs.tombstones import WasErased
from app.core.traces.conversation import offered_tools
from app.core.traces.trace import Step, Trace
from app.entry.gateway import linking
from app.entry.gateway.completion import Completion
from app.entry.gateway.dialogue import Dialogue
from app.entry.gateway.linking import Origin, Place
from app.features.feedback.holdout import Sides
from app.features.reflection import intake
from app.features.serving import log
from app.features.serving.finding import find
from app.features.serving.service import Retriever
from app.features.serving.situations import situation_of
from app.kit.database.engine import Database
from app.kit.inputs import clean, first_of
from app.kit.text import as_text, shorten, storable
from app.search.scope import Scope

# Each message is cut by itself, so that it is the same whenever it comes again.
MAX_MESSAGE_CHARS = 100_000
MAX_STEPS = 5000


@dataclass(frozen=True)
class Lessons:
    block: str
    entry: log.Entry
    decided: Sides
    seconds: float


@dataclass
class LiveCall:
    """A call that is part of a run, on its way to the model and back."""

    origin: Origin
    dialogue: Dialogue
    tools: Any
    model: str
    place: Place
    # Set only if they were found in time.
    lessons: Lessons | None = None


def read_call(origin: Origin, request: dict[str, Any]) -> LiveCall | None:
    messages = request.get("messages")
    if not (isinstance(messages, list) and all(isinstance(item, dict) for item in messages)):
        return None
    dialogue = Dialogue.of(clean(messages))
    tools = clean(first_of(request, "tools", "functions"))
    model = storable(as_text(request.get("model")))[:200]
    # With lessons in it, it has been through /retrieve, and its app reports the run.
    if not dialogue.turns or dialogue.has_lessons or (dialogue.is_housekeeping and not tools):
        return None
    return LiveCall(origin, dialogue, tools, model, linking.unlinked(origin))


@dataclass(frozen=True)
class Learner:
    db: Database
    retriever: Retriever
    # How long a run that waits for a tool is left open.
    patience_seconds: float

    def place(self, call: LiveCall) -> Place:
        with self.db.read() as session:
            return linking.find(session, call.origin, call.dialogue)

    def lessons(self, call: LiveCall) -> Lessons:
        """It writes nothing, so a search that comes too late leaves no trace."""
        started, actor, address = time.perf_counter(), call.origin.actor, call.place.address
        tools = [tool.name for tool in offered_tools(call.tools)]
        situation = situation_of(call.dialogue.steps, tools=tools)
        search = self.retriever.searcher.search(actor, situation)
        found = find(search, Scope(), address.domain, selector=self.retriever.selector)
        # A run's tool rounds are one retrieval, as long as they get the same lessons.
        known = self.retriever.knowledge(search, address, found.chosen)
        id = log.id_for(actor, address, sorted(m.lesson.id for m in found.chosen), *known.ids)
        doubt = self.retriever.for_teaching(actor, id, situation, found)
        entry = log.Entry(id, address, situation, found.chosen, to_judge=doubt, knowledge=known)
        with self.db.read() as session:
            decided = log.decide(session, actor, entry)
        lessons = stable_block([m.lesson for m in found.chosen if m.decision == "served"])
        block = whole_block(known.facts, lessons, known.examples)
        return Lessons(block, entry, decided, time.perf_counter() - started)

    def note_reply(self, call: LiveCall, reply: Completion) -> None:
        """What the caller's next request needs: its next call, or its feedback."""
        actor, answered = call.origin.actor, call.dialogue.with_reply(reply.message)
        with suppress(WasErased), self.db.write(None, durable=False) as session:
            run = record.open_run(session, actor, call.place.address)
            linking.leave(self.db, session, call.origin, call.place, run, answered)
            record.add_alias(session, run, "run", reply.id)
            if given := call.lessons:
                log.write(self.db, session, actor, run, given.entry, given.seconds, given.decided)

    def record_run(self, call: LiveCall, reply: Completion) -> None:
        actor, address = call.origin.actor, call.place.address
        answered = call.dialogue.with_reply(reply.message)
        whole = replace(answered.as_trace(), offered=offered_tools(call.tools), model=call.model)
        is_answer = reply.is_finished and not reply.has_error and answered.turns[-1].answer
        submission = intake.Submission(
            _within_limits(whole.redacted()),
            "gateway",
            domain=actor.domain_to_write(address.domain),
            asked_at=address.asked_at,
            open_seconds=None if is_answer else self.patience_seconds,
        )
        with self.db.write(actor.workspace_id) as session:
            try:
                run = record.open_run(session, actor, address)
            except WasErased:
                record.forget_unstored(session, actor, address, submission.trace)
            else:
                intake.submit(session, actor, run, submission)

    def spent_today(self, app_id: str) -> int:
        with self.db.read() as session:
            return gateway_usage.today(session, [app_id]).get(app_id, 0)


def _within_limits(trace: Trace) -> Trace:
    def cut(step: Step) -> Step:
        arguments = step.arguments and shorten(step.arguments, MAX_MESSAGE_CHARS)
        return replace(step, text=shorten(step.text, MAX_MESSAGE_CHARS), arguments=arguments)

    kept = [*trace.steps[:1], *trace.steps[1:][-MAX_STEPS:]]
    return replace(trace, steps=list(map(cut, kept)))
