"""The four things that refinement asks of a model, each a separate call."""

import json
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from app.adapters.llm.client import CUT_OFF, NOT_CONFIGURED, CalledOff, Llm, LlmRole, Reply
from app.adapters.llm.errors import LlmError, LlmTimeout, refused
from app.adapters.llm.replies import UnreadableReply, object_with, without_thoughts
from app.core.workspaces.rules import Rules
from app.features.refinement.schemas import Assessment, Kind, Mode, Rejection
from app.kit.prompting import Prompts
from app.kit.text import as_text, fold

_prompts = Prompts(__file__)

MAX_ISSUES = 10
_FLAG = TypeAdapter(bool)


def _json(**fields: object) -> str:
    """As JSON strings, texts can't break out of their place in the prompt."""
    return json.dumps(
        {name: value for name, value in fields.items() if value}, ensure_ascii=False, indent=1
    )


def _listed(value: Any) -> list[Any]:
    return [item for item in (value if isinstance(value, list) else [value]) if item]


def _sentence(issue: Any) -> str:
    return ": ".join(map(as_text, issue.values())) if isinstance(issue, dict) else as_text(issue)


def read_verdict(text: str, quoted: str) -> Assessment:
    found = object_with("passed", text, quoted=quoted)
    try:
        passed = _FLAG.validate_python(
            {"是": True, "否": False}.get(as_text(found["passed"]), found["passed"])
        )
        number, _, scale = re.sub(r"[%分\s]", "", fold(as_text(found.get("score")))).partition("/")
        score = float(number) * 100 / float(scale or (1 if 0 < float(number) < 1 else 100))
        if not 0 <= score <= 100:
            raise ValueError
    except (ValueError, ZeroDivisionError):
        raise UnreadableReply("The evaluator's `passed` or `score` can't be understood.") from None
    issues = [_sentence(issue) for issue in _listed(found.get("issues"))[:MAX_ISSUES]]
    return Assessment(
        passed=passed,
        score=round(score),
        issues=issues,
        suggestion=as_text(found.get("suggestion")),
    )


@dataclass
class Calls:
    llms: Mapping[LlmRole, Llm]
    rules: Rules
    # On the monotonic clock.
    deadline: float
    replies: list[Reply] = field(default_factory=list)
    # The turns before the question, masked like it.
    conversation: Sequence[dict[str, str]] = ()
    # The block of lessons that apply to the question.
    lessons: str = ""
    called_off: CalledOff | None = None
    # Why the result is `degraded`.
    troubles: list[str] = field(default_factory=list)

    def _ask(
        self, role: LlmRole, system: str, user: str, temperature: float, *, as_json: bool = True
    ) -> Reply:
        if role not in self.llms:
            raise LlmError(NOT_CONFIGURED)
        if reason := self.called_off and self.called_off():
            raise LlmError(reason)
        seconds = min(self.rules.call_timeout_seconds, self.deadline - time.monotonic())
        if seconds <= 0:
            raise LlmTimeout("The request's time ran out.")
        reply = self.llms[role].complete(
            system,
            user,
            temperature=temperature,
            as_json=as_json,
            seconds=seconds,
            called_off=self.called_off,
        )
        self.replies.append(reply)
        if reply.refusal:
            raise refused(reply.refusal)
        if reply.cut_off:
            self.troubles.append(CUT_OFF)
        return reply

    def _exhibit(self, query: str, answer: str, sources: Sequence[str], **more: object) -> str:
        known = {"conversation": self.conversation, "question": query, "sources": sources}
        return _json(**known, lessons=self.lessons, answer=answer, **more)

    def classify(self, query: str) -> Mode:
        text = self._ask(
            "evaluator",
            _prompts.render("classify.md"),
            _json(conversation=self.conversation, message=query),
            0,
        ).text
        mode = fold(without_thoughts(text)).strip(' ."')
        if mode not in ("full", "light", "off"):
            mode = fold(as_text(object_with("mode", text, quoted=query)["mode"]))
        match mode:
            case "full" | "light" | "off":
                return mode
        raise UnreadableReply("The model named no mode.")

    def draft(
        self, query: str, sources: Sequence[str], lessons: str, instructions: str = ""
    ) -> str:
        listed = json.dumps(sources, ensure_ascii=False) if sources else ""
        system = _prompts.render(
            "draft.md",
            instructions=instructions,
            sources=listed,
            lessons=lessons,
            conversation=json.dumps(self.conversation, ensure_ascii=False)
            if self.conversation
            else "",
        )
        if answer := without_thoughts(self._ask("drafter", system, query, 0.4, as_json=False).text):
            return answer
        raise UnreadableReply("The model's draft is empty.")

    def evaluate(
        self, query: str, answer: str, sources: Sequence[str], kind: Kind = "answer"
    ) -> Assessment:
        """The model's own verdict, before the pass mark is applied."""
        system = _prompts.render("evaluate.md", kind=kind, dimensions=self.rules.dimensions)
        user = self._exhibit(query, answer, sources)
        reply = self._ask("evaluator", system, user, self.rules.evaluator_temperature)
        return read_verdict(reply.text, quoted="\n".join([query, answer, *sources]))

    def revise(
        self, query: str, answer: str, issues: Sequence[str], sources: Sequence[str]
    ) -> tuple[str, list[Rejection]]:
        user = self._exhibit(query, answer, sources, issues=issues)
        found = object_with(
            "answer", self._ask("drafter", _prompts.render("revise.md"), user, 0.3).text
        )
        rejected = [
            Rejection(issue=as_text(item.get("issue")), reason=as_text(item.get("reason")))
            if isinstance(item, dict)
            else Rejection(issue="", reason=as_text(item))
            for item in _listed(found.get("rejected"))
        ]
        revised = as_text(found["answer"])
        for remark in (text for item in rejected for text in (item.reason, item.issue)):
            # A short remark might be a phrase that the answer has for its own reasons.
            if len(remark.encode()) > 20 and remark not in answer:
                revised = revised.replace(remark, "")
        if not revised.strip():
            raise UnreadableReply("The model's revision is empty.")
        return revised.strip(), rejected
