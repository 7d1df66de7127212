"""One short call, which says whether a user's message corrects the answer before it."""

from pydantic import BaseModel

from app.adapters.llm.errors import BudgetSpent, LlmRefused, LlmTimeout, UnreadableReply
from app.core.lessons.prompt import without_blocks
from app.core.providers.asking import Llm, Prompt
from app.core.providers.budget import Purpose
from app.core.providers.llms import Llms
from app.core.runs.models import Run
from app.core.workspaces.actor import Actor
from app.kit.prompting import Prompts
from app.kit.text import shorten
from app.kit.wrappers import own_words

_prompts = Prompts(__file__)

QUESTION_CHARS, ANSWER_CHARS, MESSAGE_CHARS = 300, 500, 400


class _Reading(BaseModel):
    corrects: bool


def prompt(question: str, answer: str, message: str) -> Prompt:
    said = {
        "question": shorten(own_words(without_blocks(question)), QUESTION_CHARS),
        "answer": shorten(answer, ANSWER_CHARS),
        "next_message": shorten(own_words(without_blocks(message)), MESSAGE_CHARS),
    }
    return Prompt(_prompts.render("read.md"), said)


def corrects(
    llms: Llms, actor: Actor, run: Run, question: str, answer: str, message: str
) -> bool | None:
    """None past its budget, or without a reply that can be read. Raises `LlmUnavailable`."""
    # An import has the spare budget, and leaves the reader's share to live traffic.
    purpose = Purpose.PAST_READING if run.imported else Purpose.READING
    llm = Llm(llms, actor, person=None if run.imported else run.limited_person)
    try:
        return llm.ask(purpose, prompt(question, answer, message), _Reading).corrects
    except BudgetSpent:
        if run.imported:
            raise
    except (UnreadableReply, LlmRefused, LlmTimeout):
        pass
    return None
