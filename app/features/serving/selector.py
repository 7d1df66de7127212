"""Asks a model which candidates apply, where the scorer is unsure."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

from pydantic import BaseModel, Field

from app.adapters.llm.errors import LlmError, UnreadableReply
from app.core.knowledge.models import Item
from app.core.providers.asking import Llm, Prompt
from app.core.providers.budget import Purpose
from app.core.providers.llms import Llms
from app.core.record.retrievals import Judgement, ToJudge
from app.core.workspaces.actor import Actor
from app.kit.messages import say, sentences
from app.kit.prompting import Prompts
from app.kit.text import shorten
from app.search.scoring.situation import Situation
from app.search.searcher import Match

_prompts = Prompts(__file__)

# Outside these scores the scorer is rarely wrong.
UNLIKELY, CERTAIN = 0.1, 0.9
MAX_LESSONS = 8
MAX_TEXT_CHARS = 400
# Retrievals that may wait for the model at once. The others keep the scorer's choice.
MAX_WAITING = 8
SKIPPED = say("The selector was skipped, so the scorer's choice stands.")


class _Answer(BaseModel):
    apply: list[int]
    question: str | None = Field(None, max_length=1000)


def is_uncertain(matches: Sequence[Match]) -> bool:
    return any(UNLIKELY <= match.score < CERTAIN for match in matches)


def shortlist(matches: Sequence[Match]) -> list[Match]:
    running = (match for match in matches if match.decision != "ruled_out")
    return sorted(running, key=lambda match: -match.score)[:MAX_LESSONS]


def to_judge(situation: Situation, matches: Sequence[Match]) -> ToJudge:
    said = (
        {role: shorten(text, MAX_TEXT_CHARS)}
        for turn in situation.turns
        for role, text in (("agent", turn.assistant), ("user", turn.user))
        if text
    )
    return {
        "conversation": [*said, *([{"tool_error": situation.error}] if situation.error else [])],
        "tool_call": situation.tool_call and "{}({})".format(*situation.tool_call),
        "scores": {match.item.id: round(match.score, 4) for match in matches},
        "judgement": None,
    }


@dataclass(frozen=True)
class Selector:
    llms: Llms
    _waiting: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(MAX_WAITING))

    @property
    def has_model(self) -> bool:
        return bool(self.llms)

    def _judge(self, actor: Actor, case: ToJudge, lessons: Sequence[Item]) -> Judgement:
        listed = [
            {
                "number": number,
                "when": shorten(lesson.problem, MAX_TEXT_CHARS),
                "do": shorten(lesson.right_action, MAX_TEXT_CHARS),
            }
            for number, lesson in enumerate(lessons, 1)
        ]
        call = {"tool_call": case["tool_call"]} if case["tool_call"] else {}
        asked = {"lessons": listed, "conversation": case["conversation"], **call}
        llm = Llm(self.llms, actor, seconds=actor.rules.selector_seconds)
        answer = llm.ask(Purpose.SELECTION, Prompt(_prompts.render("select.md"), asked), _Answer)
        if not all(1 <= number <= len(lessons) for number in answer.apply):
            raise UnreadableReply("The selector's reply names no lessons by number.")
        applying = [lessons[number - 1].id for number in answer.apply]
        return {"apply": applying, "question": answer.question or ""}

    def decide(self, actor: Actor, case: ToJudge, matches: Sequence[Match]) -> str | None:
        """Judge within the deadline and mark the matches. Returns what went wrong, if anything."""
        if not self._waiting.acquire(blocking=False):
            return sentences(SKIPPED, "Too many retrievals are waiting for it.")
        try:
            lessons = [match.item for match in matches]
            case["judgement"] = found = self._judge(actor, case, lessons)
        except LlmError as error:
            return sentences(SKIPPED, str(error))
        finally:
            self._waiting.release()
        for match in matches:
            if match.item.id in found["apply"]:
                match.score = max(match.score, CERTAIN, actor.rules.relevance_floor)
            elif match.score >= actor.rules.relevance_floor:
                match.decision = "selector_declined"
        return None
