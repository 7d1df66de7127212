"""Decides what is added to a call: if the app's request extends its last one, ours extends ours.

A conversation begins with an opening. What it needs later comes as a note behind the newest message,
and stays there. It begins again when the app has changed its own start, or when something that it
has no longer holds.
"""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from sqlalchemy.orm import Session

from app.core.knowledge import prompt
from app.core.knowledge.models import Item
from app.core.record import additions, transcripts
from app.core.record.additions import Addition
from app.core.record.models import Call
from app.core.traces.trace import OfferedTool, Step
from app.core.workspaces.actor import Actor
from app.entry.gateway.calls import LiveCall, Plan
from app.entry.gateway.dialogue import Dialogue
from app.entry.gateway.pending import PendingCalls
from app.features.feedback.experiments import Sides
from app.features.serving import log
from app.features.serving.choosing import Selection, choose, in_place_of, still_holding
from app.features.serving.service import Retriever
from app.features.serving.situations import situation_of
from app.kit.inputs import fields_of
from app.kit.text import as_text, digest, one_line
from app.search.scoring.situation import MAX_TURNS

# Notes may grow to this many bytes, or to this share of the conversation's own. Beginning again
# bills the whole history once more, which costs more than it saves until about there.
NOTE_BYTES, NOTE_SHARE = 32_000, 0.25
# Of a history that the provider keeps, so many steps before the last turn are read from the record.
CONTEXT_STEPS = 30


@dataclass(frozen=True)
class Given:
    """What a conversation has had."""

    # None if it is to begin again.
    chain: Sequence[Addition] | None = None
    # The ids of its items that were reworded, replaced or taken away.
    withdrawn: Collection[str] = ()
    expires: float | None = None
    # Whether nothing has changed since its items were chosen.
    is_current: bool = False


@dataclass(frozen=True)
class _Wanted:
    facts: Sequence[Item] = ()
    guards: Sequence[Item] = ()
    # Those that match, and are not among the guards.
    lessons: Sequence[Item] = ()
    examples: Sequence[Item] = ()

    @property
    def items(self) -> list[Item]:
        return [*self.facts, *self.guards, *self.lessons, *self.examples]

    @property
    def wordings(self) -> dict[str, str | None]:
        return {item.id: prompt.as_fact(item) for item in self.items}

    def block_after(self, chain: Sequence[Addition]) -> str:
        is_first = not any(prompt.has_order(addition.text) for addition in chain)
        lessons = prompt.stable_block(self.lessons)
        return prompt.whole_block(
            self.facts, lessons, self.examples, guards=self.guards, with_order=is_first
        )

    def beside(self, had: Collection[str]) -> "_Wanted":
        """What a conversation with those lacks. With the nearest example, it needs no others."""
        examples = () if self.examples and self.examples[0].id in had else self.examples
        kinds = self.facts, self.guards, self.lessons, examples
        return _Wanted(*([item for item in items if item.id not in had] for items in kinds))


def _conditions(call: LiveCall) -> str:
    """All that decides, apart from what is said, which items a call may have."""
    actor = call.caller.actor
    reach = actor.name, actor.domains, call.caller.domain, call.caller.user
    return digest(actor.revision, actor.rules.model_dump_json(), reach, call.tools_digest)[:16]


def _takes_back(addition: Addition) -> bool:
    return not addition.text or prompt.has_withdrawal(addition.text)


def _first_expiry(items: Collection[Item], known: float | None = None) -> float | None:
    times = (item.expires_at.timestamp() for item in items if item.expires_at)
    return min(filter(None, [known, *times]), default=None)


@dataclass(frozen=True)
class Injector:
    """It writes nothing, so a step that comes too late leaves no trace."""

    retriever: Retriever
    pending: PendingCalls

    def given(self, session: Session, call: LiveCall) -> Given:
        state, actor = call.place.state, call.caller.actor
        if state is None or not (
            state.prompt == call.prompt_digest or call.request.is_history_kept
        ):
            return Given()
        if (chain := additions.chain_to(session, state.addition)) is None:
            return Given()
        # What a provider had kept was only taken back. An app that sends it all again can lose it.
        if not call.request.is_history_kept and any(map(_takes_back, chain)):
            return Given()
        if state.checked == _conditions(call) and time.time() < (state.expires or float("inf")):
            return Given(chain, (), state.expires, is_current=True)
        had = additions.items_in(chain)
        holding = still_holding(
            self.retriever.searcher, actor, call.place.address, had, call.system_prompt
        )
        standing = {item.id: item for item in holding if prompt.as_fact(item) == had[item.id]}
        return Given(chain, had.keys() - standing.keys(), _first_expiry(standing.values()))

    def extend(self, call: LiveCall, given: Given) -> Plan:
        """Search, and add what the conversation lacks."""
        self.pending.wait_if_behind(call.caller.actor.workspace_id)
        started, actor, address = time.perf_counter(), call.caller.actor, call.place.address
        (dialogue, tools), had = self.context(call), additions.items_in(given.chain or ())
        steps = [*dialogue.steps, *filter(None, [call.failed_call])]
        situation = situation_of(steps, tools=[tool.name for tool in tools])
        search = self.retriever.searcher.search(actor, situation)
        found = choose(
            search, address, prompt=call.system_prompt, selector=self.retriever.selector, had=had
        )
        entry = log.Entry("", address, situation, found)
        sides = self._draw_holdout(call, entry)

        guards = {item.id: item for item in found.given_guards}
        served = [
            x.item for x in found.lessons if x.decision == "served" and x.item.id not in guards
        ]
        withheld = {x.item.id for x in (*found.guards, *found.lessons) if x.decision == "withheld"}
        chosen = {item.id for item in found.items}
        mended = [x for x in self._successors(call, given) if x.id not in chosen]
        served += [x for x in mended if x.kind == "lesson"]
        examples = [*(x for x in mended if x.kind == "example"), *found.examples]
        wanted = _Wanted(
            *_not_quoted(dialogue, found.facts, list(guards.values()), served, examples)
        )
        withdrawn = {*given.withdrawn, *(had.keys() & withheld)}
        plan = _planned(call, replace(given, withdrawn=withdrawn), wanted)

        in_prompt = additions.items_in(plan.chain).keys()
        left_out = {item.id for item in wanted.items} - in_prompt
        entry = _as_served(actor, entry, wanted, left_out)
        doubt = self.retriever.for_teaching(situation, found)
        entry, seconds = replace(entry, to_judge=doubt), time.perf_counter() - started
        logged = log.describe(actor, entry, sides if entry.chosen else Sides(), seconds)
        logged.examples += sorted(in_prompt - chosen)
        # An item is due again when its replacement ends, which may not be in the prompt itself.
        expires = _first_expiry(found.replacing, plan.expires)
        return replace(plan, retrieval=logged, expires=expires)

    def _successors(self, call: LiveCall, given: Given) -> list[Item]:
        """The model may have answered by the old words, and a follow-up may not match the new ones."""
        if not given.withdrawn:
            return []
        actor, address = call.caller.actor, call.place.address
        return in_place_of(
            self.retriever.searcher, actor, address, given.withdrawn, call.system_prompt
        )

    def _draw_holdout(self, call: LiveCall, entry: log.Entry) -> Sides:
        """A conversation keeps the sides that it has, which only the record knows."""
        actor = call.caller.actor
        if log.is_measured(actor, entry) and (call.place.follows or entry.address.conversation):
            self.pending.record(actor.workspace_id)
        with self.retriever.db.read() as session:
            return log.decide(session, actor, entry)

    def context(self, call: LiveCall) -> tuple[Dialogue, list[OfferedTool]]:
        """What a search goes by."""
        dialogue, tools = self._last_turns(call)
        rounds = (step for step in dialogue.steps if step.role != "user")
        return Dialogue([Step("user", call.task), *rounds]) if call.task else dialogue, tools

    def _last_turns(self, call: LiveCall) -> tuple[Dialogue, list[OfferedTool]]:
        """The last turns and the tools, from the record where the request only refers to them."""
        place, tools = call.place, call.tools
        if not place.base or (place.repeats_reply and call.request.reference is None):
            latest = call.history.last_turns(MAX_TURNS, with_all_rounds=True)
            return Dialogue.of(latest) if call.history.replies else call.dialogue, tools
        self.pending.record(call.caller.actor.workspace_id)
        with self.retriever.db.read() as session:
            base = session.get(Call, place.base)
            earlier = transcripts.trace_of(session, base, CONTEXT_STEPS) if base else None
        if earlier and call.request.is_prompt_kept:
            tools = tools or earlier.offered
        new = Dialogue.of(call.request.messages[place.new_from :])
        return new.after(earlier.steps if earlier else ()), tools


def _as_served(
    actor: Actor, entry: log.Entry, wanted: _Wanted, left_out: Collection[str]
) -> log.Entry:
    """The retrieval with its id, and without the items that did not get into the prompt."""
    kinds, lessons = (entry.selection.facts, entry.selection.examples), entry.chosen
    facts, examples = ([x for x in items if x.id not in left_out] for items in kinds)
    if any(match.item.id in left_out for match in lessons):
        # There was no place for a note. To count only the withheld ones would tilt an experiment.
        lessons = ()
    guards = [x for x in entry.selection.guards if x.item.id not in left_out]
    given, wordings = Selection(facts, lessons, examples, guards=guards), wanted.wordings
    # A run's tool rounds are one retrieval, as long as they get the same items in the same words.
    same = {item.id: wordings.get(item.id) for item in given.items}
    return replace(entry, id=log.id_for(actor, entry.address, same), selection=given)


def _not_quoted(dialogue: Dialogue, *kinds: Sequence[Item]) -> list[Sequence[Item]]:
    """Without the items that the app has put into a message itself, or that a tool has fetched."""
    marked = (step.text for step in dialogue.steps if "## " in step.text)
    texts = (as_text(fields_of(text).get("prompt")) or text for text in marked)
    lines = "\n".join(filter(prompt.has_block, texts)).splitlines()
    quoted = "".join(f"{one_line(line)}\n" for line in lines)
    return [[x for x in items if not (quoted and prompt.is_in(x, quoted))] for items in kinds]


def needs_search(call: LiveCall, given: Given) -> bool:
    """A tool round needs none, unless a tool has failed or the knowledge has changed."""
    steps, place = [x for x in call.dialogue.steps if x.role != "system"], call.place
    is_quiet = not steps or bool(steps[-1].tool and not call.failed_call)
    return not (is_quiet and given.is_current and place.followed_run == place.address.run)


def unchanged(call: LiveCall, given: Given) -> Plan:
    """For a call that needs no search, or can't wait for it."""
    if given.chain is None or given.withdrawn:
        return call.without_additions()
    checked = _conditions(call) if given.is_current else ""
    return _plan(call, given.chain, len(given.chain), checked, given.expires)


def _plan(
    call: LiveCall, chain: Sequence[Addition], old: int, checked: str, expires: float | None
) -> Plan:
    """A provider that keeps the history has the `old` first ones, but for `instructions`."""
    request, sent = call.request, chain
    if request.is_history_kept:
        opening = [x for x in chain[:old] if x.position is None and not request.is_prompt_kept]
        sent = [*opening, *chain[old:]]
    return Plan(chain[-1].id if chain else None, checked, expires, chain, sent)


def _opening(call: LiveCall, wanted: _Wanted) -> list[Addition]:
    """The facts and the guards for all users are rows of their own, which conversations share."""
    actor, chain = call.caller.actor, list[Addition]()
    index = call.protocol.opening_position(call.request, actor.rules.inject_at)
    position = None if index is None else call.position_of(index)
    facts, own_facts = prompt.shared_and_personal(wanted.facts)
    guards, own_guards = prompt.shared_and_personal(wanted.guards)
    rest = replace(wanted, facts=own_facts, guards=own_guards)
    for part in (_Wanted(facts), _Wanted(guards=sorted(guards, key=lambda x: x.id)), rest):
        block = part.block_after(chain)
        chain = additions.extended(actor.workspace_id, chain, position, block, part.wordings)
    return chain


def _has_too_many_notes(call: LiveCall, chain: Sequence[Addition]) -> bool:
    size = sum(len(x.text.encode()) for x in chain if x.text.startswith(prompt.NOTE_START))
    return bool(call.question) and size > max(NOTE_BYTES, NOTE_SHARE * call.history.size)


def _place_for_note(call: LiveCall) -> int | None:
    """The newest message that takes one. Those that the model has answered must stay as they were."""
    history = call.history
    answered = max([call.place.new_from, *(at for at in history.replies[-2:] if at < history.end)])
    new = (at for at in reversed(history.from_app) if answered <= at < history.end)
    return next((at for at in new if call.protocol.takes_note(history.messages[: at + 1])), None)


def _planned(call: LiveCall, given: Given, wanted: _Wanted) -> Plan:
    request, chain = call.request, list(given.chain or ())
    # The provider has notes that we have lost, as after a purge.
    is_lost = given.chain is None and call.without_additions().addition is not None
    if not request.is_history_kept:
        if given.chain is None or given.withdrawn or _has_too_many_notes(call, chain):
            opening = _opening(call, wanted)
            return _plan(call, opening, 0, _conditions(call), _first_expiry(wanted.items))
    elif not (request.is_prompt_kept or is_lost):
        chain = _with_instructions_renewed(call, given, wanted)

    had, old, wordings = additions.items_in(chain), len(chain), wanted.wordings
    # What the provider keeps can't be taken out, so a note takes it back.
    withdrawn = {id: x for id, x in had.items() if id in given.withdrawn and x != wordings.get(id)}
    new, expires = (
        wanted.beside(had.keys() - withdrawn.keys()),
        _first_expiry(wanted.items, given.expires),
    )
    block = new.block_after(chain)
    if note := prompt.note_block(block, list(withdrawn.values()), withdraws_all=is_lost):
        if (index := _place_for_note(call)) is None:
            return call.without_additions() if is_lost else _plan(call, chain, old, "", expires)
        items, workspace_id = (
            dict.fromkeys(withdrawn) | new.wordings,
            call.caller.actor.workspace_id,
        )
        chain = additions.extended(workspace_id, chain, call.position_of(index), note, items)
    return _plan(call, chain, old, _conditions(call), expires)


def _with_instructions_renewed(call: LiveCall, given: Given, wanted: _Wanted) -> list[Addition]:
    """Responses' `instructions` go with each call, so an opening there can be replaced."""
    chain = list(given.chain or ())
    opening = additions.items_in([x for x in chain if x.position is None])
    if given.chain is not None and opening.keys().isdisjoint(given.withdrawn):
        return chain
    # With those that a note has taken back: only a later note can give them again.
    noted = {id: text for x in chain if x.position is not None for id, text in x.items.items()}
    fresh = _opening(call, wanted.beside(noted))
    return additions.extended(call.caller.actor.workspace_id, fresh, 0, "", noted)


def with_reminder(call: LiveCall, broken: Sequence[Item], *, is_again: bool) -> Plan | None:
    """For a retry: one more note, which later calls repeat. None where no note may stand."""
    if (index := _place_for_note(call)) is None:
        return None
    plan, wordings = call.plan, _Wanted(broken, (), ()).wordings
    note, workspace_id = prompt.reminder(broken, is_again=is_again), call.caller.actor.workspace_id
    chain = additions.extended(workspace_id, plan.chain, call.position_of(index), note, wordings)
    sent = [*plan.sent, chain[-1]]
    if plan.addition and not plan.chain:
        # The provider keeps additions that we could not look up.
        return replace(plan, sent=sent)
    expires = _first_expiry(broken, plan.expires)
    return replace(plan, addition=chain[-1].id, chain=chain, sent=sent, expires=expires)
