"""Reads a request's messages as turns. A turn is a user's message, its tool rounds and its answer."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, takewhile
from typing import Any

from app.adapters.llm.replies import json_objects, without_thoughts
from app.core.knowledge.prompt import without_blocks
from app.core.traces.messages import Reader, as_message, holds_attachment
from app.core.traces.trace import Step, Trace, numbered, tool_step
from app.features.feedback.reader import is_complaint
from app.kit.inputs import clean, fields_of, first_of
from app.kit.text import storable
from app.kit.wrappers import is_only_context, own_words

# Each message is cut by itself, so that it is the same whenever it comes again.
MAX_MESSAGE_CHARS = 100_000
# A secret that is cut in half would not be recognised. So this much more is read on each side of
# the cut, and dropped once the text is redacted.
MARGIN_CHARS = 4000
CUT = "\n[…]\n"
MAX_ACTION_CHARS = 20_000

_NO_LETTER = re.compile(r"[\W_]+")
# Dify's ReAct agent writes its calls as text, and then says "continue" in the user's name.
_ROUND = re.compile(r"Action:(.*?)(?:Observation:(.*?))?(?=Thought:|Action:|\Z)", re.S)
_FINAL_ANSWER = re.compile(
    r'(?:.*"action": ?"Final Answer",\s*"action_input": ?"?|Thought:.*Final Answer: ?)', re.S
)


def letters(text: str) -> str:
    """The form in which two messages are compared. Apps wrap them, and change their spacing."""
    return _NO_LETTER.sub("", own_words(without_blocks(text)))


@dataclass(frozen=True)
class Turn:
    question: str
    steps: Sequence[Step]

    @property
    def answer(self) -> str:
        """Empty while it ends in a tool call."""
        last = self.steps[-1] if self.steps else None
        return last.text if last and last.role == "assistant" else ""


@dataclass(frozen=True)
class Dialogue:
    steps: Sequence[Step]
    # The words with which the app has begun the model's answer.
    prefill: str = ""

    @classmethod
    def of(cls, messages: Sequence[Any]) -> "Dialogue":
        steps = _read(messages)
        if len(steps) > 1 and steps[-1].text == "continue" and "Observation:" in steps[-2].text:
            return cls(_tidied(steps[:-1]))
        if steps and steps[-1].role == "assistant" and "Observation:" not in steps[-1].text:
            return cls(_tidied(steps[:-1]), steps[-1].text)
        return cls(_tidied(steps))

    def after(self, earlier: Sequence[Step]) -> "Dialogue":
        """With the steps that came before it. Results go to the calls that those end in."""
        history = list(earlier)
        results, own = split_leading(self.steps, "tool")
        waiting = {fields_of(x.native).get("id"): at for at, x in enumerate(history) if x.native}
        for result in results:
            if (
                at := waiting.get(fields_of(result.native).get("id", ""))
            ) is None or result.arguments:
                history.append(result)
            else:
                history[at] = replace(history[at], text=result.text, error=result.error)
        return replace(self, steps=[*history, *own])

    def reply(self, messages: Sequence[Any]) -> list[Step]:
        """The steps of the model's reply to it."""
        reply = _read(messages)
        # Some providers repeat the prefill, and most go on from it.
        if reply and reply[0].role == "assistant" and not reply[0].text.startswith(self.prefill):
            reply[0] = replace(reply[0], text=self.prefill + reply[0].text)
        return _tidied(reply)

    @cached_property
    def turns(self) -> list[Turn]:
        starts = [at for at, step in enumerate(self.steps) if step.role == "user"]
        turns: list[Turn] = []
        for start, end in zip(starts, [*starts[1:], None], strict=False):
            # Messages of the user's in a row are one turn.
            earlier = [turns.pop().question] if turns and not turns[-1].steps else []
            own = [step for step in self.steps[start + 1 : end] if step.role != "system"]
            turns.append(Turn("\n".join([*earlier, self.steps[start].text]), own))
        return turns

    def as_trace(self, *, is_cut: bool = False) -> Trace:
        """The last turn is the run, and the others are its context, which may be cut anywhere."""
        trace = numbered(list(self.steps), len(self.turns[-1].steps))
        said = [step for step in trace.steps if step.role != "system"]
        pairs = pairwise([Step("assistant", ""), *said])
        asked = [step.number for before, step in pairs if step.role == "user" != before.role]
        return replace(trace, start=asked[-1] if len(asked) > 1 or is_cut else 0)


def _bounded(text: str) -> str:
    side = MAX_MESSAGE_CHARS // 2 + MARGIN_CHARS
    return storable(text if len(text) <= 2 * side else text[:side] + CUT + text[-side:])


def _read(messages: Sequence[Any]) -> list[Step]:
    reader = Reader(keeps_native=True)
    for message in filter(None, map(as_message, clean(messages, text=_bounded))):
        reader.read(message)
    return reader.with_ids() if reader.has_understood else []


def split_leading(steps: Sequence[Step], role: str) -> tuple[list[Step], list[Step]]:
    """Those with this role at the start, and the rest."""
    opening = list(takewhile(lambda step: step.role == role, steps))
    return opening, list(steps[len(opening) :])


def _tidied(steps: Sequence[Step]) -> list[Step]:
    tidy: list[Step] = []
    for step in (part for given in steps for part in _unfolded(given)):
        follows_a_tool = step.role == "user" and tidy and tidy[-1].tool
        # A tool's message can't hold a picture, so apps send that in the user's name.
        is_apps = follows_a_tool and (holds_attachment(step.text) or is_only_context(step.text))
        if is_apps and not is_complaint(step.text):
            tidy[-1] = replace(tidy[-1], text=f"{tidy[-1].text}\n{step.text}")
        else:
            tidy.append(step)
    return tidy


def _unfolded(step: Step) -> Iterator[Step]:
    """An assistant's text without its reasoning, and a ReAct scratchpad as its calls."""
    if step.role != "assistant":
        yield step
        return
    text, has_calls = without_thoughts(step.text), False
    for action, observation in _ROUND.findall(text) if "Action:" in text else ():
        call = next(json_objects(action[:MAX_ACTION_CHARS]), {})
        if (name := first_of(call, "action", "action_name")) and name != "Final Answer":
            has_calls = True
            yield tool_step(name, call.get("action_input"), observation.strip())
    if final := "Final Answer" in text and _FINAL_ANSWER.match(text):
        yield replace(step, text=text[final.end() :].rstrip('"}`\n '))
    elif text and not has_calls:
        yield replace(step, text=text)
