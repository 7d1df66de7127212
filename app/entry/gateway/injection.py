"""Finds what a call's conversation has had, and what it needs now."""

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
from app.entry.gateway.placing import Given, Wanted, conditions, first_expiry, planned
from app.features.feedback.experiments import Sides
from app.features.serving import log
from app.features.serving.choosing import Selection, choose, still_holding
from app.features.serving.service import Retriever
from app.features.serving.situations import situation_of
from app.kit.inputs import fields_of
from app.kit.text import as_text, one_line
from app.search.scoring.situation import MAX_TURNS

# Of a history that the provider keeps, so many steps before the last turn are read from the record.
CONTEXT_STEPS = 30


def _takes_back(addition: Addition) -> bool:
    return not addition.text or prompt.has_withdrawal(addition.text)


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
        if state.checked == conditions(call) and time.time() < (state.expires or float("inf")):
            return Given(chain, (), state.expires, is_current=True)
        had = additions.items_in(chain)
        holding = still_holding(
            self.retriever.searcher, actor, call.place.address, had, call.system_prompt
        )
        standing = {item.id: item for item in holding if prompt.as_fact(item) == had[item.id]}
        return Given(chain, had.keys() - standing.keys(), first_expiry(standing.values()))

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
        wanted = Wanted(
            *_not_quoted(dialogue, found.facts, list(guards.values()), served, examples)
        )
        withdrawn = {*given.withdrawn, *(had.keys() & withheld)}
        plan = planned(call, replace(given, withdrawn=withdrawn), wanted)

        in_prompt = additions.items_in(plan.chain).keys()
        left_out = {item.id for item in wanted.items} - in_prompt
        entry = _as_served(actor, entry, wanted, left_out)
        doubt = self.retriever.for_teaching(situation, found)
        entry, seconds = replace(entry, to_judge=doubt), time.perf_counter() - started
        logged = log.describe(actor, entry, sides if entry.chosen else Sides(), seconds)
        logged.examples += sorted(in_prompt - chosen)
        # An item is due again when its replacement ends, which may not be in the prompt itself.
        expires = first_expiry(found.replacing, plan.expires)
        return replace(plan, retrieval=logged, expires=expires)

    def _successors(self, call: LiveCall, given: Given) -> list[Item]:
        """The model may have answered by the old words, and a follow-up may not match the new ones."""
        if not given.withdrawn:
            return []
        searcher, actor, address = self.retriever.searcher, call.caller.actor, call.place.address
        newer = still_holding(
            searcher, actor, address, given.withdrawn, call.system_prompt, or_replacements=True
        )
        # Outside its draw, an ordinary lesson would blur the experiment.
        allowed = (x for x in newer if x.is_steady or not actor.rules.holdout_rate)
        return sorted(allowed, key=lambda item: item.id)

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
    actor: Actor, entry: log.Entry, wanted: Wanted, left_out: Collection[str]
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
