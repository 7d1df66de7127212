"""Makes the entry that is stored for a call: only what the record lacks, and all of it redacted."""

import json
import threading
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from cachetools import LRUCache

from app.adapters.llm.provider import masked
from app.core.providers.registry import DEFAULT
from app.core.record import addresses, messages
from app.core.record.models import StoredAttempt
from app.core.traces import requests
from app.core.traces.trace import Step, Trace, hidden, in_turns, user_ids_in
from app.entry.gateway import clients
from app.entry.gateway.calls import LiveCall
from app.entry.gateway.dialogue import CUT, MARGIN_CHARS, MAX_MESSAGE_CHARS, Dialogue
from app.entry.gateway.pending import Base, Entry, PendingCalls, Reply
from app.entry.gateway.protocols.base import Completion, Fields
from app.features.serving.log import Logged
from app.kit.clock import new_id
from app.kit.database.engine import Database
from app.kit.inputs import clean
from app.kit.text import shorten

MAX_STEPS = 5000
MAX_CHOICES = 8
MAX_ATTEMPT_CHARS = 4000
REMEMBERED_CALLS = 20_000


@dataclass(frozen=True)
class RedactedRequest:
    """The part of an entry that needs no reply. The first four are as on an `Entry`."""

    base: Base | None
    prompt: list[Step] | None
    definitions: list[Any] | None
    steps: list[Step]
    # What the conversation has labelled as users' ids, and what of that the record knew already.
    user_ids: frozenset[str]
    known_ids: frozenset[str]


class EntryMaker:
    def __init__(self, db: Database, pending: PendingCalls) -> None:
        self._db, self._pending, self._lock = db, pending, threading.Lock()
        # By call. They must not be stored, so without them the history is searched again.
        self._user_ids: LRUCache[str, frozenset[str]] = LRUCache(REMEMBERED_CALLS)

    def redact_request(self, call: LiveCall) -> RedactedRequest:
        request, state = call.request, call.place.state
        base, steps = _new_steps(call)
        state = state if state and state.reply_steps is not None else None
        is_same_prompt = request.is_prompt_kept or (
            request.prompt and state and state.prompt == call.prompt_digest
        )
        are_same_tools = state and state.tools == call.tools_digest
        prompt = None if base and is_same_prompt else Dialogue.of(request.prompt).steps
        tools = None if base and are_same_tools else clean(requests.replayable(request.tools))
        # An id that was labelled as a user's long ago may come again without its label.
        earlier = [step for turn in in_turns(steps)[:-1] for step in turn]
        known = self._ids_before(call) if base else _ids_in(earlier)
        ids = known | _ids_in([*(prompt or ()), *steps])
        return RedactedRequest(
            base,
            None if prompt is None else _stored_form(prompt, ids),
            requests.redacted(tools, ids),
            _stored_form(steps, ids),
            ids,
            known,
        )

    def _ids_before(self, call: LiveCall) -> frozenset[str]:
        with self._lock:
            known = self._user_ids.get(str(call.place.base))
        if known is not None:
            return known
        before = [*call.request.prompt, *call.request.messages[: call.place.new_from]]
        return _ids_in(Dialogue.of(before).steps)

    def entry(
        self,
        call: LiveCall,
        asked: RedactedRequest,
        completion: Completion,
        choices: Sequence[list[Fields]],
    ) -> Entry:
        replies = {new_id(): call.dialogue.reply(said) for said in choices}
        ids = asked.user_ids | _ids_in([step for steps in replies.values() for step in steps])
        if call.place.follows and ids - asked.known_ids:
            self._hide_in_record(call, ids - asked.known_ids)
        with self._lock:
            self._user_ids.update(dict.fromkeys(replies, ids))
        actor, is_complete = call.caller.actor, ids == asked.user_ids
        # Most calls go to the default with no options, and then nothing is stored.
        provider = {} if call.provider == DEFAULT else {"provider": call.provider}
        request, per_call = _request_of(call, ids)
        return Entry(
            app=actor.name,
            app_id=actor.app_id,
            domains=actor.domains,
            trusted=actor.trusted,
            revision=actor.revision,
            address=call.place.address,
            follows=call.place.follows,
            base=asked.base,
            protocol=call.protocol.name,
            model=call.model,
            options=per_call | provider,
            request=request,
            prompt=asked.prompt
            if is_complete
            else asked.prompt and Trace(asked.prompt).redacted(ids).steps,
            definitions=asked.definitions,
            steps=asked.steps if is_complete else Trace(asked.steps).redacted(ids).steps,
            replies=[Reply(id=id, steps=_stored_form(steps, ids)) for id, steps in replies.items()],
            is_finished=completion.is_finished and not completion.has_error,
            names=completion.names,
            retrieval=_as_logged(call, ids),
            by_subagent=bool(call.caller.client.subagent),
            attempts=[_stored_attempt(call, attempt, ids) for attempt in call.attempts],
        )

    def _hide_in_record(self, call: LiveCall, user_ids: Collection[str]) -> None:
        """This call shows that a word of an earlier one may have been a user's id."""
        actor, place = call.caller.actor, call.place
        # The record has the last reply too, which the model may have copied the id into.
        stored = call.request.messages[
            : place.new_from + len(call.history.reply_at(place.new_from))
        ]
        before = json.dumps(stored, ensure_ascii=False)
        if place.repeats_reply and not any(id in before for id in user_ids):
            return
        self._pending.record(actor.workspace_id)
        with self._db.write(actor.workspace_id) as session:
            if conversation := addresses.conversation_at(session, actor, place.address):
                messages.hide_user_ids(session, conversation, user_ids)


def choices_in(completion: Completion, secrets: Sequence[str]) -> list[list[Fields]]:
    """A key that the model wrote in several pieces is whole only now."""
    text = json.dumps(completion.choices[:MAX_CHOICES], ensure_ascii=False)
    return list(json.loads(masked(text.encode(), secrets)))


def _request_of(call: LiveCall, user_ids: frozenset[str]) -> tuple[Fields, Fields]:
    """What many calls share, but for the tools, and the options that are this one's alone."""
    parsed, given = call.request, clean(call.request.options)
    per_call = {x: n for x in requests.PER_CALL if isinstance(n := given.pop(x, None), int)}
    roles = [message["role"] for message in parsed.prompt]
    request = requests.SentRequest(
        protocol=call.protocol.name,
        options=requests.redacted(given, user_ids),
        roles=["instructions", *roles[1:]] if parsed.has_instructions else roles,
        beta=hidden(clean(parsed.beta)),
    )
    return {name: value for name, value in request.items() if value}, per_call


def _new_steps(call: LiveCall) -> tuple[Base | None, Sequence[Step]]:
    """What the record lacks, and the call that has the rest."""
    place, messages = call.place, call.request.messages
    if call.caller.client.is_coding_agent:
        return _new_in_session(call)
    if place.base:
        new = Dialogue.of(messages[place.new_from :]).steps
        if not place.repeats_reply:
            return Base(call=place.base), new
        replied = place.state.reply_steps if place.state else None
        repeated = list(takewhile(lambda step: step.role != "user", new))
        # A tool call comes again with its result, and takes the place of the one without.
        if replied is not None and len(repeated) == len(new):
            return Base(call=place.base, without_last=replied), new
        if replied == len(repeated) and repeated and not repeated[-1].tool:
            return Base(call=place.base), new[replied:]
    # Without the answers that they refer to, earlier turns would read as one.
    return None, Dialogue.of(messages[call.request.reference :]).steps[-MAX_STEPS:]


def _new_in_session(call: LiveCall) -> tuple[Base | None, Sequence[Step]]:
    """A coding agent's history is never stored, since a summary in it would pass for the user's words."""
    place, history = call.place, call.history
    replied = (place.state and place.state.reply_steps) if place.repeats_reply else 0
    base = Base(call=place.base, without_last=replied or 0) if place.base else None
    base = None if replied is None else base
    start = place.new_from if base else history.last_reply or 0
    if call.caller.client.subagent and not base:
        # Before its task, it may have a copy of its parent's history.
        start = max(
            (n for n, x in enumerate(history.messages) if x.get("role") == "user"), default=0
        )
    steps = Dialogue.of(list(map(clients.without_notes, history.messages[start:]))).steps
    # Before the first question come the agent's own instructions, in the user's name too.
    steps = clients.as_recorded(steps, 0 if place.is_agents_own else len(steps) if base else 1)
    if base and replied and [x.role for x in steps[:replied]] == ["assistant"] * replied:
        return Base(call=base.call), steps[replied:]
    return base, steps


def _as_logged(call: LiveCall, user_ids: frozenset[str]) -> Logged | None:
    """Its query was redacted by itself, where nothing may have said what an id is."""
    if (retrieval := call.plan.retrieval) and call.place.is_agents_own:
        # Feedback would make a hint of the query.
        return retrieval.model_copy(update={"query": "", "to_judge": None})
    if not (retrieval and user_ids):
        return retrieval
    doubt = None if any(id in str(retrieval.to_judge) for id in user_ids) else retrieval.to_judge
    return retrieval.model_copy(
        update={"query": hidden(retrieval.query, user_ids), "to_judge": doubt}
    )


def _stored_attempt(call: LiveCall, attempt: StoredAttempt, ids: frozenset[str]) -> StoredAttempt:
    text = attempt["text"] if call.caller.actor.rules.keep_text == "all" else ""
    text = hidden(text, ids | user_ids_in([text]))
    return attempt | {"text": shorten(text, MAX_ATTEMPT_CHARS)}


def _ids_in(steps: Sequence[Step]) -> frozenset[str]:
    return user_ids_in(Trace(list(steps)).texts())


def _stored_form(steps: Sequence[Step], user_ids: Collection[str]) -> list[Step]:
    def cut(text: str) -> str:
        head, mark, tail = text.partition(CUT)
        if mark and len(text) > 2 * MARGIN_CHARS:
            text = head[:-MARGIN_CHARS] + mark + tail[MARGIN_CHARS:]
        return shorten(text, MAX_MESSAGE_CHARS + len(CUT))

    redacted = Trace(list(steps)).redacted(user_ids).steps
    return [
        replace(x, text=cut(x.text), arguments=x.arguments and cut(x.arguments)) for x in redacted
    ]
