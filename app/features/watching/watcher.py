"""Watches the record for whether runs follow the items: by pattern, or else by the reader's word."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import sqlalchemy as sa
from pydantic import BaseModel
from sqlalchemy.orm import Session, joinedload

from app.adapters.llm.errors import BudgetSpent, LlmRefused, LlmTimeout, UnreadableReply
from app.core.knowledge import checks
from app.core.knowledge.audience import Audience
from app.core.knowledge.models import Item
from app.core.knowledge.prompt import as_fact
from app.core.knowledge.steps import SystemPrompt
from app.core.providers.asking import Llm, Prompt
from app.core.providers.budget import Purpose
from app.core.providers.llms import Llms
from app.core.record import cases, observations, record, retrievals, transcripts
from app.core.record.models import UNWATCHED, Call, Message, Run
from app.core.record.observations import Observation, Result
from app.core.traces.trace import Trace, in_turns
from app.core.workspaces.actor import Actor, background_actor
from app.features.feedback import turns
from app.features.learning.asking import without_lessons
from app.features.serving import subjects
from app.features.serving.situations import situation_of
from app.kit.database.engine import Database
from app.kit.jobs import queue
from app.kit.jobs.models import Job
from app.kit.priority import yielding
from app.kit.prompting import Prompts
from app.kit.text import draw, shorten
from app.search.searcher import Searcher
from app.search.stock import Stock

_prompts = Prompts(__file__)

CALLS_AT_ONCE = 200
# After each change of an item, the reader judges so many answers on its subject, and then a share.
FIRST_ANSWERS, LATER_SHARE = 20, 0.1
ITEMS_A_READING = 3
# A mistake that is made all day needs no test for each time.
TESTS_A_CHANGE = 3
CONTEXT_STEPS, CALLS_SHOWN, CALL_CHARS, TEXT_CHARS = 12, 6, 300, 1500
_UNWATCHED = sa.select(Call).filter_by(workspace_id=sa.bindparam("id")).where(UNWATCHED)


class _Reading(BaseModel):
    followed: list[int]
    missed: list[int] = []


@dataclass(frozen=True)
class _Seen:
    call: Call
    item_id: str
    result: Result


def _audience(call: Call, trace: Trace | None = None) -> Audience:
    prompt = SystemPrompt.of(trace.steps if trace else [])
    return Audience.recorded(call.app, call.domain, call.run.conversation.end_user, prompt)


def _by_enforcement(call: Call) -> list[_Seen]:
    return [
        _Seen(call, id, "missed" if attempt["delivered"] else "stopped")
        for attempt in call.attempts or ()
        for id in attempt["broke"]
    ]


def _tool_calls(session: Session, run_ids: Sequence[str]) -> dict[str, set[tuple[str, str | None]]]:
    made = sa.select(Message.run_id, Message.tool, Message.arguments).filter_by(is_history=False)
    found = defaultdict(set)
    for run_id, tool, arguments in session.execute(
        made.where(Message.run_id.in_(run_ids), Message.tool.is_not(None))
    ):
        found[run_id].add((str(tool), arguments))
    return found


def _expected(session: Session, actor: Actor, call: Call, items: Sequence[Item]) -> list[Item]:
    """Those that were on when the run began, and that no experiment may have kept from it."""
    run = call.run
    if not (items := [x for x in items if x.run_id != run.id]):
        return []
    changed = observations.changed_at(session, [x.id for x in items])
    items = [x for x in items if x.id in changed and changed[x.id][0] <= run.created_at]
    served = retrievals.all_served(session, run) if actor.rules.holdout_rate else None
    return [x for x in items if served is None or x.is_steady or x.id in served]


def _by_pattern(
    session: Session, actor: Actor, stock: Stock, call: Call, made: set[tuple[str, str | None]]
) -> list[_Seen]:
    broken = {x for tool, given in made for x in checks.broken_by(stock.checked, tool, given)}
    expected = _expected(session, actor, call, stock.holding(broken, _audience(call)))
    return [_Seen(call, item.id, "missed") for item in expected]


def _is_due(session: Session, item: Item, run: Run) -> bool:
    since = observations.fixed_at(session, [item.id]) or run.created_at
    seen = observations.counts(session, [item.id], since).total()
    return seen < FIRST_ANSWERS or draw("watching", run.id) < LATER_SHARE


def _keep(session: Session, actor: Actor, seen: _Seen) -> None:
    # The run may have been erased meanwhile.
    call, item = session.get(Call, seen.call.id), session.get(Item, seen.item_id)
    if not (call and item and item.status == "active"):
        return
    observed = Observation(
        run_id=call.run_id,
        item_id=item.id,
        workspace_id=call.workspace_id,
        result=seen.result,
        created_at=call.created_at,
    )
    # A test is replayed without its user.
    if observations.add(session, observed) and seen.result == "missed" and not item.for_user:
        since = observations.fixed_at(session, [item.id]) or call.created_at
        if observations.counts(session, [item.id], since)["missed"] <= TESTS_A_CHANGE:
            _keep_test(session, actor, call, item)


def _keep_test(session: Session, actor: Actor, call: Call, item: Item) -> None:
    if (whole := transcripts.trace_of(session, call)) is None:
        return
    trace = without_lessons(whole)
    broke = (x for x in trace.own_steps if x.tool and checks.broken_by([item], x.tool, x.arguments))
    step = next(broke, None)
    if moment := cases.moment_at(trace, step.number if step else None):
        moment = cases.fitted(moment, actor.rules.trace_token_budget)
        case = cases.at_moment(session, call.run, moment, item.wrong_action or as_fact(item))
        case.expected = case.expected or item.answer
        case.note_lesson(item.id)


@dataclass(frozen=True)
class Watcher:
    db: Database
    searcher: Searcher
    llms: Llms

    def watch(self, job: Job) -> None:
        """A batch of a workspace's new calls. It asks no model, so that a breach shows at once."""
        ours = {"id": job.workspace_id}
        with self.db.read() as session:
            actor = background_actor(session, job.workspace_id, "watcher")
            batch = _UNWATCHED.options(joinedload(Call.run)).order_by(Call.id).limit(CALLS_AT_ONCE)
            calls = session.scalars(batch, ours).all()
        stock, watched = (
            self.searcher.stocks.shared(actor),
            [] if actor.rules.shadow_mode else calls,
        )
        with self.db.read() as session:
            seen = [x for call in watched for x in _by_enforcement(call)]
            latest = {call.run_id: call for call in watched}
            made = _tool_calls(session, list(latest)) if stock.checked else {}
            for run_id, tool_calls in yielding(made.items()):
                seen += _by_pattern(session, actor, stock, latest[run_id], tool_calls)
        with self.db.write(job.workspace_id) as session:
            for one in seen:
                _keep(session, actor, one)
            for call in (call for call in watched if not call.is_open):
                tools = (tool for tool, _ in made.get(call.run_id, ()))
                is_read = self.llms and not stock.is_empty and turns.is_drawn(actor, call.run)
                if is_read or any(checks.of_tool(stock.checked, tool) for tool in tools):
                    queue.enqueue(session, job.workspace_id, "watch_answer", call.run_id)
            done = sa.update(Call).where(Call.id.in_([call.id for call in calls]))
            session.execute(done.values(unwatched=False))
            if session.scalar(_UNWATCHED.limit(1), ours) is None:
                return queue.finish(session, job)
        raise queue.NextTurn

    def watch_answer(self, job: Job) -> None:
        """Only a run on an item's subject is evidence that it is followed."""
        with self.db.read() as session:
            run = session.get(Run, job.subject)
            call = run and transcripts.answering_call(session, record.calls_of(session, run))
            if not (run and call and (trace := transcripts.trace_of(session, call, CONTEXT_STEPS))):
                return
            actor = background_actor(session, job.workspace_id, call.app)
            known = set(session.scalars(sa.select(Observation.item_id).filter_by(run_id=run.id)))
        trace = without_lessons(trace)
        own = replace(trace, steps=in_turns(trace.steps)[-1] if trace.steps else [])
        # The tools that it called would bring every lesson that guards them.
        situation = situation_of([step for step in trace.steps if not step.tool])
        near = subjects.nearest(self.searcher.search(actor, situation), _audience(call, trace))
        with self.db.read() as session:
            near = _expected(session, actor, call, [x for x in near if x.id not in known])
            unpatterned = [x for x in near if not x.check][:ITEMS_A_READING]
            due = [x for x in unpatterned if _is_due(session, x, run)]
        # A call that its pattern had found would be known by now.
        tested = {x for tool in own.tools for x in checks.of_tool(near, tool)}
        seen = [_Seen(call, item.id, "followed") for item in tested]
        if due and self.llms and turns.is_drawn(actor, run):
            # Traffic past the budget must not spend the next day's.
            with suppress(BudgetSpent, UnreadableReply, LlmRefused, LlmTimeout):
                seen += self._read(actor, call, own, due)
        with self.db.write(job.workspace_id) as session:
            queue.finish(session, job)
            for one in seen:
                _keep(session, actor, one)

    def _read(self, actor: Actor, call: Call, own: Trace, items: Sequence[Item]) -> list[_Seen]:
        numbered = dict(enumerate(items, 1))
        made = [x for x in own.steps if x.tool][-CALLS_SHOWN:]
        said = {
            "items": {number: as_fact(item) for number, item in numbered.items()},
            "question": shorten(own.question, TEXT_CHARS),
            "calls": [shorten(f"{x.tool}({x.arguments}) -> {x.text}", CALL_CHARS) for x in made],
            "reply": shorten(own.answer, TEXT_CHARS),
        }
        llm = Llm(self.llms, actor, person=call.run.limited_person)
        found = llm.ask(
            Purpose.SPARE_READING, Prompt(_prompts.render("followed.md"), said), _Reading
        )
        # One that stands in both lists says nothing.
        return [
            _Seen(call, item.id, "missed" if number in found.missed else "followed")
            for number, item in numbered.items()
            if (number in found.missed) != (number in found.followed)
        ]
