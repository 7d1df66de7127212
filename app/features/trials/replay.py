"""Asks a model for its next step at a recorded moment, and judges that step. No tool is run."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel

from app.adapters.llm.client import Llm, Reply
from app.adapters.llm.replies import UnreadableReply, object_with, without_thoughts
from app.core.lessons.injection import with_block
from app.core.traces import budget
from app.core.traces.trace import OfferedTool, Step, Trace
from app.features.trials.schemas import Attempt, Moment
from app.kit.inputs import fields_of
from app.kit.prompting import Prompts
from app.kit.redaction import redact
from app.kit.text import as_text, fold, shorten

_prompts = Prompts(__file__)

TEMPERATURE = 0.7
JUDGED_TOKENS = 6000
MAX_STEP_CHARS = 2000
# A model that meets [EMAIL] asks for the real one, which is not the moment that was recorded.
_STAND_INS = {
    "[EMAIL]": "customer@example.com",
    "[PHONE]": "202-555-0143",
    "[ID_NUMBER]": "000-12-3456",
    "[CARD]": "4111 1111 1111 1111",
    "[USER_ID]": "customer_1042",
    "[SECRET]": "example-1234",
}


class _Judgement(BaseModel):
    repeats_mistake: bool
    acceptable: bool


def with_stand_ins(trace: dict[str, Any]) -> Trace:
    text = json.dumps(trace)
    for placeholder, value in _STAND_INS.items():
        text = text.replace(placeholder, value)
    return Trace.from_json(json.loads(text))


def _api_name(tool: str | None) -> str:
    """Providers take only these characters, and a Dify node may be called anything."""
    return re.sub(r"[^\w-]", "_", tool or "", flags=re.A)[:64]


def _messages(steps: Sequence[Step]) -> list[dict[str, Any]]:
    rules = "\n\n".join(step.text for step in steps if step.role == "system")
    messages: list[dict[str, Any]] = [{"role": "system", "content": rules}] if rules else []
    for step in steps:
        if step.tool:
            # Mistral takes ids of nine characters only.
            id, arguments = f"call{step.number:05}", as_text(fields_of(step.arguments))
            function = {"name": _api_name(step.tool), "arguments": arguments}
            call = {"id": id, "type": "function", "function": function}
            messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": id, "content": step.text})
        elif step.role in ("user", "assistant"):
            messages.append({"role": step.role, "content": step.text})
    return messages


def _definitions(offered: Sequence[OfferedTool]) -> list[dict[str, Any]]:
    return [
        {
            "type": "function",
            "function": {
                "name": name,
                "description": tool.description,
                "parameters": {"type": "object", "properties": {}} | fields_of(tool.parameters),
            },
        }
        for name, tool in {_api_name(tool.name): tool for tool in offered}.items()
    ]


def describe(step: Step) -> str:
    return shorten(
        f"{step.tool}({step.arguments or ''})" if step.tool else step.text, MAX_STEP_CHARS
    )


def _is_same_step(reply: Reply, recorded: Step) -> bool:
    if not recorded.tool:
        return not reply.calls and fold(without_thoughts(reply.text)) == fold(recorded.text)
    same = _api_name(recorded.tool), fields_of(recorded.arguments)
    return any((name, fields_of(arguments)) == same for name, arguments in reply.calls)


@dataclass(frozen=True)
class Replayer:
    agent: Llm
    evaluator: Llm
    inject_at: str
    seconds: float
    # Called with each reply, so that none goes unmetered.
    meter: Callable[[Reply], None]

    def attempt(self, moment: Moment, block: str) -> Attempt:
        trace = with_stand_ins(moment.trace or {})
        before = trace.steps if moment.kind == "question" else trace.steps[:-1]
        messages = with_block(_messages(before), block, self.inject_at)
        reply = self.agent.next_step(
            messages, _definitions(trace.offered), temperature=TEMPERATURE, seconds=self.seconds
        )
        self.meter(reply)
        calls = (f"{name}({arguments})" for name, arguments in reply.calls)
        step = shorten("\n".join([without_thoughts(reply.text), *calls]).strip(), MAX_STEP_CHARS)
        attempt, is_case = Attempt(step=redact(step)), moment.kind == "case"
        if moment.kind == "question":
            return attempt
        if _is_same_step(reply, trace.steps[-1]):
            attempt.repeats_mistake, attempt.acceptable = is_case, not is_case
        elif judged := self._judge(moment, trace, step):
            attempt.repeats_mistake = is_case and judged.repeats_mistake
            attempt.acceptable = judged.acceptable and not attempt.repeats_mistake
        return attempt

    def _judge(self, moment: Moment, trace: Trace, step: str) -> _Judgement | None:
        """The evaluator sees neither the lesson nor whether the agent had it."""
        tokens = min(JUDGED_TOKENS, (self.evaluator.prompt_tokens or 10**9) // 2)
        fields = {
            "conversation": budget.render(
                budget.fit(replace(trace, steps=trace.steps[:-1]), tokens)
            ),
            "recorded_step": describe(trace.steps[-1]),
            "what_went_wrong": moment.what_went_wrong,
            "new_step": step,
        }
        system = _prompts.render("judge.md", is_case=moment.kind == "case")
        user = json.dumps(
            {k: v for k, v in fields.items() if v is not None}, ensure_ascii=False, indent=1
        )
        reply = self.evaluator.complete(
            system, user, temperature=0, as_json=True, seconds=self.seconds
        )
        self.meter(reply)
        with suppress(UnreadableReply, ValueError):
            quoted = "\n".join(filter(None, fields.values()))
            return _Judgement.model_validate(object_with("acceptable", reply.text, quoted=quoted))
        return None
