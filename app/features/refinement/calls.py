"""The things that refinement asks of a model, each a separate call."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field

from app.adapters.llm.errors import UnreadableReply
from app.core.providers.asking import Llm, Prompt
from app.core.providers.budget import Purpose
from app.core.workspaces.rules import Rules
from app.features.refinement.schemas import Assessment, Kind, Mode, Rejection
from app.kit.inputs import AnyText, Folded
from app.kit.prompting import Prompts
from app.kit.text import as_text, fold

_prompts = Prompts(__file__)

MAX_ISSUES = 10


def _json(**fields: object) -> str:
    """As JSON strings, texts can't break out of their place in the prompt."""
    return json.dumps(
        {name: value for name, value in fields.items() if value}, ensure_ascii=False, indent=1
    )


def _listed(value: Any) -> list[Any]:
    return [item for item in (value if isinstance(value, list) else [value]) if item]


def _sentence(issue: Any) -> str:
    return ": ".join(map(as_text, issue.values())) if isinstance(issue, dict) else as_text(issue)


def _flag(value: Any) -> Any:
    return {"是": True, "否": False}.get(as_text(value), value)


def _score(value: Any) -> int:
    """Models also write 0.8, "80%" or "8/10"."""
    number, _, scale = re.sub(r"[%分\s]", "", fold(as_text(value))).partition("/")
    top = float(scale or (1 if 0 < float(number) < 1 else 100))
    if not (top > 0 and 0 <= (share := float(number) / top) <= 1):
        raise ValueError("is outside its scale")
    return round(100 * share)


def _issues(value: Any) -> list[str]:
    return [_sentence(issue) for issue in _listed(value)[:MAX_ISSUES]]


def _rejections(value: Any) -> list[Rejection]:
    given = (item if isinstance(item, dict) else {"reason": item} for item in _listed(value))
    return [
        Rejection(issue=as_text(x.get("issue")), reason=as_text(x.get("reason"))) for x in given
    ]


class _Class(BaseModel):
    mode: Annotated[Mode, Folded]


class _Verdict(Assessment):
    passed: Annotated[bool, BeforeValidator(_flag)]
    score: Annotated[int, BeforeValidator(_score)]
    issues: Annotated[list[str], BeforeValidator(_issues)] = Field(default_factory=list)
    suggestion: AnyText = ""


class RulesVerdict(_Verdict):
    broken: Annotated[list[int], BeforeValidator(_listed)] = Field(default_factory=list)


class _Revision(BaseModel):
    answer: AnyText
    rejected: Annotated[list[Rejection], BeforeValidator(_rejections)] = []


@dataclass
class Calls:
    llm: Llm
    rules: Rules
    # The turns before the question, masked like it.
    conversation: Sequence[dict[str, str]] = ()
    # The block of lessons that apply to the question.
    lessons: str = ""

    def _exhibit(self, query: str, answer: str, sources: Sequence[str], **more: object) -> str:
        known = {"conversation": self.conversation, "question": query, "sources": sources}
        return _json(**known, lessons=self.lessons, answer=answer, **more)

    def classify(self, query: str) -> Mode:
        asked = _json(conversation=self.conversation, message=query)
        return self.llm.ask(
            Purpose.EVALUATION, Prompt(_prompts.render("classify.md"), asked), _Class
        ).mode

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
        return self.llm.ask(Purpose.DRAFTING, Prompt(system, query, 0.4), str)

    def evaluate(
        self, query: str, answer: str, sources: Sequence[str], kind: Kind = "answer"
    ) -> Assessment:
        """The model's own verdict, before the pass mark is applied."""
        system = _prompts.render("evaluate.md", kind=kind, dimensions=self.rules.dimensions)
        user = self._exhibit(query, answer, sources)
        prompt = Prompt(system, user, self.rules.evaluator_temperature)
        return self.llm.ask(Purpose.EVALUATION, prompt, _Verdict)

    def evaluate_by_rules(self, query: str, answer: str, rules: Sequence[str]) -> RulesVerdict:
        """Only whether it breaks one of these. They are numbered from 1."""
        user = self._exhibit(query, answer, (), rules=dict(enumerate(rules, 1)))
        prompt = Prompt(
            _prompts.render("evaluate.md", kind="rules"), user, self.rules.evaluator_temperature
        )
        return self.llm.ask(Purpose.EVALUATION, prompt, RulesVerdict)

    def revise(
        self, query: str, answer: str, issues: Sequence[str], sources: Sequence[str]
    ) -> tuple[str, list[Rejection]]:
        user = self._exhibit(query, answer, sources, issues=issues)
        found = self.llm.ask(
            Purpose.DRAFTING, Prompt(_prompts.render("revise.md"), user, 0.3), _Revision
        )
        revised, rejected = found.answer, found.rejected
        for remark in (text for item in rejected for text in (item.reason, item.issue)):
            # A short remark might be a phrase that the answer has for its own reasons.
            if len(remark.encode()) > 20 and remark not in answer:
                revised = revised.replace(remark, "")
        if not revised.strip():
            raise UnreadableReply("The model's revision is empty.")
        return revised.strip(), rejected
