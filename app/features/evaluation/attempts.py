"""Asks a model for its next step at a recorded moment, and judges that step. No tool is called."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel

from app.adapters.llm.client import Client
from app.adapters.llm.errors import NOT_CONFIGURED, LlmMisconfigured, LlmRefused, UnreadableReply
from app.adapters.llm.protocols import Reply, Request
from app.adapters.llm.replies import without_thoughts
from app.core.knowledge.models import Item
from app.core.knowledge.prompt import stable_block, whole_block, with_block
from app.core.providers.asking import Llm, Prompt
from app.core.providers.budget import Purpose
from app.core.providers.llms import Llms
from app.core.providers.registry import DEFAULT
from app.core.record.cases import NEUTRAL_OPTIONS
from app.core.record.models import Call
from app.core.traces import budget
from app.core.traces.trace import OfferedTool, Step, Trace
from app.core.workspaces.actor import Actor
from app.features.evaluation.models import Replay, Trial
from app.features.evaluation.schemas import Attempt, ModelChoice, Moment
from app.kit.database.engine import Database
from app.kit.errors import Invalid
from app.kit.inputs import fields_of
from app.kit.messages import say
from app.kit.prompting import Prompts
from app.kit.redaction import redact
from app.kit.text import as_text, fold, shorten

_prompts = Prompts(__file__)

Message = dict[str, Any]

# A model that meets [EMAIL] asks for the real one, which is not the moment that was recorded.
_STAND_INS = {
    "[EMAIL]": "customer@example.com",
    "[PHONE]": "202-555-0143",
    "[ID_NUMBER]": "000-12-3456",
    "[CARD]": "4111 1111 1111 1111",
    "[USER_ID]": "customer_1042",
    "[SECRET]": "example-1234",
}
JUDGED_TOKENS = 6000
MAX_STEP_CHARS = 2000
LOOKED_AT_CALLS = 200
CANCELLED = say("It was cancelled.")
NOT_ALLOWED = say("No provider takes this model. Check its name, and the operator's list.")


def with_stand_ins(text: str) -> str:
    for placeholder, value in _STAND_INS.items():
        text = text.replace(placeholder, value)
    return text


def as_replayed(trace: dict[str, Any]) -> Trace:
    return Trace.from_json(json.loads(with_stand_ins(json.dumps(trace))))


def api_name(tool: str | None) -> str:
    """Providers take only these characters, and a Dify node may be called anything."""
    return re.sub(r"[^\w-]", "_", tool or "", flags=re.A)[:64]


def messages(steps: Sequence[Step], rules: str | None, *, is_native: bool) -> list[Message]:
    """`rules` take the system prompt's place. `is_native` is for the provider that the run had."""
    rules = "\n\n".join(x.text for x in steps if x.role == "system") if rules is None else rules
    said: list[Message] = [{"role": "system", "content": rules}] if rules else []
    for step in steps:
        if step.tool:
            _add_call(said, step, fields_of(step.native) if is_native else {})
        elif step.role in ("user", "assistant"):
            said.append({"role": step.role, "content": step.text})
    return said


def _add_call(said: list[Message], step: Step, native: dict[str, Any]) -> None:
    # Mistral takes ids of nine characters only.
    id, arguments = f"call{step.number:05}", as_text(fields_of(step.arguments))
    function = {"name": api_name(step.tool), "arguments": arguments}
    call = {"id": id, "type": "function", "function": function}
    calling = [message for message in said if "tool_calls" in message]
    if native.get("parallel") and calling:
        message = calling[-1]
    elif said and said[-1]["role"] == "assistant":
        message = said[-1]  # What the agent said as it made the call.
    else:
        said.append(message := {"role": "assistant", "content": ""})
    message.setdefault("tool_calls", []).append(call | _picked(native, "extra_content"))
    message |= _picked(native, "reasoning_content")
    said.append({"role": "tool", "tool_call_id": id, "content": step.text})


def _picked(fields: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: fields[name] for name in names if name in fields}


def options(trace: Trace, *, is_native: bool) -> dict[str, Any]:
    given = {name: value for name, value in trace.options.items() if name != "provider"}
    return given if is_native else _picked(given, *NEUTRAL_OPTIONS)


def tools(offered: Sequence[OfferedTool]) -> list[dict[str, Any]]:
    return [
        {
            "type": "function",
            "function": {
                "name": name,
                "description": tool.description,
                "parameters": {"type": "object", "properties": {}} | fields_of(tool.parameters),
            },
        }
        for name, tool in {api_name(tool.name): tool for tool in offered}.items()
    ]


class _Judgement(BaseModel):
    acceptable: bool
    repeats_mistake: bool
    why: str | None = None


def describe(step: Step) -> str:
    return shorten(
        f"{step.tool}({step.arguments or ''})" if step.tool else step.text, MAX_STEP_CHARS
    )


def block_of(items: Sequence[Item]) -> str:
    """As the gateway would word them."""
    examples = [x for x in items if x.kind == "example"]
    facts = [x for x in items if x.is_steady and x.kind != "example"]
    return whole_block(facts, stable_block([x for x in items if not x.is_steady]), examples)


def require_known(llms: Llms, choice: ModelChoice) -> None:
    if choice.provider and choice.provider not in (x.name for x in llms.providers.all):
        raise Invalid(
            "There is no such provider.", "Ask the operator for its name.", field="provider"
        )
    if choice.model and llms.of_agent(choice.model, choice.provider) is None:
        raise Invalid(NOT_ALLOWED, "", field="model")


def _says(reply: Reply, text: str) -> bool:
    return bool(text) and not reply.calls and fold(without_thoughts(reply.text)) == fold(text)


def _is_same_step(reply: Reply, recorded: Step) -> bool:
    if not recorded.tool:
        return _says(reply, recorded.text)
    same = api_name(recorded.tool), fields_of(recorded.arguments)
    return any((name, fields_of(arguments)) == same for name, arguments in reply.calls)


@dataclass(frozen=True)
class Replayer:
    db: Database
    llms: Llms
    actor: Actor
    # It says which model to ask, is charged for the calls, and may be cancelled meanwhile.
    # None for a single attempt that a person waits for.
    work: Trial | Replay | None
    # For a run that had none of its own.
    temperature: float

    def agent_for(self, moment: Moment) -> Client | None:
        """The model that was asked for, or else the run's own, or else the workspace's latest."""
        trace, asked = Trace.from_json(moment.trace or {}), self.work or ModelChoice()
        own_provider = trace.options.get("provider", DEFAULT) if trace.model else None
        if asked.model or asked.provider:
            return self.llms.of_agent(
                asked.model or trace.model or self._latest_model(), asked.provider
            )
        if model := trace.model or self._latest_model():
            candidates = (self.llms.of_agent(model, name) for name in (own_provider, None))
            if self.llms.providers.all and (found := next(filter(None, candidates), None)):
                return found
        return self.llms.of_agent(None)

    def _latest_model(self) -> str | None:
        latest = sa.select(Call.model).filter_by(workspace_id=self.actor.workspace_id)
        with self.db.read() as session:
            models = session.scalars(latest.order_by(Call.id.desc()).limit(LOOKED_AT_CALLS))
            return next(filter(None, models), None)

    def _called_off(self) -> str | None:
        if self.work is None:
            return None
        table = type(self.work)
        with self.db.read() as session:
            goes_on = session.scalar(
                sa.select(table.id).filter_by(id=self.work.id, finished_at=None)
            )
        return None if goes_on else CANCELLED

    @cached_property
    def _llm(self) -> Llm:
        subject = self.work.id if self.work else ""
        return Llm(self.llms, self.actor, subject, called_off=self._called_off)

    def attempt(self, moment: Moment, block: str, system_prompt: str | None = None) -> Attempt:
        """Raises LlmError. It notes the model on the moment."""
        if (agent := self.agent_for(moment)) is None:
            raise LlmMisconfigured(NOT_ALLOWED if self.llms.providers.all else NOT_CONFIGURED)
        trace, moment.model = as_replayed(moment.trace or {}), agent.model
        is_native = bool(trace.model) and agent.provider.name == trace.options.get(
            "provider", DEFAULT
        )
        before = trace.steps if moment.kind == "question" else trace.steps[:-1]
        said = messages(before, system_prompt, is_native=is_native)
        request = Request(
            with_block(said, block, self.actor.rules.inject_at),
            tools(trace.offered),
            {"temperature": self.temperature} | options(trace, is_native=is_native),
        )
        reply = self._llm.send(Purpose.TRIAL, request, agent)
        calls = (f"{name}({arguments})" for name, arguments in reply.calls)
        step = shorten("\n".join([without_thoughts(reply.text), *calls]).strip(), MAX_STEP_CHARS)
        attempt = Attempt(step=redact(step))
        if moment.kind != "question" and (judged := self._judge(moment, trace, reply, step)):
            attempt.repeats_mistake = _has_mistake(moment) and judged.repeats_mistake
            attempt.acceptable = judged.acceptable and not attempt.repeats_mistake
            attempt.why = judged.why
        return attempt

    def _judge(self, moment: Moment, trace: Trace, reply: Reply, step: str) -> _Judgement | None:
        expected, is_bad = with_stand_ins(moment.expected or ""), _has_mistake(moment)
        if _says(reply, expected):
            return _by_rule(say("It is the expected answer, word for word."), is_bad=False)
        if _is_same_step(reply, trace.steps[-1]):
            why = say("It is the old mistake, word for word.") if is_bad else None
            return _by_rule(why, is_bad=is_bad)
        # A trial only informs a person, so the agent's model may stand in as its judge.
        stand_in = self.agent_for(moment) if isinstance(self.work, Trial) else None
        if not (step and (evaluator := self.llms.get("evaluator", stand_in))):
            return None
        tokens = min(JUDGED_TOKENS, (evaluator.prompt_tokens or 10**9) // 2)
        # It sees neither the knowledge nor whether the agent had any.
        fields = {
            "conversation": budget.render(
                budget.fit(replace(trace, steps=trace.steps[:-1]), tokens)
            ),
            "recorded_step": describe(trace.steps[-1]),
            "what_went_wrong": moment.what_went_wrong,
            "expected_answer": expected,
            "new_step": step,
        }
        given = {name: text for name, text in fields.items() if text}
        system = _prompts.render("judge.md", is_case=is_bad, given=given)
        prompt = Prompt(system, json.dumps(given, ensure_ascii=False, indent=1))
        with suppress(UnreadableReply, LlmRefused):
            judged = self._llm.ask(Purpose.TRIAL, prompt, _Judgement, evaluator)
            judged.why = judged.why and shorten(redact(judged.why), 500)
            return judged
        return None


def _has_mistake(moment: Moment) -> bool:
    return moment.kind in ("case", "other_case") and bool(moment.recorded)


def _by_rule(why: str | None, *, is_bad: bool) -> _Judgement:
    # Validation would make plain text of a message.
    return _Judgement.model_construct(repeats_mistake=is_bad, acceptable=not is_bad, why=why)
