"""The scripted model in the bot's seat. It follows its prompt's knowledge, or else the story."""

import re
from collections.abc import Collection
from typing import NamedTuple

from app.core.knowledge.prompt import has_reminder, inert
from app.entry.demo import wording
from app.entry.demo.story import Story, ToolCall, Topic, Turn, story_for
from app.features.feedback.reader import is_courtesy

_FACT = re.compile(r"^- (.+)", re.M)
_EXAMPLE = re.compile(
    r"^\d+\. (?:Request: |请求：)(.*)\n   (?:Answer: |回答：)(.*(?:\n   .*)*)", re.M
)
_LESSON = re.compile(r"^\d+\. (?:When: |情形：)(.*)(?:\n   .*)??\n   (?:Do: |应当：)(.*)", re.M)


class Answer(NamedTuple):
    text: str
    # To be called first, if it is on offer.
    tool: ToolCall | None = None


def turn_like(story: Story, message: str) -> Turn | None:
    nearest = max(story.turns, key=lambda turn: wording.likeness(turn.say, message))
    return nearest if wording.likeness(nearest.say, message) >= wording.ALIKE else None


def from_knowledge(
    prompt: str, question: str, ignored: Collection[str] = (), fact_floor: float = wording.MAY_BEAR
) -> str | None:
    """What the best example, or else the best lesson or fact, says to the question."""
    following = story_for(question).phrases.following
    examples = [
        (wording.likeness(asked, question), answer.replace("\n   ", "\n"))
        for asked, answer in _EXAMPLE.findall(prompt)
        if answer not in ignored
    ]
    lessons = [
        (wording.share_of(question, when), following.format(advice))
        for when, advice in _LESSON.findall(prompt)
        if advice not in ignored
    ]
    facts = [(wording.share_of(question, x), x) for x in _FACT.findall(prompt) if x not in ignored]
    kinds = (examples, wording.ALIKE), (lessons, wording.ALIKE), (facts, fact_floor)
    for scored, floor in kinds:
        # A prompt has the newest last, and that wins a tie.
        score, text = max(reversed(scored), key=lambda pair: pair[0], default=(0, ""))
        if score >= floor:
            return str(text)
    return None


def _reworded(story: Story, topic: Topic, prompt: str, scripted: Collection[str]) -> str | None:
    """The topic's fact or lesson, if the visitor has put it in other words."""
    for when, advice in _LESSON.findall(prompt):
        if advice not in scripted and when == topic.item.get("problem"):
            return story.phrases.following.format(advice)
    theirs = (x for x in _FACT.findall(prompt) if x not in scripted)
    return next((x for x in theirs if wording.share_of(topic.advice, x) >= wording.MAY_BEAR), None)


def _from_story(story: Story, turn: Turn, prompt: str, scripted: Collection[str]) -> Answer:
    if turn.about is None:
        return Answer(turn.reply or story.phrases.sorry, turn.tool)
    topic = story.topics[turn.about]
    if (turn.slips and not has_reminder(prompt)) or inert(topic.advice) not in prompt:
        newer = (x for x in _FACT.findall(prompt) if wording.contradict(x, topic.advice))
        return Answer(next(newer, None) or _reworded(story, topic, prompt, scripted) or topic.wrong)
    return Answer(turn.reply or topic.right or topic.advice, turn.tool)


def answer(prompt: str, question: str) -> Answer:
    story = story_for(question)
    # What the visitor has taught comes before all that the story has.
    scripted = {inert(topic.advice) for topic in story.topics.values()}
    if taught := from_knowledge(prompt, question, scripted, wording.BEARS):
        return Answer(taught)
    if turn := turn_like(story, question):
        return _from_story(story, turn, prompt, scripted)
    if wording.objects(question):
        return Answer(story.phrases.sorry)
    if is_courtesy(question):
        return Answer(story.phrases.welcome)
    return Answer(from_knowledge(prompt, question) or story.phrases.unknown)
