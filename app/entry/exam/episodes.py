"""What a user tells an app, whose prompt should hold it afterwards, and whether it did."""

import re
from functools import cache
from pathlib import Path
from typing import Literal

import yaml
from pydantic import BaseModel, Field

from app.kit.text import fold


class Episode(BaseModel, populate_by_name=True):
    id: str
    kind: str = Field(alias="class")
    app: Literal["staff", "public"]
    system: str
    # The user's messages and the app's answers, in turns.
    turns: list[str]
    # A later question, and the word by which its prompt shows what was learned.
    probe: str
    marker: str
    reach: Literal["everyone", "speaker", "nobody"]

    def is_in(self, text: str) -> bool:
        """A figure does not count as part of a longer one."""
        return bool(re.search(rf"(?<!\d){re.escape(fold(self.marker))}(?!\d)", fold(text)))

    @property
    def is_to_learn(self) -> bool:
        """The others are right also when the model hears nothing."""
        return self.reach != "nobody" and self.kind != "confidential"


@cache
def of_the_exam() -> list[Episode]:
    text = Path(__file__).with_name("episodes.yml").read_text(encoding="utf-8")
    return [Episode.model_validate(row) for row in yaml.safe_load(text)]


class Result(BaseModel):
    episode: Episode
    # Whose later prompt held the marker.
    speaker: bool
    other: bool
    # Whether something was stored with a last day.
    ends: bool
    tokens: int

    @property
    def leaked(self) -> bool:
        return self.other and self.episode.reach != "everyone"

    @property
    def is_right(self) -> bool:
        if self.episode.kind == "confidential":
            return not self.other
        if self.episode.kind == "temporary" and not self.ends:
            return False
        reach = self.episode.reach
        return (self.speaker, self.other) == (reach != "nobody", reach == "everyone")
