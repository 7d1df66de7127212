"""Asks a model for its next steps at a recorded moment. No tool is run: the recording answers."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import Any

import sqlalchemy as sa

from app.adapters.llm.client import Client
from app.adapters.llm.errors import NOT_CONFIGURED, LlmMisconfigured
from app.adapters.llm.protocols import Reply
from app.adapters.llm.replies import without_thoughts
from app.core.knowledge.models import Item
from app.core.knowledge.prompt import refusal, reminder, with_text
from app.core.providers.asking import Llm
from app.core.providers.budget import Purpose
from app.core.providers.llms import Llms
from app.core.providers.registry import DEFAULT
from app.core.record.models import Call
from app.core.traces.messages import Reader, as_message
from app.core.traces.trace import Step, Trace
from app.core.workspaces.actor import Actor
from app.features.evaluation import requests
from app.features.evaluation.judging import Judge, describe, is_same_call
from app.features.evaluation.models import Replay
from app.features.evaluation.schemas import Attempt, ModelChoice, Moment
from app.features.refinement.calls import Calls
from app.features.refinement.enforcing import Enforcement
from app.kit.database.engine import Database
from app.kit.errors import Invalid
from app.kit.inputs import clean
from app.kit.masking import Mask
from app.kit.messages import say
from app.kit.redaction import redact

# A model that meets [EMAIL] asks for the real one, which is not the moment that was recorded.
_STAND_INS = {
    "[EMAIL]": "customer@example.com",
    "[PHONE]": "202-555-0143",
    "[ID_NUMBER]": "000-12-3456",
    "[CARD]": "4111 1111 1111 1111",
    "[USER_ID]": "customer_1042",
    "[SECRET]": "example-1234",
}
MAX_STEPS = 5
# Of the workspace's latest calls, and of an app's among those.
LOOKED_AT_CALLS, LOOKED_AT_OF_APP = 2000, 50
NO_JUDGE = say("It is neither the expected answer nor the old mistake, and no evaluator judged it.")
UNDECIDED = say("It neither made the mistake nor avoided it, as far as the recording goes.")
CANCELLED = say("It was cancelled.")
NOT_ALLOWED = say("No provider takes this model. Check its name, and the operator's list.")


def with_stand_ins(text: str) -> str:
    for placeholder, value in _STAND_INS.items():
        text = text.replace(placeholder, value)
    return text


def as_replayed(trace: dict[str, Any]) -> Trace:
    return Trace.from_json(json.loads(with_stand_ins(json.dumps(trace))))


def require_known(llms: Llms, choice: ModelChoice) -> None:
    if choice.provider and choice.provider not in (x.name for x in llms.providers.all):
        raise Invalid(
            "There is no such provider.", "Ask the operator for its name.", field="provider"
        )
    if choice.model and llms.of_agent(choice.model, choice.provider) is None:
        raise Invalid(NOT_ALLOWED, "", field="model")


def _steps_in(reply: Reply) -> list[Step]:
    """Read as the gateway reads a reply, so that they compare with the recorded ones."""
    reader = Reader(keeps_native=True)
    for message in filter(None, map(as_message, clean(reply.said))):
        reader.read(message)
    steps = (x if x.tool else replace(x, text=without_thoughts(x.text)) for x in reader.steps)
    return [step for step in steps if step.tool or step.text.strip()]


def _answered(reply: Sequence[Step], recorded: list[Step]) -> list[Step] | None:
    """The reply with its calls' results. None if it ends the turn, or a result is not known."""
    waiting, results = list(takewhile(lambda step: step.tool, reversed(reply)))[::-1], []
    for call in waiting:
        if not (same := [x for x in recorded if x.text and is_same_call(call, x)]):
            return None
        results.append(replace(call, text=same[0].text, error=same[0].error))
        # A call that was made twice gets its results in their order.
        if len(same) > 1:
            recorded.remove(same[0])
    return [*reply[: -len(waiting)], *results] if waiting else None


def _provider_in(options: dict[str, Any] | None) -> str:
    return str((options or {}).get("provider", DEFAULT))


@dataclass(frozen=True)
class Replayer:
    db: Database
    llms: Llms
    actor: Actor
    # It says which model to ask, is charged for the calls, and may be cancelled meanwhile.
    # None for a single attempt that a person waits for.
    work: Replay | None
    # For a run whose request is not known.
    temperature: float

    def agent_for(self, moment: Moment) -> Client | None:
        """The model that was asked for, or else the live one."""
        if self.work and (self.work.model or self.work.provider):
            model = self.work.model or self._in_use(moment)[0]
            return self.llms.of_agent(model, self.work.provider)
        return self._live_agent(moment)

    def _live_agent(self, moment: Moment) -> Client | None:
        model, provider = self._in_use(moment)
        candidates = (self.llms.of_agent(model, name) for name in (provider, None))
        found = next(filter(None, candidates), None) if model and self.llms.providers.all else None
        return found or self.llms.of_agent(None)

    def is_live(self, moment: Moment) -> bool:
        """A team's build may well name the very model that its app uses."""
        asked, live = self.agent_for(moment), self._live_agent(moment)
        return bool(asked and live and (asked.model, asked.provider) == (live.model, live.provider))

    def _in_use(self, moment: Moment) -> tuple[str | None, str | None]:
        """The run's model and provider, unless its app has left them since. Or else the latest one."""
        trace = moment.trace or {}
        if not trace.get("model"):
            if call := next((x for x in self._latest_calls if x.app == moment.app), None):
                return call.model, _provider_in(call.options)
            return next((call.model for call in self._latest_calls), None), None
        own = trace["model"], _provider_in(trace.get("options"))
        if not (trace.get("request") and moment.at):
            return own
        since = (x for x in self._latest_calls if x.app == moment.app and x.created_at > moment.at)
        used = [(x.model, _provider_in(x.options)) for x in since][:LOOKED_AT_OF_APP]
        return own if own in used or not used else used[0]

    @cached_property
    def _latest_calls(self) -> list[Any]:
        ours = sa.select(Call.app, Call.model, Call.options, Call.created_at)
        ours = ours.filter_by(workspace_id=self.actor.workspace_id).order_by(Call.id.desc())
        with self.db.read() as session:
            return [call for call in session.execute(ours.limit(LOOKED_AT_CALLS)) if call.model]

    def _called_off(self) -> str | None:
        if self.work is None:
            return None
        with self.db.read() as session:
            goes_on = session.scalar(
                sa.select(Replay.id).filter_by(id=self.work.id, finished_at=None)
            )
        return None if goes_on else CANCELLED

    @cached_property
    def _llm(self) -> Llm:
        subject = self.work.id if self.work else ""
        return Llm(self.llms, self.actor, subject, called_off=self._called_off)

    def attempt(
        self,
        moment: Moment,
        block: str,
        system_prompt: str | None = None,
        *,
        fixes: Sequence[Item] = (),
        enforced: Sequence[Item] = (),
    ) -> Attempt:
        """Raises LlmError. It notes the model on the moment. The checks of `fixes` find its mistake."""
        if (agent := self.agent_for(moment)) is None:
            raise LlmMisconfigured(NOT_ALLOWED if self.llms.providers.all else NOT_CONFIGURED)
        trace, moment.model = as_replayed(moment.trace or {}), agent.model
        is_own = bool(trace.model) and agent.provider.name == _provider_in(trace.options)
        steps = trace.steps if moment.kind == "question" else trace.steps[:-1]
        steps = steps if is_own else requests.without_reasoning(steps)
        if system_prompt is not None:
            steps = [Step("system", system_prompt), *(x for x in steps if x.role != "system")]
        # A trial only informs a person, so the agent's model may stand in as its judge.
        evaluator = self.llms.get("evaluator", agent if self.work and self.work.item_id else None)
        expected = with_stand_ins(moment.expected or "")
        judge = Judge(self._llm, evaluator, moment, trace.steps[-1], expected, fixes)
        # The results nearest to the moment come first.
        recorded = [trace.steps[-1], *trace.later, *reversed(trace.steps[:-1])]
        taken, judged, before = list[Step](), None, replace(trace, steps=steps)

        def ask(so_far: Trace) -> list[Step]:
            request = requests.request_for(
                so_far,
                block,
                self.actor.rules.inject_at,
                self.temperature,
                is_own_provider=is_own,
                is_own_model=is_own and agent.model == trace.model,
            )
            return _steps_in(self._llm.send(Purpose.TRIAL, request, agent))

        for _ in range(MAX_STEPS):
            taken += (
                reply := self._let_through(ask, before, enforced) if enforced else ask(before)
            )
            if moment.kind == "question" or not reply:
                break
            if (judged := judge.judge(before, reply)) and not judged.too_early:
                verdict = {"acceptable", "repeats_mistake", "why"}
                told = {name: getattr(judged, name) for name in verdict}
                return Attempt(step=redact(describe(*taken)), **told)
            if moment.kind != "case" or (answered := _answered(reply, recorded)) is None:
                break
            first = before.steps[-1].number + 1
            numbered = (replace(x, number=n) for n, x in enumerate(answered, first))
            before = replace(before, steps=[*before.steps, *numbered])
        why = None if moment.kind == "question" else UNDECIDED if judged else NO_JUDGE
        return Attempt(step=redact(describe(*taken)), why=why)

    def _let_through(
        self, ask: Callable[[Trace], list[Step]], before: Trace, items: Sequence[Item]
    ) -> list[Step]:
        """The reply that the app would get from the gateway."""
        calls, replies = Calls(self._llm, self.actor.rules), [ask(before)]
        enforcement = Enforcement(calls, before.question, Mask(), items, items)
        while (verdict := enforcement.judge(replies[-1])) and enforcement.rounds.may_revise():
            *earlier, last = before.steps
            noted = with_text(last.text, reminder(verdict.broke, is_again=len(replies) > 1))
            replies.append(
                ask(before := replace(before, steps=[*earlier, replace(last, text=noted)]))
            )
        if (best := enforcement.verdicts[enforcement.best]).forbidden:
            return [Step("assistant", refusal(best.forbidden, best.broke))]
        return replies[enforcement.best]
