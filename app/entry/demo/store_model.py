"""The scripted model in the store's own seats: reader, reflector, judge and the rest."""

import re
from collections.abc import Callable
from itertools import combinations
from typing import Any

from app.core.knowledge.prompt import without_blocks
from app.entry.demo import agent, wording
from app.entry.demo.story import Story, Topic, story_for
from app.features.feedback.turns import ASKED_AGAIN
from app.kit.inputs import fields_of
from app.kit.text import as_text, is_chinese, shorten

Reply = dict[str, Any]

MAX_WORDS_CHARS = 500
_STEP = re.compile(r"^\[(\d+)\] (user|assistant|feedback): (.*)", re.M)
_LISTED = re.compile(r"^(\d+|[A-Z])\. (\{.*\})$", re.M)
# The store's own words, where the user gave none.
_WORDLESS = (ASKED_AGAIN, "The user disliked the answer.")


def _corrected_topic(story: Story, message: str) -> Topic | None:
    names = (turn.corrects for turn in story.turns if turn.say == message)
    return story.topics.get(next(names, None) or "")


def read(asked: str) -> Reply:
    message = fields_of(asked).get("next_message", "")
    is_scripted = _corrected_topic(story_for(message), message) is not None
    story = story_for(message)
    no_help = {story.phrases.unknown, *(turn.reply for turn in story.turns if turn.unanswered)}
    return {
        "corrects": is_scripted or wording.objects(message),
        "unanswered": "next_message" if fields_of(asked).get("reply") in no_help else None,
    }


def _from_own_words(story: Story, question: str, answer: str, words: str) -> Reply:
    """A fact if the words name their subject. Otherwise only a lesson ties them to the question."""
    if wording.share_of(question, words) >= wording.BEARS:
        return {"kind": "fact", "text": words}
    # The store drops a lesson that names an order.
    question, answer = (shorten(wording.without_figures(x), 200) for x in (question, answer))
    return {
        "problem": story.phrases.asked.format(question),
        "wrong_action": story.phrases.answered.format(answer),
        "right_action": words,
        "triggers": [question],
    }


def reflect(asked: str) -> Reply:
    steps = _STEP.findall(asked)
    reactions = (
        at
        for at, (_, role, text) in reversed(list(enumerate(steps)))
        if role == "feedback" or (role == "user" and wording.objects(text))
    )
    at = next(reactions, 0)
    before = {role: (number, text) for number, role, text in steps[:at]}
    if "user" not in before or "assistant" not in before:
        return {"experiences": []}
    (_, question), (step, answer), said = before["user"], before["assistant"], steps[at][2]
    story, words = story_for(said), wording.without_objection(said)[:MAX_WORDS_CHARS]
    if topic := _corrected_topic(story, said):
        item, cause = topic.item, topic.cause
    elif words and said not in _WORDLESS:
        item, cause = _from_own_words(story, question, answer, words), story.phrases.cause
    else:
        return {"experiences": []}
    written = item | {"quote": words, "confidence": 0.7}
    return {"cause": cause, "step": int(step), "fault": "agent", "experiences": [written]}


def look_again(asked: str) -> Reply:
    listed = {label: fields_of(item) for label, item in _LISTED.findall(asked)}
    advice = {label: x.get("text") or x.get("right_action", "") for label, x in listed.items()}
    stored = {label: text for label, text in advice.items() if label.isalpha()}

    def verdict(number: str, text: str) -> Reply:
        # The story's lessons rest on the bot's tools. All else is somebody's word.
        is_borne_out = any(
            text == x.item.get("right_action") for x in story_for(text).topics.values()
        )
        return {
            "lesson": int(number),
            "basis": "run" if is_borne_out else "user_claim",
            "general": True,
            "repeats": [x for x in stored if wording.likeness(text, stored[x]) >= 0.9],
            "contradicts": [x for x in stored if wording.contradict(text, stored[x])],
        }

    return {"verdicts": [verdict(label, advice[label]) for label in advice if label.isdigit()]}


def _judge(asked: str) -> Reply:
    given = fields_of(asked)
    step, expected = given.get("new_step", ""), given.get("expected_answer")
    phrases = story_for(given.get("conversation", step)).phrases
    # The store has judged the old mistake by rule already, if it came word for word.
    is_sound = wording.agrees(step, expected) if expected else step != phrases.unknown
    why = phrases.agrees if is_sound else phrases.differs
    return {"why": why, "repeats_mistake": False, "acceptable": is_sound, "too_early": False}


def _compare(asked: str) -> Reply:
    facts = fields_of(asked)
    pairs = combinations(facts, 2)
    return {"contradictions": [(a, b) for a, b in pairs if wording.contradict(facts[a], facts[b])]}


def _write_hints(asked: str) -> Reply:
    when = fields_of(asked).get("when", "")
    return {"english": []} | {"chinese" if is_chinese(when) else "english": [when]}


def _select(asked: str) -> Reply:
    given = fields_of(asked)
    said = as_text(given.get("conversation"))
    fitting = (
        x for x in given.get("lessons", []) if wording.share_of(x["when"], said) >= wording.MAY_BEAR
    )
    # Without a question, the store keeps no hint from this rough guess.
    return {"apply": [lesson["number"] for lesson in fitting]}


def _suggest(asked: str) -> Reply:
    first = fields_of(asked).get("examples", [[""]])[0]
    return {"title": first[0], "text": first[-1]}


def _known_answer(given: Reply) -> str | None:
    sources = (f"- {source}" for source in given.get("sources", []))
    knowledge = "\n".join([given.get("lessons", ""), *sources])
    return agent.from_knowledge(knowledge, given.get("question", ""))


def _evaluate(asked: str) -> Reply:
    given = fields_of(asked)
    known = _known_answer(given)
    if known is None or wording.agrees(given.get("answer", ""), known):
        return {"issues": [], "suggestion": "", "score": 90, "passed": True}
    issue = story_for(known).phrases.differs
    return {"issues": [issue], "suggestion": known, "score": 40, "passed": False}


def _goes_against(given: Reply, listed: Reply, answer: str) -> dict[int, bool]:
    """By number, for those items that the story's question is about."""
    story = story_for(question := given.get("question", ""))
    turn = agent.turn_like(story, question)
    if not (topic := turn and story.topics.get(turn.about or "")):
        return {}
    is_wrong = answer.strip() == topic.wrong != topic.advice
    return {int(number): is_wrong for number, item in listed.items() if topic.advice in item}


def _watch(asked: str) -> Reply:
    given = fields_of(asked)
    found = _goes_against(given, given.get("items", {}), given.get("reply", ""))
    return {
        "followed": [n for n in found if not found[n]],
        "missed": [n for n in found if found[n]],
    }


def _inspect(asked: str) -> Reply:
    given = fields_of(asked)
    found = _goes_against(given, given.get("rules", {}), given.get("answer", ""))
    broken = [number for number, is_wrong in found.items() if is_wrong]
    return {"passed": not broken, "score": 20 if broken else 100, "broken": broken}


def _revise(asked: str) -> Reply:
    given = fields_of(asked)
    return {"answer": _known_answer(given) or given.get("answer"), "rejected": []}


# Each of the store's prompts is told by a key that it asks for.
_TASKS: dict[str, Callable[[str], Reply]] = {
    '"corrects"': read,
    '"verdicts"': look_again,
    '"experiences"': reflect,
    '"repeats_mistake"': _judge,
    '"contradictions"': _compare,
    '"overruled"': lambda _: {"overruled": []},
    '"standalone"': lambda _: {"standalone": None},
    '"near_misses"': _write_hints,
    '"apply"': _select,
    '"title"': _suggest,
    '"followed"': _watch,
    '"broken"': _inspect,
    '"passed"': _evaluate,
    '"rejected"': _revise,
    '"mode"': lambda _: {"mode": "full"},
}


def reply_to(prompt: str, asked: str) -> Reply | None:
    """None if the prompt is none of the store's."""
    task = without_blocks(prompt)
    return next((reply(asked) for key, reply in _TASKS.items() if key in task), None)
