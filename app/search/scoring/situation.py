"""The moment at which lessons are wanted, and how much each part of it counts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from app.kit.terms import identifiers
from app.kit.text import estimate_tokens, shorten, simplified
from app.kit.words import Words, substance, without_refusals, words

MAX_TURNS = 6
# A turn that counts less than this beside the weightiest one is left out.
LEAST_WEIGHT = 0.05
ASSISTANT_WEIGHT = 0.6
ASSISTANT_CHARS = 200
LONG_MESSAGE_TOKENS = 48
MIN_SENTENCE_TOKENS = 4
_SENTENCE_END = re.compile(r"(?<=[.?!])\s+|(?<=[。？！；\n])")


class Turn(NamedTuple):
    user: str
    # What the assistant had said just before.
    assistant: str = ""

    @property
    def substance(self) -> float:
        is_asked = "?" in self.assistant or "？" in self.assistant
        return substance(self.user, after_question=is_asked)


class ToolCall(NamedTuple):
    name: str
    arguments: str = ""


@dataclass(frozen=True)
class Situation:
    """The turns stand oldest first, and there is at least one."""

    turns: Sequence[Turn]
    # Those on offer, and those that the turn has called.
    tools: frozenset[str] = frozenset()
    # The call that the agent is about to make.
    tool_call: ToolCall | None = None
    # What a tool has answered to the latest turn, if that was an error.
    error: str = ""
    offered: frozenset[str] = frozenset()

    @classmethod
    def of(cls, query: str) -> "Situation":
        return cls([Turn(query)])

    @property
    def latest(self) -> str:
        return self.turns[-1].user

    @cached_property
    def _shares(self) -> list[tuple[str, float]]:
        """Newest first. Each turn takes its substance's share of what the later ones have left."""
        first, *later = self.turns[-MAX_TURNS:]
        shares, left = [], 1.0
        for turn in reversed(later):
            shares.append((turn.user, left * turn.substance))
            left -= shares[-1][1]
            if left < LEAST_WEIGHT:
                return shares
        return [*shares, (first.user, left * substance(first.user) if later else left)]

    @cached_property
    def request(self) -> str:
        """The turn that is being worked on: the latest, unless that is a "yes" or a number."""
        return max(self._shares, key=lambda share: share[1])[0]

    @cached_property
    def passages(self) -> dict[str, float]:
        """What the user wants in each turn that counts, with a weight that is 1 for the request."""
        top = max(share for _, share in self._shares)
        return {
            without_refusals(simplified(text)): share / top
            for text, share in sorted(self._shares, key=lambda share: share[1])
            if share / top > LEAST_WEIGHT
        }

    @property
    def request_passage(self) -> str:
        return max(self.passages, key=self.passages.__getitem__)

    @cached_property
    def sentences(self) -> list[str]:
        """Of a long request, the sentences most likely to hold its question."""
        request = self.request_passage
        if estimate_tokens(request) <= LONG_MESSAGE_TOKENS:
            return []
        parts = (part.strip() for part in _SENTENCE_END.split(request))
        sentences = [part for part in parts if estimate_tokens(part) > MIN_SENTENCE_TOKENS]
        questions = [sentence for sentence in sentences if sentence.endswith(("?", "？"))]
        return list(dict.fromkeys([*questions[-2:], *sentences[-2:], *sentences[:1]]))

    @cached_property
    def texts(self) -> dict[str, float]:
        """The passages, and what the agent last said or met. Only the words of those count."""
        said = shorten(self.turns[-1].assistant, ASSISTANT_CHARS)
        context = {said: ASSISTANT_WEIGHT * (1 - self._shares[0][1]), self.error: 1.0}
        return {t: w for t, w in context.items() if t and w > LEAST_WEIGHT} | self.passages

    @cached_property
    def words(self) -> Words:
        found: dict[str, float] = {}
        for text, weight in self.texts.items():
            for word, rarity in words(text).items():
                found[word] = max(found.get(word, 0), rarity * weight)
        return found

    @cached_property
    def identifiers(self) -> set[str]:
        return identifiers(f"{self.request} {self.latest} {self.error}")
