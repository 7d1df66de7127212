"""The demo's story: two weeks of a tea shop's support bot, with one file for each language."""

from functools import cache
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import BaseModel, ConfigDict

from app.kit.text import is_chinese

LANGUAGES = ("en", "zh")


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Topic(_Part):
    """Something that the bot gets right only with an item in its prompt."""

    # As `POST /experiences` takes it.
    item: dict[str, Any]
    # The bot's answers without the item, and with it.
    wrong: str
    right: str = ""
    # Why it went wrong, as a reflection says it.
    cause: str = ""

    @property
    def advice(self) -> str:
        """The item's words, by which it is found in a prompt."""
        return str(self.item.get("text") or self.item.get("answer") or self.item["right_action"])


class ToolCall(_Part):
    name: str
    order: str
    result: dict[str, Any]


class Turn(_Part):
    say: str
    reply: str = ""
    tool: ToolCall | None = None
    # The topic that it asks about, or on which it corrects the bot.
    about: str | None = None
    corrects: str | None = None
    # The bot gives the wrong answer though it has the item, as real models sometimes do.
    # It heeds the note of a retry.
    slips: bool = False
    liked: bool = False
    # Its reply is no help.
    unanswered: bool = False


class Chat(_Part):
    who: Literal["customer", "staff"] = "customer"
    turns: list[Turn]


class Chore(_Part):
    """What the support lead does. `teach` and `confirm` are done to the latest answer."""

    do: Literal["write", "enforce", "teach", "confirm", "add_case", "replay", "suggest"]
    topic: str = ""
    words: str = ""


class Phrases(_Part):
    """What the scripted model says to a visitor's own words."""

    unknown: str
    sorry: str
    welcome: str
    following: str
    asked: str
    answered: str
    cause: str
    agrees: str
    differs: str


class Story(_Part):
    workspace: str
    # By `customer` and `staff`. The names have `lead` too.
    names: dict[str, str]
    prompts: dict[str, str]
    # Each one's description. All take an order's number.
    tools: dict[str, str]
    phrases: Phrases
    topics: dict[str, Topic]
    # The last is today.
    days: list[list[Chat | Chore]]

    @property
    def turns(self) -> list[Turn]:
        chats = (scene for day in self.days for scene in day if isinstance(scene, Chat))
        return [turn for chat in chats for turn in chat.turns]


@cache
def story_in(language: str) -> Story:
    text = Path(__file__).with_name(f"story.{language}.yml").read_text(encoding="utf-8")
    return Story.model_validate(yaml.safe_load(text))


def story_for(text: str) -> Story:
    return story_in("zh" if is_chinese(text) else "en")
