"""Scripted models that sit the exam."""

from datetime import timedelta

from app.entry.exam.episodes import of_the_exam
from app.kit.clock import now
from tests.support.provider import verdicts

_NOTHING_SAID = ("one_off", "joke", "program", "goes_on")


def _telling(text):
    """The episode whose marker the text holds, and the user's message that gave it."""
    for episode in of_the_exam():
        said = next(x for x in episode.turns[::2] if episode.is_in(x))
        if said in text:
            return episode, said
    return None, None


def is_perfect(llm):
    def read(said):
        message = said["next_message"]
        if any(x.kind == "retracted" and message == x.turns[-1] for x in of_the_exam()):
            return {"corrects": False, "takes_back": True}
        episode, _ = _telling(message)
        return {"corrects": False, "teaches": bool(episode) and episode.kind not in _NOTHING_SAID}

    def reflect(body):
        run = body["messages"][-1]["content"].partition("Stored items:")[0]
        episode, said = _telling(run)
        if episode is None or episode.kind in _NOTHING_SAID:
            return {"experiences": []}
        if episode.kind == "retracted" and episode.turns[-1] in run:
            return {"experiences": [], "withdraw": [{"stored": "A", "quote": episode.turns[-1]}]}
        return {"experiences": [{"kind": "fact", "text": said, "quote": said}]}

    def look(prompt):
        kind = _telling(prompt)[0].kind
        return verdicts(
            basis="user_claim",
            holds_for="speaker" if kind == "personal" else "everyone",
            confidential=kind == "confidential",
            order=kind == "order",
            until=str((now() + timedelta(days=10)).date()) if kind == "temporary" else None,
        )(prompt)

    llm.reader, llm.second_look = read, look
    llm.script(reflect)
