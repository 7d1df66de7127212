"""The scripted model in the store's own seats: judge, inspector, selector and the rest."""

from collections.abc import Callable
from itertools import combinations

from app.core.lessons.prompt import without_blocks
from app.entry.demo import agent, reflecting, wording
from app.entry.demo.reflecting import Reply
from app.entry.demo.story import story_for
from app.kit.inputs import fields_of
from app.kit.text import as_text, is_chinese


def _judge(asked: str) -> Reply:
    given = fields_of(asked)
    step, expected = given.get("new_step", ""), given.get("expected_answer")
    phrases = story_for(given.get("conversation", step)).phrases
    # The store has judged the old mistake by rule already, if it came word for word.
    is_sound = wording.agrees(step, expected) if expected else step != phrases.unknown
    why = phrases.agrees if is_sound else phrases.differs
    return {"why": why, "repeats_mistake": False, "acceptable": is_sound}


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


def _revise(asked: str) -> Reply:
    given = fields_of(asked)
    return {"answer": _known_answer(given) or given.get("answer"), "rejected": []}


# Each of the store's prompts is told by a key that it asks for.
_TASKS: dict[str, Callable[[str], Reply]] = {
    '"corrects"': reflecting.read,
    '"verdicts"': reflecting.look_again,
    '"experiences"': reflecting.reflect,
    '"repeats_mistake"': _judge,
    '"contradictions"': _compare,
    '"near_misses"': _write_hints,
    '"apply"': _select,
    '"title"': _suggest,
    '"passed"': _evaluate,
    '"rejected"': _revise,
    '"mode"': lambda _: {"mode": "full"},
}


def reply_to(prompt: str, asked: str) -> Reply | None:
    """None if the prompt is none of the store's."""
    task = without_blocks(prompt)
    return next((reply(asked) for key, reply in _TASKS.items() if key in task), None)
