"""Checks and revises an answer. Whatever fails, the caller gets the best version so far."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from sqlalchemy.exc import OperationalError

from app.adapters.dify import DifyError
from app.adapters.llm.errors import CUT_OFF, LlmError
from app.core.knowledge.audience import Audience
from app.core.knowledge.models import Item
from app.core.knowledge.prompt import as_fact, prompt_block, whole_block
from app.core.providers.asking import Llm
from app.core.providers.llms import Llms
from app.core.record import addresses, record, usage
from app.core.record.addresses import Address
from app.core.record.tombstones import WasErased
from app.core.traces.conversation import PendingCall
from app.core.traces.trace import Step, Trace
from app.core.workspaces.actor import Actor
from app.features.feedback import turns
from app.features.refinement import corrections
from app.features.refinement.calls import Calls
from app.features.refinement.enforcing import DATABASE_AWAY, Enforcement
from app.features.refinement.models import Refinement
from app.features.refinement.rounds import Rounds, passages
from app.features.refinement.schemas import (
    EvaluateRequest,
    Evaluation,
    Mode,
    RefineReply,
    RefineRequest,
    Round,
)
from app.features.serving import subjects
from app.features.serving.service import Recalled, Retriever
from app.features.serving.situations import as_query, situation_of
from app.kit.clock import new_id
from app.kit.database.engine import Database
from app.kit.errors import Unavailable
from app.kit.masking import Mask
from app.kit.messages import say, sentences
from app.kit.redaction import redact
from app.kit.web.slow_calls import Shutdown
from app.search.writer import IndexWriter

MAX_MESSAGES = 12
_ASK_THE_DOCTOR = say("Try again, or run `hindsight-store doctor`.")


@contextmanager
def _noting(troubles: list[str]) -> Iterator[None]:
    try:
        yield
    except (LlmError, DifyError) as error:
        troubles.append(str(error))
    except WasErased as error:
        troubles.append(error.cause)
    except OperationalError:
        troubles.append(DATABASE_AWAY)


def _conversation(
    steps: Sequence[Step], mask: Mask, *own_texts: str | None
) -> list[dict[str, str]]:
    """The latest messages, without the question and the draft themselves."""
    said = [step for step in steps if step.role in ("user", "assistant", "tool") and step.text]
    for own in own_texts:
        if said and said[-1].text.strip() == (own or "").strip():
            said.pop()
    return [{step.role: mask.hide(as_query(step.text))} for step in said[-MAX_MESSAGES:]]


@dataclass(frozen=True)
class Refiner:
    db: Database
    retriever: Retriever
    writer: IndexWriter
    llms: Llms
    shutdown: Shutdown

    def _calls(self, actor: Actor, started: float, client_gone: threading.Event | None) -> Calls:
        def called_off() -> str | None:
            if self.shutdown.is_set():
                return say("The service is stopping.")
            return say("The caller has hung up.") if client_gone and client_gone.is_set() else None

        llm = Llm(
            self.llms,
            actor,
            new_id(),
            seconds=actor.rules.call_timeout_seconds,
            deadline=started + actor.rules.request_timeout_seconds,
            called_off=called_off,
        )
        return Calls(llm, actor.rules)

    def refine(
        self,
        actor: Actor,
        request: RefineRequest,
        started: float | None = None,
        *,
        rehearsal: bool = False,
        client_gone: threading.Event | None = None,
    ) -> RefineReply:
        """A `rehearsal` logs no retrieval and keeps no correction. Only its tokens are counted."""
        started = started or time.monotonic()
        actor.require_domain(request.domain)
        user = addresses.end_user(request.user)
        address = Address(request.run_id, request.conversation_id, user, request.domain)
        calls = self._calls(actor, started, client_gone)
        mask = Mask()
        # Why the result is `degraded`.
        troubles: list[str] = []
        query, sources = mask.hide(request.query), list(map(mask.hide, request.context))
        earlier: list[Step] = []
        with _noting(troubles):
            earlier = self.retriever.earlier_steps(actor, request.messages, address, request.query)
        calls.conversation = _conversation(earlier, mask, request.draft, request.query)

        mode: Mode = "full" if request.mode == "auto" else request.mode
        if request.mode == "auto":
            with _noting(troubles):
                mode = calls.classify(query)
        if mode != "off" and not sources:
            with _noting(troubles):
                found = passages(
                    self.db, actor.workspace_id, query, request.domain, calls.llm.deadline
                )
                sources += map(mask.hide, found)
        recalled = Recalled()
        if mode != "off" or not request.draft:
            with _noting(troubles):
                recalled = self.retriever.recall(
                    actor,
                    situation_of(earlier, request.query),
                    address,
                    rehearsal=rehearsal,
                )
        sources += [f"{x.problem}\n{x.right_action}" for x in recalled.corrections]
        calls.lessons = whole_block(
            recalled.facts, prompt_block(query, recalled.lessons), recalled.examples
        )

        rounds = Rounds(calls, query, sources)
        with _noting(troubles):
            draft = (
                mask.hide(request.draft)
                if request.draft
                else calls.draft(query, sources, calls.lessons)
            )
            rounds.add(draft, by_model=not request.draft)
            rounds.run(mode)

        troubles += [CUT_OFF for reply in calls.llm.replies if reply.cut_off]
        best = rounds.best if rounds.versions else Round(answer="", usage=usage.total([]))
        summary = Refinement(
            id=calls.llm.subject, degraded=bool(troubles), seconds=time.monotonic() - started
        )
        correction_id = None
        with _noting(troubles):
            if not rehearsal:
                address = replace(address, run=request.run_id or recalled.retrieval_id)
                correction_id = self._keep(
                    actor, request, rounds, summary, address, mask.reveal(best.answer)
                )
        return RefineReply(
            answer=mask.reveal(best.answer),
            passed=best.passed,
            score=best.score,
            revisions=rounds.revisions,
            rounds=[
                version.model_copy(update={"answer": mask.reveal(version.answer)})
                for version in rounds.versions
            ],
            degraded=bool(troubles),
            reason=sentences(*dict.fromkeys(troubles)) or None,
            mode=mode,
            usage=usage.total(calls.llm.replies),
            retrieval_id=recalled.retrieval_id,
            correction_id=correction_id,
        )

    def enforcement(
        self,
        actor: Actor,
        said: Sequence[Step],
        items: Sequence[Item],
        on_subject: Sequence[Item],
        client_gone: threading.Event | None = None,
    ) -> Enforcement:
        """For the replies to a conversation. The model's own time counts toward no deadline."""
        calls, mask = self._calls(actor, float("inf"), client_gone), Mask()
        question = Trace(list(said)).question
        if not all(item.check for item in items):
            calls.conversation = _conversation(said, mask, question)
            question = mask.hide(as_query(question))
        return Enforcement(calls, question, mask, items, on_subject)

    def evaluate(
        self, actor: Actor, request: EvaluateRequest, client_gone: threading.Event | None = None
    ) -> Evaluation:
        """Without a verdict it raises, since a critical action may depend on it."""
        if request.tool_call:
            by_rules = self._evaluate_call(actor, request, request.tool_call, client_gone)
            if not (by_rules.passed and request.answer):
                return by_rules
        calls = self._calls(actor, time.monotonic(), client_gone)
        mask = Mask()
        try:
            verdict = calls.evaluate(
                mask.hide(request.query or ""),
                mask.hide(request.answer or ""),
                list(map(mask.hide, request.context)),
                request.kind,
            )
        except LlmError as error:
            raise Unavailable(str(error), _ASK_THE_DOCTOR) from None
        return Evaluation(
            passed=verdict.passed and verdict.score >= actor.rules.pass_mark,
            score=verdict.score,
            issues=list(map(mask.reveal, verdict.issues)),
            suggestion=mask.reveal(verdict.suggestion),
            usage=usage.total(calls.llm.replies),
        )

    def _evaluate_call(
        self,
        actor: Actor,
        request: EvaluateRequest,
        call: PendingCall,
        client_gone: threading.Event | None,
    ) -> Evaluation:
        actor.require_domain(request.domain)
        stock = self.retriever.searcher.stocks.shared(actor)
        asker = Audience.of(actor, request.domain, addresses.end_user(request.user))
        items = [] if actor.rules.shadow_mode else stock.holding(stock.enforced, asker)
        said = [Step("user", request.query or ""), *(Step("tool", x) for x in request.context)]
        near = []
        if request.query and (
            lessons := [x.id for x in items if x.kind == "lesson" and not x.check]
        ):
            search = self.retriever.searcher.search(actor, situation_of([], request.query))
            near = subjects.among(search, lessons, subjects.TO_ENFORCE)
        enforcement = self.enforcement(actor, said, items, near, client_gone)
        verdict = enforcement.judge([Step("tool", "", call.name, call.arguments)])
        if verdict.unchecked:
            raise Unavailable(verdict.unchecked, _ASK_THE_DOCTOR)
        return Evaluation(
            passed=not verdict.broke,
            score=0 if verdict.broke else 100,
            issues=list(map(as_fact, verdict.broke)),
            suggestion=" ".join(item.right_action for item in verdict.broke),
            broke=[item.id for item in verdict.broke],
            usage=usage.total(enforcement.calls.llm.replies),
        )

    def _keep(
        self,
        actor: Actor,
        request: RefineRequest,
        rounds: Rounds,
        summary: Refinement,
        address: Address,
        answer: str,
    ) -> str | None:
        """Record the call and its turn. Returns the id of the correction, if a revision was better."""
        summary.workspace_id, summary.app = actor.workspace_id, actor.name
        summary.improved = bool(rounds.versions) and rounds.improved
        question, answer = redact(request.query), redact(answer)
        with self.db.write(actor.workspace_id) as session:
            session.add(summary)
            run = record.open_run(session, actor, address)
            turns.note(session, actor, run, question, address.asked_at)
            record.add_turn(session, actor, run, question, answer)
        if not summary.improved:
            return None
        return corrections.write_back(self.db, self.writer, actor, request, rounds, run)
