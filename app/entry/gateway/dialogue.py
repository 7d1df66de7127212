"""Reads a chat request as turns. A turn is a user's message with its tool rounds and its answer."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from app.adapters.llm.replies import json_objects, without_thoughts
from app.core.lessons.prompt import has_block
from app.core.traces import formats
from app.core.traces.trace import Step, Trace, numbered, tool_step
from app.kit.inputs import first_of

# What an app asks of the model for itself: a title for the chat, or questions to suggest.
_HOUSEKEEPING = re.compile(
    r"decompos\w+ the user.s input into|predict the \w+ most likely questions"
    r"|(?:generate|create|write|suggest) an? (?:(?!with\b)[\w,-]+ ){0,5}title\b[^.]{0,80}\b(?:chat|conversation)\b"
    r"|(?:generate|create|write|suggest)\b[^.]{0,40}\b(?:chat|conversation) title"
    r"|(?:对话|会话|聊天).{0,12}(?:生成|起|取|总结).{0,12}标题",
    re.I,
)
_OPENING_CHARS = 250
# Dify's ReAct agent writes its calls as text, and then says "continue" in the user's name.
_ROUND = re.compile(r"Action:(.*?)(?:Observation:(.*?))?(?=Thought:|Action:|\Z)", re.S)
_FINAL_ANSWER = re.compile(
    r'(?:.*"action": ?"Final Answer",\s*"action_input": ?"?|Thought:.*Final Answer: ?)', re.S
)


@dataclass(frozen=True)
class Exchange:
    question: str
    steps: Sequence[Step]

    @property
    def calls(self) -> list[Step]:
        return [step for step in self.steps if step.tool]

    @property
    def answer(self) -> str:
        """Empty while it ends in a tool call."""
        last = self.steps[-1] if self.steps else None
        return last.text if last and last.role == "assistant" else ""


@dataclass(frozen=True)
class Dialogue:
    steps: Sequence[Step]

    @classmethod
    def of(cls, messages: list[Any]) -> "Dialogue":
        steps = formats.read_messages(messages)
        is_react = (
            len(steps) > 1 and steps[-1].text == "continue" and "Observation:" in steps[-2].text
        )
        return cls([part for step in steps[: -1 if is_react else None] for part in _unfolded(step)])

    def with_reply(self, message: dict[str, Any]) -> "Dialogue":
        has_content = message["content"].strip() or message["tool_calls"]
        reply = formats.read_steps([message]) if has_content else []
        return Dialogue([*self.steps, *(part for step in reply for part in _unfolded(step))])

    @property
    def turns(self) -> list[Exchange]:
        starts = [at for at, step in enumerate(self.steps) if step.role == "user"]
        turns: list[Exchange] = []
        for start, end in zip(starts, [*starts[1:], None], strict=False):
            # Messages of the user's in a row are one turn.
            earlier = [turns.pop().question] if turns and not turns[-1].steps else []
            turns.append(
                Exchange("\n".join([*earlier, self.steps[start].text]), self.steps[start + 1 : end])
            )
        return turns

    @property
    def has_lessons(self) -> bool:
        return any(has_block(step.text) for step in self.steps if step.role == "system")

    @property
    def is_housekeeping(self) -> bool:
        """A check of the key, or the writing of a title or of questions to suggest."""
        openings = [step.text[:_OPENING_CHARS].strip() for step in self.steps]
        return openings == ["ping"] or (
            len(openings) <= 2 and any(map(_HOUSEKEEPING.search, openings))
        )

    def as_trace(self) -> Trace:
        """The last turn is the run, and the others are its context."""
        own = self.turns[-1].steps
        trace = numbered(list(self.steps), sum(s.role in ("tool", "assistant") for s in own))
        pairs = pairwise([Step("assistant", ""), *trace.steps])
        asked = [step.number for before, step in pairs if step.role == "user" != before.role]
        return replace(trace, start=asked[-1] if len(asked) > 1 else 0)


def _unfolded(step: Step) -> Iterator[Step]:
    """An assistant's text without its reasoning, and a ReAct scratchpad as its calls."""
    if step.role != "assistant":
        yield step
        return
    text, has_calls = without_thoughts(step.text), False
    for action, observation in _ROUND.findall(text):
        call = next(json_objects(action), {})
        if (name := first_of(call, "action", "action_name")) and name != "Final Answer":
            has_calls = True
            yield tool_step(name, call.get("action_input"), observation.strip())
    if final := _FINAL_ANSWER.match(text):
        yield replace(step, text=text[final.end() :].rstrip('"}`\n '))
    elif text and not has_calls:
        yield replace(step, text=text)
