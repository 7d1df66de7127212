"""One more call, which checks the new lessons against their run and their stored neighbours."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from string import ascii_uppercase
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, OnErrorOmit

from app.core.knowledge import history
from app.core.knowledge.models import Item
from app.core.knowledge.schemas import FIELDS_OF
from app.core.providers.asking import Prompt
from app.core.traces import budget, quotes
from app.core.traces.trace import Trace
from app.features.learning.checks import Check
from app.features.learning.models import Speaker
from app.features.learning.proposals import Proposal
from app.kit.messages import say
from app.kit.prompting import Prompts
from app.kit.redaction import redact
from app.kit.text import as_text, one_line, shorten

_prompts = Prompts(__file__)

NEIGHBOURS_A_LESSON = 4
MAX_STORED_CHARS = 400
UNSUPPORTED = say("The second look found that the run does not bear it out.")
NOT_GENERAL = say("The second look found it vague, or fit for one question only.")

_SPEAKERS = {
    "reviewer": "The feedback is by the person who is in charge of this agent's answers.",
    "staff": "The user is on the staff of the business, and knows its facts.",
    "user": "The user may be anyone.",
}


def _texts_in(value: object) -> list[str]:
    """A model may give one value, a list, or a list of objects."""
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [text for item in items for text in _texts_in(item)]
    return [] if value is None or isinstance(value, bool) else [as_text(value)]


class Checks(BaseModel):
    verdicts: list[OnErrorOmit[Check]] = []
    personal: Annotated[list[str], BeforeValidator(_texts_in)] = []


def _wording(lesson: Item, limit: int) -> dict[str, str]:
    names = (
        ("kind", *FIELDS_OF[lesson.kind])
        if lesson.kind in FIELDS_OF
        else (*history.WORDING, "parameters")
    )
    texts = {name: as_text(getattr(lesson, name)) for name in names}
    return {name: shorten(text, limit) for name, text in texts.items() if text}


@dataclass(frozen=True)
class SecondLook:
    outcome: str
    speaker: Speaker
    said_at: datetime
    trace: Trace
    # Only those that are still to be kept.
    proposals: Sequence[Proposal]
    neighbours: Sequence[Item]

    @property
    def _lettered(self) -> Mapping[str, Item]:
        return dict(zip(ascii_uppercase, self.neighbours, strict=False))

    def question(self, trace: Trace) -> Prompt:
        new = {
            number: _wording(p.item, 10**6)
            | {"triggers": list(p.hints), "quote": p.quotation and p.quotation.text}
            for number, p in enumerate(self.proposals, 1)
            if p.item
        }
        stored = {letter: _wording(x, MAX_STORED_CHARS) for letter, x in self._lettered.items()}
        system = _prompts.render("second_look.md")
        user = _prompts.render(
            "lessons.md",
            trace=budget.render(trace),
            outcome=self.outcome,
            speaker=_SPEAKERS[self.speaker],
            day=f"{self.said_at:%A %Y-%m-%d}",
            lessons={number: as_text(fields) for number, fields in new.items()},
            stored={letter: as_text(fields) for letter, fields in stored.items()},
        )
        return Prompt(system, user)

    def apply(self, found: Checks) -> set[str]:
        """Mark each proposal as the reply says, and return the personal values that it names."""
        by_number = {verdict.lesson: verdict for verdict in found.verdicts}
        for number, proposal in enumerate(self.proposals, 1):
            self._mark(proposal, by_number.get(number))
        return {value.strip() for value in found.personal if len(value.strip().encode()) > 2}

    def _mark(self, proposal: Proposal, verdict: Check | None) -> None:
        proposal.verdict = verdict
        if verdict is None:
            proposal.doubts.append("unsupported")
        elif verdict.basis == "none" or not verdict.general:
            proposal.why_dropped = shorten(one_line(redact(verdict.why or "")), 300)
            if proposal.is_private:
                proposal.wrote, proposal.why_dropped = {}, ""
            proposal.drop(UNSUPPORTED if verdict.basis == "none" else NOT_GENERAL)
        else:
            proposal.doubts += [] if verdict.basis == "run" else [verdict.basis]
            is_shown_as_it_is = proposal.item and proposal.item.kind != "lesson"
            if is_shown_as_it_is and verdict.lasting is False and not verdict.until:
                proposal.doubts.append("one_occasion")
            # A template may put its documents into the user's message.
            apps_words = self.trace.texts("system", "tool", "user")
            if verdict.against and any(quotes.place_in(x, verdict.against) for x in apps_words):
                proposal.passage = shorten(one_line(verdict.against), MAX_STORED_CHARS)
            proposal.repeats = self._ids(verdict.repeats)
            proposal.contradicts = self._ids(verdict.contradicts)

    def _ids(self, letters: Sequence[str]) -> list[str]:
        named = (self._lettered.get(letter.strip(" .").upper()) for letter in letters)
        return [lesson.id for lesson in named if lesson]
