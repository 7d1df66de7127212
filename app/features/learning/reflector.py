"""The background job that turns one stored trace into lessons: a reflection, then a second look."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.adapters.llm.errors import (
    LlmError,
    LlmRefused,
    LlmTimeout,
    UnreadableReply,
)
from app.core.knowledge import gate, repository
from app.core.knowledge.models import Item
from app.core.providers.asking import Llm
from app.core.providers.llms import Llms
from app.core.record import retrievals
from app.core.record.models import Call, Run
from app.core.traces import quotes
from app.core.traces.trace import Trace
from app.core.workspaces.actor import Actor, background_actor
from app.core.workspaces.models import App
from app.features.feedback import reader
from app.features.feedback.reader import is_complaint
from app.features.knowledge import neighbours
from app.features.learning import asking, belief, checks, proposals, results, tool_errors
from app.features.learning.asking import Answer, Calls, Withdrawal, paying
from app.features.learning.known import Known, known_to
from app.features.learning.models import Reflection
from app.features.learning.proposals import Proposal
from app.features.learning.second_look import NEIGHBOURS_A_LESSON, Checks, SecondLook
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.jobs import queue
from app.kit.jobs.models import Job
from app.kit.messages import say
from app.kit.redaction import redact
from app.kit.wrappers import own_words
from app.search.scope import ALL_STATUSES, Scope
from app.search.searcher import Searcher

BEHIND_SECONDS, MAX_WAITS = 0.5, 1200


@dataclass(frozen=True)
class Reflector:
    db: Database
    searcher: Searcher
    llms: Llms

    def run(self, job: Job) -> None:
        with self.db.read() as session:
            reflection = session.get(Reflection, job.subject)
            if reflection is None or reflection.finished_at:
                return None
            if reflection.outcome == "told" and _follows_another(session, reflection, job):
                raise queue.Postpone(BEHIND_SECONDS)
            whole, actor = asking.trace_of(session, reflection), _actor(session, reflection)
            recurring = tool_errors.recurring_steps(session, reflection.run, whole)
            queries = retrievals.served_in(retrievals.of_run(session, reflection.run.id))
            given = repository.in_workspace(actor).where(Item.id.in_(queries))
            served = (
                []
                if reflection.outcome == "told"
                else session.scalars(given.order_by(Item.id)).all()
            )
        if whole is None:
            return self._fail(job, say("Its trace has expired."))
        trace, tokens = asking.without_lessons(whole), actor.rules.trace_token_budget
        llm = Llm(self.llms, actor, reflection.id, paying(reflection))
        calls = Calls(self.db, llm, reflection, trace, tokens)
        if self._is_mere_praise(job, actor, reflection, trace):
            return None
        known = Known()
        if asking.has_users_words(reflection.outcome, trace):
            words = own_words(reflection.feedback or trace.question)
            known = known_to(self.searcher, actor, reflection, words)
        question = partial(
            asking.question, actor, reflection.outcome, served, known, recurring=recurring
        )
        try:
            kept = reflection.first_answer
            answer = (
                Answer.model_validate(kept)
                if kept
                else _with_ids(calls.ask(question, Answer), known, trace)
            )
        except (UnreadableReply, LlmRefused, LlmTimeout) as error:
            return self._fail(job, redact(str(error)))

        with self.db.read() as session:
            # The store has moved on while the model was writing.
            actor = _actor(session, reflection)
        proposed = proposals.propose(actor, reflection, trace, calls.shown(question), answer)
        private = checks.personal_values(trace)
        if candidates := [proposal for proposal in proposed if proposal.item]:
            calls.update(first_answer=answer.model_dump())
            private |= self._look_again(calls, actor, candidates, [*served, *known.own])
        proposals.keep_apart(proposed, reflection)
        for proposal in proposed:
            proposals.remove_personal(actor, proposal, private)
            belief.weigh(proposal, reflection, trace, remembers=actor.remember_users)
        outcome = results.Outcome(whole, answer, proposed, private, [x.id for x in served], queries)
        with self.db.write(job.workspace_id) as session:
            queue.finish(session, job)
            # Its run may have been erased while the model was writing.
            if reflection := session.get(Reflection, job.subject):
                results.store(session, actor, reflection, outcome)
        return None

    def _is_mere_praise(self, job: Job, actor: Actor, reflection: Reflection, trace: Trace) -> bool:
        """A run that is here only for its comment is skipped, if the reader finds no fault in that."""
        comment = " ".join(trace.texts("feedback"))
        if not reflection.is_for_comment or is_complaint(comment):
            return False
        exchange = reader.Exchange(comment, trace.question, trace.answer)
        try:
            reading = reader.read(self.llms, actor, reflection.run, exchange)
        except LlmError:
            return False
        if reading.corrects or reading.teaches:
            return False
        with self.db.write(job.workspace_id) as session:
            queue.finish(session, job)
            session.execute(sa.delete(Reflection).filter_by(id=reflection.id))
            why = say("The user's comment finds no fault with the answer.")
            session.execute(sa.update(Call).filter_by(id=reflection.call_id).values(skipped=why))
        return True

    def give_up(self, job: Job) -> None:
        self._fail(job, say("The job crashed again and again. The service's log has the cause."))

    def _look_again(
        self, calls: Calls, actor: Actor, candidates: Sequence[Proposal], served: Sequence[Item]
    ) -> set[str]:
        """Mark the proposals with the second look's verdicts. Returns the personal values it saw."""
        ids = [lesson.id for lesson in served]
        for proposal in candidates:
            ids += self._survey(actor, proposal)
        with self.db.read() as session:
            stored = repository.in_workspace(actor, even_personal=True).where(
                Item.kind != "correction"
            )
            near = session.scalars(stored.where(Item.id.in_(ids))).all()
        reflection = calls.reflection
        near = [x for x in near if not (results.gives_way(x, reflection) or gate.may_be_secret(x))]
        near.sort(key=lambda lesson: ids.index(lesson.id))
        look = SecondLook(
            reflection.outcome,
            reflection.speaker,
            reflection.said_at,
            calls.trace,
            candidates,
            near,
        )
        with suppress(UnreadableReply, LlmRefused, LlmTimeout):
            return look.apply(calls.ask(look.question, Checks))
        return look.apply(Checks())

    def _survey(self, actor: Actor, proposal: Proposal) -> list[str]:
        """The ids of its nearest neighbours."""
        if (lesson := proposal.item) is None:
            return []
        scope = Scope(
            lesson.kind, ALL_STATUSES, domains=list({lesson.domain, None}), apps=[actor.name]
        )
        found = neighbours.survey(self.searcher, actor, lesson, scope, compare_advice=True)
        return list(found)[:NEIGHBOURS_A_LESSON]

    def _fail(self, job: Job, reason: str) -> None:
        with self.db.write(job.workspace_id) as session:
            queue.finish(session, job)
            failed = {"status": "failed", "reason": reason, "finished_at": now()}
            session.execute(sa.update(Reflection).filter_by(id=job.subject).values(failed))


def _actor(session: Session, reflection: Reflection) -> Actor:
    actor = background_actor(session, reflection.workspace_id, reflection.app)
    app = session.get(App, reflection.app_id or "")
    return replace(actor, app_id=reflection.app_id, remember_users=bool(app and app.remember_users))


def _follows_another(session: Session, reflection: Reflection, job: Job) -> bool:
    """What is taken back must be stored first. It does not wait for ever."""
    earlier = (
        sa.select(Reflection.id)
        .join(Reflection.run)
        .where(
            Run.conversation_id == reflection.run.conversation_id,
            Reflection.created_at < reflection.created_at,
            Reflection.finished_at.is_(None),
        )
    )
    return job.postponed < MAX_WAITS and session.scalar(earlier.limit(1)) is not None


def _with_ids(answer: Answer, known: Known, trace: Trace) -> Answer:
    """Keep the withdrawals that the user really said, with ids in place of their letters."""
    said, items = trace.texts("user", "feedback"), known.lettered
    answer.withdraw = [
        Withdrawal(stored=items[letter].id, quote="")
        for x in answer.withdraw or ()
        if (letter := x.stored.strip(" .").upper()) in items
        and any(quotes.place_in(text, x.quote) for text in said)
    ]
    return answer
