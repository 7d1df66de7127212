"""Judges a model's step at a recorded moment: by rule if it can, and else with the evaluator."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from pydantic import BaseModel

from app.adapters.llm.client import Client
from app.adapters.llm.errors import LlmRefused, UnreadableReply
from app.core.knowledge import checks
from app.core.knowledge.models import Item
from app.core.providers.asking import Llm, Prompt
from app.core.providers.budget import Purpose
from app.core.traces import budget
from app.core.traces.trace import Step, Trace
from app.features.evaluation.requests import api_name, arguments_of
from app.features.evaluation.schemas import Moment
from app.kit.inputs import fields_of
from app.kit.messages import say
from app.kit.prompting import Prompts
from app.kit.redaction import redact
from app.kit.text import fold, shorten

_prompts = Prompts(__file__)

JUDGED_TOKENS = 6000
MAX_STEP_CHARS = 2000


class Judgement(BaseModel):
    acceptable: bool
    repeats_mistake: bool
    # The step neither makes the mistake nor avoids it.
    too_early: bool | None = None
    why: str | None = None


def describe(*steps: Step) -> str:
    lines = (f"{x.tool}({x.arguments or ''})" if x.tool else x.text for x in steps)
    return shorten("\n".join(lines), MAX_STEP_CHARS)


def is_same_call(one: Step, other: Step) -> bool:
    """A call that was translated for another protocol has lost its namespace."""
    namespaces = {fields_of(x.native).get("namespace") for x in (one, other)} - {None}
    is_same_tool = one.tool and api_name(one.tool) == api_name(other.tool) and len(namespaces) < 2
    return bool(is_same_tool) and arguments_of(one) == arguments_of(other)


def _says(reply: Sequence[Step], text: str) -> bool:
    return bool(text) and not reply[-1].tool and fold(reply[-1].text) == fold(text)


def _by_rule(why: str | None, *, is_bad: bool) -> Judgement:
    # Validation would make plain text of a message.
    return Judgement.model_construct(repeats_mistake=is_bad, acceptable=not is_bad, why=why)


@dataclass(frozen=True)
class Judge:
    llm: Llm
    evaluator: Client | None
    moment: Moment
    # The step that the agent took then, and the expected answer, as the model would word them.
    recorded: Step
    expected: str
    # What was learned from it.
    fixes: Sequence[Item] = ()

    @property
    def _has_mistake(self) -> bool:
        return self.moment.kind in ("case", "other_case") and bool(self.moment.recorded)

    def judge(self, before: Trace, reply: Sequence[Step]) -> Judgement | None:
        """`reply` is what the model said and called, and is not empty. None if nobody can tell."""
        if _says(reply, self.expected):
            return _by_rule(say("It is the expected answer, word for word."), is_bad=False)
        if self._is_recorded(reply):
            why = say("It is the old mistake, word for word.") if self._has_mistake else None
            return _by_rule(why, is_bad=self._has_mistake)
        if any(checks.broken_by(self.fixes, x.tool, x.arguments) for x in reply if x.tool):
            return _by_rule(say("The lesson's check finds the mistake in it."), is_bad=True)
        return self._ask(before, reply)

    def _is_recorded(self, reply: Sequence[Step]) -> bool:
        if self.recorded.tool:
            return any(is_same_call(step, self.recorded) for step in reply)
        return _says(reply, self.recorded.text)

    def _ask(self, before: Trace, reply: Sequence[Step]) -> Judgement | None:
        if self.evaluator is None:
            return None
        tokens = min(JUDGED_TOKENS, (self.evaluator.prompt_tokens or 10**9) // 2)
        # It sees neither the knowledge nor whether the agent had any.
        fields = {
            "conversation": budget.render(budget.fit(replace(before, later=[]), tokens)),
            "recorded_step": describe(self.recorded),
            "what_went_wrong": self.moment.what_went_wrong,
            "expected_answer": self.expected,
            "new_step": describe(*reply),
        }
        given = {name: text for name, text in fields.items() if text}
        # A trial's neighbour only has to stay sound.
        must_decide = self.moment.kind == "case"
        system = _prompts.render(
            "judge.md", is_case=self._has_mistake, must_decide=must_decide, given=given
        )
        prompt = Prompt(system, json.dumps(given, ensure_ascii=False, indent=1))
        with suppress(UnreadableReply, LlmRefused):
            judged = self.llm.ask(Purpose.TRIAL, prompt, Judgement, self.evaluator)
            judged.why = judged.why and shorten(redact(judged.why), 500)
            judged.repeats_mistake &= self._has_mistake
            judged.acceptable &= not judged.repeats_mistake
            if judged.too_early is None:
                # A call passes only on the evaluator's word that it settles the matter.
                judged.too_early = judged.acceptable and bool(reply[-1].tool)
            judged.too_early &= must_decide and not judged.repeats_mistake
            return judged
        return None
