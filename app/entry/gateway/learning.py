"""What the gateway does around a call: lessons before it, and a run after it. All of it may fail."""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from app.core.lessons.models import Lesson
from app.core.lessons.prompt import has_block, inert, stable_block, whole_block
from app.core.providers.registry import DEFAULT
from app.core.runs import record, transcripts
from app.core.runs.tombstones import WasErased
from app.core.traces.conversation import offered_tools
from app.core.traces.trace import OfferedTool, Step, Trace, user_ids_in
from app.entry.gateway import linking, stored_history
from app.entry.gateway.background import is_background
from app.entry.gateway.dialogue import Dialogue, latest_turns
from app.entry.gateway.linking import Place
from app.entry.gateway.origin import Origin
from app.entry.gateway.protocols.base import Asked, Completion, Fields
from app.features.feedback.holdout import Sides
from app.features.reflection import intake
from app.features.serving import log
from app.features.serving.finding import find
from app.features.serving.service import Retriever
from app.features.serving.situations import situation_of
from app.kit.database.engine import Database
from app.kit.inputs import clean, fields_of
from app.kit.text import as_text, shorten
from app.search.scope import Scope
from app.search.scoring.situation import MAX_TURNS

# Each message is cut by itself, so that it is the same whenever it comes again.
MAX_MESSAGE_CHARS = 100_000
MAX_STEPS = 5000
MAX_CHOICES = 8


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
    asked: Asked
    model: str | None
    provider: str
    tools: list[OfferedTool]
    # Its latest turns. The earlier ones are read only if the record lacks them.
    dialogue: Dialogue
    is_shortened: bool
    place: Place
    # Set only if they were found in time.
    lessons: Lessons | None = None

    @property
    def refers_to_history(self) -> bool:
        return bool(self.asked.earlier_reply or self.asked.conversation)

    @property
    def may_follow_another(self) -> bool:
        has_history = any(step.role in ("assistant", "tool") for step in self.dialogue.steps)
        return (
            has_history
            or self.refers_to_history
            or self.origin.is_known
            or bool(self.origin.run_id)
        )


def read_call(origin: Origin, asked: Asked, model: str | None, provider: str) -> LiveCall | None:
    latest = latest_turns(asked.messages, MAX_TURNS)
    dialogue, tools = Dialogue.of(latest), offered_tools(clean(asked.tools))
    is_shortened, place = len(latest) < len(asked.messages), Place(origin.new_address())
    call = LiveCall(origin, asked, model, provider, tools, dialogue, is_shortened, place)
    if not (dialogue.steps and (dialogue.turns or call.refers_to_history)):
        return None
    # With lessons in its prompt, it has been through /retrieve, and its app reports the run.
    has_lessons = any(has_block(step.text) for step in dialogue.steps if step.role == "system")
    return None if has_lessons or (not tools and is_background(dialogue.steps)) else call


@dataclass(frozen=True)
class Learner:
    db: Database
    retriever: Retriever
    # How long a run that waits for a tool is left open.
    patience_seconds: float

    def placed(self, call: LiveCall) -> LiveCall:
        origin, own = call.origin, call.dialogue
        with self.db.read() as session:
            run = call.refers_to_history and stored_history.run_before(session, origin, call.asked)
            if not run:
                return (
                    replace(call, place=linking.find(session, origin, own)) if own.turns else call
                )
            earlier = stored_history.trace_of(session, run)
        return replace(
            call,
            dialogue=own.after(earlier.steps),
            tools=call.tools or earlier.offered,
            is_shortened=True,
            place=linking.after_stored(origin, run, own),
        )

    def lessons(self, call: LiveCall) -> Lessons:
        """It writes nothing, so a search that comes too late leaves no trace."""
        started, actor, address = time.perf_counter(), call.origin.actor, call.place.address
        situation = situation_of(call.dialogue.steps, tools=[tool.name for tool in call.tools])
        search = self.retriever.searcher.search(actor, situation)
        found = find(search, Scope(), address.domain, selector=self.retriever.selector)
        # A run's tool rounds are one retrieval, as long as they get the same lessons.
        known = self.retriever.knowledge(search, address, found.chosen)
        id = log.id_for(actor, address, sorted(m.lesson.id for m in found.chosen), *known.ids)
        doubt = self.retriever.for_teaching(actor, id, situation, found)
        entry = log.Entry(id, address, situation, found.chosen, to_judge=doubt, knowledge=known)
        with self.db.read() as session:
            decided = log.decide(session, actor, entry)
        served = [m.lesson for m in found.chosen if m.decision == "served"]
        facts, lessons, examples = _not_quoted(call.dialogue, known.facts, served, known.examples)
        block = whole_block(facts, stable_block(lessons), examples)
        return Lessons(block, entry, decided, time.perf_counter() - started)

    def note_reply(self, call: LiveCall, reply: Completion) -> None:
        """What the caller's next request needs: its next call, or its feedback."""
        actor = call.origin.actor
        # An app may keep its prefill out of the history.
        openings = [call.dialogue, *[Dialogue(call.dialogue.steps)] * bool(call.dialogue.prefill)]
        answered = [x.with_reply(said) for x in openings for said in reply.choices[:MAX_CHOICES]]
        with suppress(WasErased), self.db.write(None, durable=False) as session:
            run = record.open_run(session, actor, call.place.address)
            linking.leave(session, call.origin, call.place, run, answered)
            for name in reply.names:
                record.add_alias(session, run, "run", name)
            if given := call.lessons:
                log.write(self.db, session, actor, run, given.entry, given.seconds, given.decided)

    def record_run(self, call: LiveCall, reply: Completion) -> None:
        actor, address = call.origin.actor, call.place.address
        # The first choice goes last, since a run's last reply is its answer until we know better.
        choices = reversed(reply.choices[:MAX_CHOICES])
        submissions = [self._submission(call, reply, said) for said in choices]
        with self.db.write(actor.workspace_id) as session:
            try:
                run = record.open_run(session, actor, address)
            except WasErased:
                record.forget_unstored(session, actor, address, submissions[-1].trace)
            else:
                for submission in submissions:
                    intake.submit(session, actor, run, submission)

    def _submission(
        self, call: LiveCall, reply: Completion, said: Sequence[object]
    ) -> intake.Submission:
        address, answered, history = call.place.address, call.dialogue.with_reply(said), None
        # An id that was labelled as a user's long ago may come again without its label.
        user_ids = user_ids_in(map(_raw_text, call.asked.messages)) if call.is_shortened else ()
        trace = _stored_form(call, answered, user_ids)
        if call.is_shortened:
            with self.db.read() as session:
                history = transcripts.history_of(session, call.origin.actor, address, trace)
            if not (history or call.refers_to_history):
                trace = _stored_form(call, Dialogue.of(call.asked.messages).with_reply(said))
        is_answer = reply.is_finished and not reply.has_error and answered.turns[-1].answer
        return intake.Submission(
            trace,
            "gateway",
            domain=call.origin.actor.domain_to_write(address.domain),
            asked_at=address.asked_at,
            open_seconds=None if is_answer else self.patience_seconds,
            history=history or (),
        )


def _not_quoted(dialogue: Dialogue, *kinds: Sequence[Lesson]) -> list[Sequence[Lesson]]:
    """Without the items that the app has put into a message itself, or that a tool has fetched."""
    marked = (step.text for step in dialogue.steps if "## " in step.text)
    texts = (as_text(fields_of(text).get("prompt")) or text for text in marked)
    quoted = "\n".join(filter(has_block, texts))
    return [[x for x in items if not (quoted and inert(x.problem) in quoted)] for items in kinds]


def _raw_text(message: Fields) -> str:
    content = message.get("content")
    return content if isinstance(content, str) and "tool_calls" not in message else as_text(message)


def _stored_form(call: LiveCall, answered: Dialogue, user_ids: Collection[str] = ()) -> Trace:
    def cut(step: Step) -> Step:
        if len(step.text) + len(step.arguments or "") <= MAX_MESSAGE_CHARS:
            return step
        arguments = step.arguments and shorten(step.arguments, MAX_MESSAGE_CHARS)
        return replace(step, text=shorten(step.text, MAX_MESSAGE_CHARS), arguments=arguments)

    # Most calls go to the default with no options, and then nothing is stored.
    options = clean(call.asked.options) | (
        {} if call.provider == DEFAULT else {"provider": call.provider}
    )
    trace = replace(answered.as_trace(), offered=call.tools, model=call.model, options=options)
    trace = trace.redacted(user_ids)
    kept = [*trace.steps[:1], *trace.steps[1:][-MAX_STEPS:]]
    return replace(trace, steps=list(map(cut, kept)))
