"""Reads a run for the example that a reviewer makes of it: its question, and the source it corrects."""

from dataclasses import dataclass

import sqlalchemy as sa
from pydantic import BaseModel
from sqlalchemy.orm import Session

from app.adapters.llm.errors import LlmError
from app.core.knowledge.models import Item
from app.core.providers.asking import Llm, Prompt
from app.core.providers.budget import Purpose
from app.core.record import messages, record, transcripts
from app.core.record.models import Run
from app.core.traces import quotes
from app.core.traces.trace import Step, Trace
from app.features.feedback.reader import is_complaint
from app.features.learning import proposals
from app.features.serving.situations import situation_of
from app.kit.prompting import Prompts
from app.kit.redaction import redact
from app.kit.text import one_line, shorten
from app.kit.words import substance
from app.kit.wrappers import own_words

_prompts = Prompts(__file__)

# A reviewer waits for the reply.
SECONDS = 15
EARLIER_STEPS, MAX_STEP_CHARS, MAX_QUESTION_CHARS = 6, 500, 300
# With less substance, a message is a "yes" or a number; or it may lean on the one before.
ASKS_SOMETHING, STANDS_ALONE = 0.15, 0.75


class _Reply(BaseModel):
    standalone: str | None
    passage: str | None = None


@dataclass(frozen=True)
class Reading:
    question: str | None = None
    # Of the run's prompt, documents or tool results, the words that the right answer contradicts.
    passage: str | None = None


def _steps_of(session: Session, run: Run) -> list[Step]:
    """A stored run, behind the turns before it."""
    call = transcripts.answering_call(session, record.calls_of(session, run))
    trace = transcripts.trace_of(session, call) if call else None
    if trace and len(trace.texts("user")) > 1:
        return trace.steps
    earlier = transcripts.remembered(session, run.conversation, run.created_at)
    steps = [*map(messages.as_step, earlier), Step("user", transcripts.question_of(session, run))]
    return steps if steps[-1].text else []


def question_of(session: Session, run: Run, *, stands_alone: bool = False) -> str:
    """Without a model: the user's message, behind the request before it if it says little."""
    said = _steps_of(session, run)
    asked = [at for at, step in enumerate(said) if step.role == "user"]
    if not asked:
        return ""
    own = situation_of([said[asked[-1]]]).latest
    if len(asked) < 2 or is_complaint(own) or substance(own) < ASKS_SOMETHING:
        return proposals.request_behind(Trace(said), None)
    if stands_alone or substance(own) >= STANDS_ALONE:
        return own
    before = proposals.request_behind(Trace(said[: asked[-1]]), None)
    return own if before in own else f"{shorten(before, MAX_QUESTION_CHARS)} {own}"


def question_taught(session: Session, run: Run) -> str | None:
    """A second answer to a run replaces the first only if their question is the same."""
    taught = sa.select(Item).filter_by(
        workspace_id=run.workspace_id, run_id=run.id, kind="example", status="active", reviewed=True
    )
    last = session.scalar(taught.filter_by(reflection_id=None).order_by(Item.id.desc()).limit(1))
    return last.question if last else None


def _sources(moment: Trace) -> list[str]:
    """An app may also wrap the user's words in its documents."""
    wrapped = (x.replace(own, "") for x in moment.texts("user") if (own := own_words(x)) in x)
    return list(filter(str.strip, [*moment.texts("system", "tool"), *wrapped]))


def read(llm: Llm, moment: Trace, question: str, answer: str, *, corrects: bool) -> Reading:
    """Empty where there is nothing to ask or the model fails, since teaching needs no model."""
    said = [x for x in moment.steps if x.role in ("user", "assistant") and not x.tool]
    asked = max((at for at, step in enumerate(said) if step.role == "user"), default=0)
    earlier, sources = said[:asked][-EARLIER_STEPS:], _sources(moment) if corrects else []
    if not (earlier or sources):
        return Reading()
    fields = {
        "earlier": [{x.role: shorten(own_words(x.text), MAX_STEP_CHARS)} for x in earlier],
        "question": shorten(own_words(said[asked].text), MAX_STEP_CHARS) or question,
        "right_answer": answer,
        "sources": sources,
    }
    try:
        reply = llm.ask(Purpose.COMPARISON, Prompt(_prompts.render("teach.md"), fields), _Reply)
    except LlmError:
        return Reading()
    worded = one_line(redact(reply.standalone or "")) if earlier else ""
    places = (quotes.place_in(source, reply.passage or "") for source in sources)
    passage = next((shorten(x.quoted, quotes.MAX_QUOTE_CHARS) for x in places if x), None)
    return Reading(worded if 0 < len(worded) <= MAX_QUESTION_CHARS else question, passage)
