"""The one job that finds contradictions: a model reads each new statement beside those near it.

No rule on wording can do it: "female is K73" reads like the opposite of "male is M83".
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import sqlalchemy as sa
from pydantic import BaseModel, OnErrorOmit
from sqlalchemy.orm import Session

from app.adapters.llm.errors import LlmRefused, LlmTimeout, UnreadableReply
from app.core.knowledge import changes, gate, links, replacing, repository
from app.core.knowledge.models import Change, Item
from app.core.knowledge.prompt import describe
from app.core.providers import budget
from app.core.providers.asking import Llm, Prompt
from app.core.providers.budget import Purpose
from app.core.providers.llms import Llms
from app.core.workspaces.actor import Actor, background_actor
from app.features.knowledge import related
from app.kit.database.engine import Database
from app.kit.jobs import queue
from app.kit.jobs.models import Job
from app.kit.priority import yielding
from app.kit.prompting import Prompts
from app.kit.redaction import redact
from app.kit.text import is_chinese, shorten
from app.search.searcher import Searcher

_prompts = Prompts(__file__)

STATEMENTS_A_CALL = 6
NEIGHBOURS_A_STATEMENT = 8
SEARCH_WIDTH = 24
MAX_TEXT_CHARS = 600
# Then the batch is given up, so that it can't hold up the rest.
RETRIES = 2

# Two items' ids.
Pair = frozenset[str]


class _Pairs(BaseModel):
    contradictions: list[OnErrorOmit[tuple[int, int]]]


def _next_batch(session: Session, actor: Actor) -> tuple[Purpose, Sequence[Item]] | None:
    """A correction does not wait behind an import, which gets only what the day can spare."""
    waiting = repository.in_workspace(actor).filter_by(needs_comparing=True)
    waiting = waiting.where(Item.status.in_(replacing.IN_PLAY)).limit(STATEMENTS_A_CALL)
    imports = sa.select(Change.id).filter_by(workspace_id=actor.workspace_id, action="imported")
    for purpose, query in (
        (Purpose.COMPARISON, waiting.where(Item.stated_in.not_in(imports))),
        (Purpose.IMPORT_COMPARISON, waiting),
    ):
        if batch := session.scalars(query.order_by(Item.stated_in.desc())).all():
            return None if budget.shortage(session, actor, purpose) else (purpose, batch)
    return None


def as_statement(item: Item) -> str:
    lines = describe(item, chinese=is_chinese(item.problem), with_confidence=False)
    return " ".join(shorten(redact(line), MAX_TEXT_CHARS) for line in lines)


@dataclass(frozen=True)
class Comparer:
    db: Database
    searcher: Searcher
    llms: Llms

    def run(self, job: Job) -> None:
        """What is left without an LLM, or past the budget, waits for the schedule's next call."""
        if not self.llms:
            return
        # Under the lock, or a statement that comes as the job ends would find it still queued.
        with self.db.write(job.workspace_id) as session:
            actor = background_actor(session, job.workspace_id, "model")
            if (batch := _next_batch(session, actor)) is None:
                queue.finish(session, job)
                return
            purpose, new = batch
            edited = {x.id: _linked_in_other_words(session, x) for x in new}
        near = {x.id: self._neighbours(actor, x) for x in yielding(new)}
        met = {x.id: _shown(x, [*edited[x.id], *near[x.id][:NEIGHBOURS_A_STATEMENT]]) for x in new}
        listed = {x.id: x for item in new if met[item.id] for x in (item, *met[item.id])}
        pairs = self._ask(actor, purpose, [listed[id] for id in sorted(listed)]) if listed else ()
        if pairs is None and job.postponed < RETRIES:
            raise queue.Postpone()
        with self.db.write(job.workspace_id) as session:
            stored = session.scalars(sa.select(Item).where(Item.id.in_(listed)))
            same = {x.id: x for x in stored if x.fingerprint == listed[x.id].fingerprint}
            for item in new:
                others = [x for x in same.values() if x.id != item.id] if item.id in same else []
                found = pairs is not None and _keep_verdicts(
                    session, actor, same.get(item.id, item), others, pairs
                )
                # A policy may stand in more places than one call has room for.
                if not (found and len(near[item.id]) > NEIGHBOURS_A_STATEMENT):
                    _mark_compared(session, item)
        raise queue.NextTurn

    def _neighbours(self, actor: Actor, item: Item) -> list[Item]:
        """The search widens, since those that it is linked to already take up places."""
        near = related.candidates(self.searcher, actor, item, SEARCH_WIDTH + 2 * len(item.links))
        if not near.is_whole:
            raise queue.Postpone()
        others = (x.item for x in near.found if replacing.can_meet(item, x.item))
        return [x for x in others if not links.is_current(item, x)]

    def _ask(self, actor: Actor, purpose: Purpose, items: Sequence[Item]) -> set[Pair] | None:
        """None if the model gave no verdict."""
        numbered = dict(enumerate(items, 1))
        statements = {number: as_statement(item) for number, item in numbered.items()}
        prompt = Prompt(_prompts.render("compare.md"), statements, tries=2)
        try:
            found = Llm(self.llms, actor).ask(purpose, prompt, _Pairs)
        except (UnreadableReply, LlmRefused, LlmTimeout):
            return None
        known = (pair for pair in found.contradictions if set(pair) <= numbered.keys())
        return {frozenset(numbered[number].id for number in pair) for pair in known}


def _shown(item: Item, others: Sequence[Item]) -> list[Item]:
    """What is private is compared once a reviewer has approved it."""
    return [] if gate.may_be_secret(item) else [x for x in others if not gate.may_be_secret(x)]


def _linked_in_other_words(session: Session, item: Item) -> list[Item]:
    """An edit is judged afresh, also against what it had replaced."""
    others = replacing.linked(session, item)
    return [x for x in others if x.status in replacing.IN_PLAY and not links.is_current(item, x)]


def _keep_verdicts(
    session: Session, actor: Actor, item: Item, others: Sequence[Item], pairs: Collection[Pair]
) -> bool:
    """Returns whether it was found to contradict any."""
    found = False
    for other in others:
        are_in_play = {item.status, other.status} <= set(replacing.IN_PLAY)
        if not (are_in_play and replacing.can_meet(item, other)) or links.is_current(item, other):
            continue
        contradict = {item.id, other.id} in pairs
        was_linked = links.between(item, other) in replacing.CONTRADICTING
        if not (contradict or was_linked):
            continue
        # Undoing the later of the two statements then takes this back too.
        later = max(item.stated_in, other.stated_in) or None
        with changes.apply(session, actor, "linked", id=later) as change:
            if contradict or replacing.ask_the_same(item, other):
                replacing.oppose(change, item, other)
            else:
                replacing.unlink(change, item, other)
        found |= contradict
    return found


def _mark_compared(session: Session, seen: Item) -> None:
    """Unless it has been stated anew while the model was reading."""
    same = {"id": seen.id, "fingerprint": seen.fingerprint, "stated_in": seen.stated_in}
    session.execute(sa.update(Item).filter_by(**same).values(needs_comparing=False))
