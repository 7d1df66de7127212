"""Asks a model which candidates apply, where the scorer is unsure."""

import json
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

from pydantic import BaseModel, Field, ValidationError

from app.adapters.llm.client import NOT_CONFIGURED, Reply
from app.adapters.llm.errors import LlmError, LlmTimeout
from app.adapters.llm.replies import FAILURES, UnreadableReply, object_with
from app.core.lessons.models import Lesson
from app.core.providers.llms import Llms
from app.core.runs import usage
from app.core.runs.retrievals import Judgement, ToJudge
from app.core.workspaces.actor import Actor
from app.kit.database.engine import Database
from app.kit.messages import say, sentences
from app.kit.prompting import Prompts
from app.kit.text import estimate_tokens, shorten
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
        "scores": {match.lesson.id: round(match.score, 4) for match in matches},
        "judgement": None,
    }


@dataclass(frozen=True)
class Selector:
    db: Database
    llms: Llms
    _waiting: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(MAX_WAITING))

    @property
    def has_model(self) -> bool:
        return bool(self.llms)

    def judge(
        self, actor: Actor, case: ToJudge, lessons: Sequence[Lesson], seconds: float
    ) -> Judgement:
        """One metered call. Raises one of FAILURES."""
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
        system, user = _prompts.render("select.md"), json.dumps(asked, ensure_ascii=False)
        if (llm := self.llms.get("selector")) is None:
            raise LlmError(NOT_CONFIGURED)
        try:
            reply = llm.complete(system, user, temperature=0, as_json=True, seconds=seconds)
        except LlmTimeout:
            # A call that we hang up on may still be billed.
            unanswered = Reply("", llm.model, estimate_tokens(system + user), 0, seconds, True)
            usage.meter(self.db, actor, "selection", "", unanswered)
            raise
        usage.meter(self.db, actor, "selection", "", reply)
        by_number = dict(enumerate(lessons, 1))
        try:
            answer = _Answer.model_validate(object_with("apply", reply.text, quoted=user))
            applying = [by_number[number].id for number in answer.apply]
        except (ValidationError, KeyError):
            raise UnreadableReply("The selector's reply names no lessons by number.") from None
        return {"apply": applying, "question": answer.question or ""}

    def decide(self, actor: Actor, case: ToJudge, matches: Sequence[Match]) -> str | None:
        """Judge within the deadline and mark the matches. Returns what went wrong, if anything."""
        with self.db.read() as session:
            if usage.is_spare_budget_spent(session, actor):
                return sentences(SKIPPED, "Its share of today's token budget is spent.")
        if not self._waiting.acquire(blocking=False):
            return sentences(SKIPPED, "Too many retrievals are waiting for it.")
        try:
            lessons = [match.lesson for match in matches]
            case["judgement"] = found = self.judge(
                actor, case, lessons, actor.rules.selector_seconds
            )
        except FAILURES as error:
            return sentences(SKIPPED, str(error))
        finally:
            self._waiting.release()
        for match in matches:
            if match.lesson.id in found["apply"]:
                match.score = max(match.score, CERTAIN, actor.rules.relevance_floor)
            elif match.score >= actor.rules.relevance_floor:
                match.decision = "selector_declined"
        return None
