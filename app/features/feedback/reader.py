"""Whether a user's message corrects the answer before it. A few are plain; a model reads the rest."""

import re

from pydantic import BaseModel

from app.adapters.llm.errors import BudgetSpent, LlmRefused, LlmTimeout, UnreadableReply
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
    first, second = ("".join(filter(str.isalnum, fold(text))) for text in (earlier, later))
    return first == second and len(keywords(earlier)) >= 2 and not is_courtesy(earlier)


def last_in(trace: Trace) -> Step | None:
    """The run's last message in which the user complains of an answer that the trace holds."""
    answered = next((s.number for s in trace.steps if s.role in ("assistant", "tool")), None)
    replies = (s for s in reversed(trace.own_steps) if answered and s.number > answered)
    return next((s for s in replies if s.role == "user" and is_complaint(s.text)), None)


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
