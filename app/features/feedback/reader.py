"""What a user's message does: correct, teach or take back. A few are plain; a model reads the rest."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import BaseModel

from app.core.knowledge.prompt import without_blocks
from app.core.providers.asking import Llm, Prompt
from app.core.providers.budget import Purpose
from app.core.providers.llms import Llms
from app.core.record.models import Run
from app.core.traces.trace import Step, Trace
from app.core.workspaces.actor import Actor
from app.kit.prompting import Prompts
from app.kit.terms import keywords
from app.kit.text import fold, shorten, simplified
from app.kit.wrappers import own_words

_prompts = Prompts(__file__)

# A complaint comes first. Further on, the same words tend to be part of a story.
OPENING_CHARS = 160
_CLAUSE_END = re.compile(r"[,.!?;:。、~…\n]+|\s[-–—]\s|(?<=[\u3400-\u9fff]) ")
_LEAD = re.compile(r"(?:(?:no|nope|but|sorry|hmm|thanks)\b|不(?!\w)|[\s,.!。])*")
# Each must be the whole first clause: "you sent the wrong size" and 地址不对 are about an order.
_COMPLAINT = re.compile(
    r"(?:(?:that|this|you|your answer)(?: is| are|'s|'re|s) )?"
    r"(?:wrong|incorrect|not (?:right|correct|true|what i (?:asked|meant|said)))"
    r"|(?:你|回答得?)?(?:不对)+[啊吧]?|(?:你?(?:说|答|理解|算)|你搞|你)?错了|答非所问"
)
_COURTESY = re.compile(
    r"(?:(?:ok(?:ay)?|yes|thanks?|thank you|thx|great|perfect|good|got it|bye|no problem|like|liked)\b"
    r"|好的?|是的|嗯|谢谢|多谢|收到|明白了?|再见|没问题|[👍🙏\s,.!。~])*"
)
QUESTION_CHARS, ANSWER_CHARS, MESSAGE_CHARS = 300, 500, 400
RESULT_CHARS, REPLY_CHARS = 300, 200


def _plain(message: str) -> str:
    return simplified(fold(own_words(message)[:OPENING_CHARS])).replace("’", "'")


def is_complaint(message: str) -> bool:
    opening = _CLAUSE_END.split(_LEAD.sub("", _plain(message), count=1))[0]
    return bool(_COMPLAINT.fullmatch(opening.strip()))


def is_courtesy(message: str) -> bool:
    """Whether it is a bare "ok" or "thanks"."""
    return bool(_COURTESY.fullmatch(_plain(message)))


def is_repeat(earlier: str, later: str) -> bool:
    """Whether a question comes again word for word. "Yes" twice is no question."""
    first, second = ("".join(fold(text).split()).rstrip("?.!。") for text in (earlier, later))
    return first == second and len(keywords(earlier)) >= 2 and not is_courtesy(earlier)


def last_in(trace: Trace) -> Step | None:
    """The run's last message in which the user complains of an answer that the trace holds."""
    answered = next((s.number for s in trace.steps if s.role in ("assistant", "tool")), None)
    replies = (s for s in reversed(trace.own_steps) if answered and s.number > answered)
    return next((s for s in replies if s.role == "user" and is_complaint(s.text)), None)


@dataclass(frozen=True)
class Exchange:
    """A user's message, between the turn before it and the reply to it."""

    message: str
    question: str = ""
    answer: str = ""
    reply: str = ""
    # A person who refuses a call says why in its result.
    tool_results: Sequence[str] = ()


class Reading(BaseModel):
    corrects: bool
    teaches: bool | None = None
    takes_back: bool | None = None
    by_person: bool | None = None
    # "question" or "next_message". A weak model's other words count as neither.
    unanswered: object = None


def prompt(exchange: Exchange) -> Prompt:
    said = {
        "question": shorten(own_words(without_blocks(exchange.question)), QUESTION_CHARS),
        "answer": shorten(exchange.answer, ANSWER_CHARS),
        "next_message": shorten(own_words(without_blocks(exchange.message)), MESSAGE_CHARS),
        "tool_results": [shorten(text, RESULT_CHARS) for text in exchange.tool_results],
        "reply": shorten(exchange.reply, REPLY_CHARS),
    }
    return Prompt(_prompts.render("read.md"), {name: text for name, text in said.items() if text})


def read(llms: Llms, actor: Actor, run: Run, exchange: Exchange) -> Reading:
    """Raises `LlmError`."""
    purpose = Purpose.READING if exchange.question else Purpose.SPARE_READING
    # An import has the spare budget, and leaves the reader's share to live traffic.
    llm = Llm(llms, actor, person=None if run.imported else run.limited_person)
    return llm.ask(Purpose.PAST_READING if run.imported else purpose, prompt(exchange), Reading)
