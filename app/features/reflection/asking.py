"""What the model is asked about a run, and how its reply is read."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BaseModel, OnErrorOmit

from app.adapters.llm.client import Reply
from app.adapters.llm.replies import UnreadableReply, object_with, without_thoughts
from app.core.lessons.models import Lesson
from app.core.lessons.prompt import describe, without_blocks
from app.core.runs.verdicts import Bearing
from app.core.traces import budget
from app.core.traces.trace import Trace
from app.core.workspaces.actor import Actor
from app.features.reflection import worth
from app.features.reflection.checks import OrNone, StepNumber
from app.kit.inputs import Folded, structured
from app.kit.prompting import Prompts
from app.kit.text import is_chinese

_prompts = Prompts(__file__)

_WHOLE = ({"problem", "right_action"}, {"text"}, {"question", "answer"})
Fault = Literal["agent", "user", "outage", "none"]


class ServedVerdict(BaseModel):
    """The model's word on a lesson that the agent had been given."""

    lesson: int
    relevant: bool
    misled: Annotated[bool | None, OrNone] = None

    @property
    def bearing(self) -> Bearing:
        return "misled" if self.misled else "related" if self.relevant else "unrelated"


class Answer(BaseModel):
    experiences: list[dict[str, Any]]
    cause: Annotated[str | None, OrNone] = None
    step: StepNumber = None
    fault: Annotated[Annotated[Fault, Folded] | None, OrNone] = None
    served: Annotated[list[OnErrorOmit[ServedVerdict]] | None, OrNone] = None


def without_lessons(trace: Trace) -> Trace:
    """Left in, our own lessons would come back as the run's evidence."""
    return replace(trace, steps=[replace(s, text=without_blocks(s.text)) for s in trace.steps])


def question(actor: Actor, outcome: str, served: Sequence[Lesson], trace: Trace) -> tuple[str, str]:
    """The system and the user message."""
    chinese = is_chinese(" ".join(trace.texts("user", "feedback") or trace.texts())[:4000])
    kind = "failure" if worth.went_wrong(trace, outcome) else "success"
    system = _prompts.render(
        f"{kind}.{'zh' if chinese else 'en'}.md",
        limit=actor.rules.max_lessons_per_run,
        scenes=[f"{slug}（{label}）" if chinese else slug for slug, label in actor.scenes.items()],
        served=served,
        has_reaction=kind == "failure" and len(trace.texts("user", "feedback")) > 1,
    )
    user = _prompts.render(
        "run.md",
        chinese=chinese,
        served=[" ".join(describe(lesson, chinese=chinese)) for lesson in served],
        trace=budget.render(trace),
        outcome=outcome,
    )
    return system, user


def _lenient_object(reply: Reply) -> dict[str, Any]:
    """The reply's JSON object, also when the model left out the wrapper or its last brace."""
    text = without_thoughts(reply.text).removeprefix("```json").strip("`\n ")
    if isinstance(bare := structured(text), list):
        return {"experiences": bare}
    return object_with(
        "experiences", text + "}" if text.endswith("]") and not reply.cut_off else text
    )


def read(reply: Reply) -> Answer:
    found = _lenient_object(reply)
    lessons = found["experiences"]
    lessons = [lessons] if isinstance(lessons, dict) else lessons
    if not isinstance(lessons, list) or not all(isinstance(item, dict) for item in lessons):
        raise UnreadableReply('The model\'s "experiences" is not a list of objects.')
    if lessons and not any(fields <= item.keys() for item in lessons for fields in _WHOLE):
        raise UnreadableReply('None of the model\'s lessons has a "problem" and a "right_action".')
    return Answer.model_validate(found | {"experiences": lessons})
