"""The background job that turns one stored trace into lessons: a reflection, then a second look."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.adapters.llm.errors import LlmRefused, LlmTimeout, LlmUnavailable, UnreadableReply
from app.core.knowledge import repository
from app.core.knowledge.models import Item
from app.core.providers.asking import Llm
from app.core.providers.llms import Llms
from app.core.record import retrievals
from app.core.record.models import Call
from app.core.traces.trace import Trace
from app.core.workspaces.actor import Actor, background_actor
from app.features.feedback import reader
from app.features.feedback.reader import is_complaint
from app.features.knowledge import neighbours
from app.features.learning import asking, checks, proposals, results
from app.features.learning.asking import Answer, Calls, paying
from app.features.learning.models import Reflection
from app.features.learning.proposals import Proposal
from app.features.learning.second_look import NEIGHBOURS_A_LESSON, Checks, SecondLook
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.jobs import queue
from app.kit.jobs.models import Job
from app.kit.messages import say
from app.kit.redaction import redact
from app.search.scope import ALL_STATUSES, Scope
from app.search.searcher import Searcher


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
            whole, actor = asking.trace_of(session, reflection), _actor(session, reflection)
            queries = retrievals.served_in(retrievals.of_run(session, reflection.run.id))
            given = repository.in_workspace(actor).where(Item.id.in_(queries))
            served = session.scalars(given.order_by(Item.id)).all()
        if whole is None:
            return self._fail(job, say("Its trace has expired."))
        trace, tokens = asking.without_lessons(whole), actor.rules.trace_token_budget
        llm = Llm(self.llms, actor, reflection.id, paying(reflection))
        calls = Calls(self.db, llm, reflection, trace, tokens)
        if self._is_mere_praise(job, actor, reflection, trace):
            return None
        question = partial(asking.question, actor, reflection.outcome, served)
        try:
            kept = reflection.first_answer
            answer = Answer.model_validate(kept) if kept else calls.ask(question, Answer)
        except (UnreadableReply, LlmRefused, LlmTimeout) as error:
            return self._fail(job, redact(str(error)))

        with self.db.read() as session:
            # The store has moved on while the model was writing.
            actor = _actor(session, reflection)
        proposed = proposals.propose(actor, reflection, trace, calls.shown(question), answer)
        private = checks.personal_values(trace)
        if candidates := [proposal for proposal in proposed if proposal.item]:
            calls.update(first_answer=answer.model_dump())
            private |= self._look_again(calls, actor, candidates, served)
        for proposal in proposed:
            proposals.remove_personal(actor, proposal, private)
            proposals.weigh(proposal, reflection, trace)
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
        with suppress(LlmUnavailable):
            if (
                reader.corrects(
                    self.llms, actor, reflection.run, trace.question, trace.answer, comment
                )
                is False
            ):
                with self.db.write(job.workspace_id) as session:
                    queue.finish(session, job)
                    session.execute(sa.delete(Reflection).filter_by(id=reflection.id))
                    why = say("The user's comment finds no fault with the answer.")
                    session.execute(
                        sa.update(Call).filter_by(id=reflection.call_id).values(skipped=why)
                    )
                return True
        return False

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
            stored = repository.in_workspace(actor).where(Item.kind != "correction")
            near = session.scalars(stored.where(Item.id.in_(ids))).all()
        near = [x for x in near if not results.gives_way(x, calls.reflection)]
        near.sort(key=lambda lesson: ids.index(lesson.id))
        look = SecondLook(calls.reflection.outcome, calls.reflection.speaker, candidates, near)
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
    return replace(actor, app_id=reflection.app_id)
