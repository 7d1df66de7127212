"""Decides where knowledge goes in a call: if the app's request extends its last one, ours extends ours.

A conversation begins with an opening. What it needs later comes as a note behind the newest message,
and stays there. It begins again when the app has changed its own start, or when something that it
has no longer holds.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from app.core.knowledge import prompt
from app.core.knowledge.models import Item
from app.core.record import additions
from app.core.record.additions import Addition
from app.entry.gateway.calls import LiveCall, Plan
from app.kit.text import digest

# Notes may grow to this many bytes, or to this share of the conversation's own. Beginning again
# bills the whole history once more, which costs more than it saves until about there.
NOTE_BYTES, NOTE_SHARE = 32_000, 0.25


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
class Wanted:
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

    def beside(self, had: Collection[str]) -> "Wanted":
        """What a conversation with those lacks. With the nearest example, it needs no others."""
        examples = () if self.examples and self.examples[0].id in had else self.examples
        kinds = self.facts, self.guards, self.lessons, examples
        return Wanted(*([item for item in items if item.id not in had] for items in kinds))


def conditions(call: LiveCall) -> str:
    """All that decides, apart from what is said, which items a call may have."""
    actor = call.caller.actor
    reach = actor.name, actor.domains, call.caller.domain, call.caller.user
    return digest(actor.revision, actor.rules.model_dump_json(), reach, call.tools_digest)[:16]


def first_expiry(items: Collection[Item], known: float | None = None) -> float | None:
    times = (item.expires_at.timestamp() for item in items if item.expires_at)
    return min(filter(None, [known, *times]), default=None)


def unchanged(call: LiveCall, given: Given) -> Plan:
    """For a call that needs no search, or can't wait for it."""
    if given.chain is None or given.withdrawn:
        return call.without_additions()
    checked = conditions(call) if given.is_current else ""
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


def _opening(call: LiveCall, wanted: Wanted) -> list[Addition]:
    """The facts and the guards for all users are rows of their own, which conversations share."""
    actor, chain = call.caller.actor, list[Addition]()
    index = call.protocol.opening_position(call.request, actor.rules.inject_at)
    position = None if index is None else call.position_of(index)
    facts, own_facts = prompt.shared_and_personal(wanted.facts)
    guards, own_guards = prompt.shared_and_personal(wanted.guards)
    rest = replace(wanted, facts=own_facts, guards=own_guards)
    for part in (Wanted(facts), Wanted(guards=sorted(guards, key=lambda x: x.id)), rest):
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


def planned(call: LiveCall, given: Given, wanted: Wanted) -> Plan:
    request, chain = call.request, list(given.chain or ())
    # The provider has notes that we have lost, as after a purge.
    is_lost = given.chain is None and call.without_additions().addition is not None
    if not request.is_history_kept:
        if given.chain is None or given.withdrawn or _has_too_many_notes(call, chain):
            opening = _opening(call, wanted)
            return _plan(call, opening, 0, conditions(call), first_expiry(wanted.items))
    elif not (request.is_prompt_kept or is_lost):
        chain = _with_instructions_renewed(call, given, wanted)

    had, old, wordings = additions.items_in(chain), len(chain), wanted.wordings
    # What the provider keeps can't be taken out, so a note takes it back.
    withdrawn = {id: x for id, x in had.items() if id in given.withdrawn and x != wordings.get(id)}
    new, expires = (
        wanted.beside(had.keys() - withdrawn.keys()),
        first_expiry(wanted.items, given.expires),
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
    return _plan(call, chain, old, conditions(call), expires)


def _with_instructions_renewed(call: LiveCall, given: Given, wanted: Wanted) -> list[Addition]:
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
    plan, wordings = call.plan, Wanted(broken, (), ()).wordings
    note, workspace_id = prompt.reminder(broken, is_again=is_again), call.caller.actor.workspace_id
    chain = additions.extended(workspace_id, plan.chain, call.position_of(index), note, wordings)
    sent = [*plan.sent, chain[-1]]
    if plan.addition and not plan.chain:
        # The provider keeps additions that we could not look up.
        return replace(plan, sent=sent)
    expires = first_expiry(broken, plan.expires)
    return replace(plan, addition=chain[-1].id, chain=chain, sent=sent, expires=expires)
