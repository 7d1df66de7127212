"""One short call, which says whether a user's message corrects the answer before it."""

from contextlib import suppress
from dataclasses import dataclass

from pydantic import BaseModel, ValidationError

from app.adapters.llm.client import Llm
from app.adapters.llm.errors import LlmRefused, LlmTimeout
from app.adapters.llm.replies import UnreadableReply, object_with
from app.core.lessons.prompt import without_blocks
from app.core.runs import usage
from app.core.runs.models import Run
from app.core.workspaces.actor import Actor
from app.kit.database.engine import Database
from app.kit.prompting import Prompts
from app.kit.text import as_text, shorten
from app.kit.wrappers import own_words

_prompts = Prompts(__file__)

QUESTION_CHARS, ANSWER_CHARS, MESSAGE_CHARS = 300, 500, 400


class _Reading(BaseModel):
    corrects: bool


def prompt(question: str, answer: str, message: str) -> tuple[str, str]:
    """The system and the user message."""
    said = {
        "question": shorten(own_words(without_blocks(question)), QUESTION_CHARS),
        "answer": shorten(answer, ANSWER_CHARS),
        "next_message": shorten(own_words(without_blocks(message)), MESSAGE_CHARS),
    }
    return _prompts.render("read.md"), as_text(said)


@dataclass(frozen=True)
class Reader:
    db: Database
    llm: Llm
    timeout_seconds: float

    def corrects(
        self, actor: Actor, run: Run, question: str, answer: str, message: str
    ) -> bool | None:
        """None past its budget, or without a reply that can be read. Raises `LlmUnavailable`."""
        with self.db.read() as session:
            # An import has the spare budget, and leaves the reader's share to live traffic.
            if not run.imported and usage.is_reading_budget_spent(
                session, actor, run.limited_person
            ):
                return None
        system, user = prompt(question, answer, message)
        with suppress(UnreadableReply, ValidationError, LlmRefused, LlmTimeout):
            reply = self.llm.complete(
                system, user, temperature=0, as_json=True, seconds=self.timeout_seconds
            )
            purpose, person = (
                ("past_reading", None) if run.imported else ("reading", run.limited_person)
            )
            usage.meter(self.db, actor, purpose, "", reply, person=person)
            found = object_with("corrects", reply.text, quoted=f"{question} {answer} {message}")
            return _Reading.model_validate(found).corrects
        return None
