"""What the model is asked about a run, and the form of its reply."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BaseModel, OnErrorOmit, field_validator

from app.core.lessons.models import Item
from app.core.lessons.prompt import describe, without_blocks
from app.core.providers.asking import Prompt
from app.core.runs.verdicts import Bearing
from app.core.traces import budget
from app.core.traces.trace import Trace
from app.core.workspaces.actor import Actor
from app.features.reflection import worth
from app.features.reflection.checks import OrNone, StepNumber
from app.kit.inputs import Folded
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

    @field_validator("experiences", mode="before")
    @classmethod
    def _listed(cls, value: object) -> object:
        return [value] if isinstance(value, dict) else value

    @field_validator("experiences")
    @classmethod
    def _one_is_whole(cls, items: list[dict[str, Any]]) -> list[dict[str, Any]]:
        if items and not any(fields <= item.keys() for item in items for fields in _WHOLE):
            raise ValueError("none has all the fields of its kind")
        return items


def without_lessons(trace: Trace) -> Trace:
    """Left in, our own lessons would come back as the run's evidence."""
    return replace(trace, steps=[replace(s, text=without_blocks(s.text)) for s in trace.steps])


def question(actor: Actor, outcome: str, served: Sequence[Item], trace: Trace) -> Prompt:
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
    # The second look is the guard against what was planted in the run.
    return Prompt(system, user, temperature=0.2, tries=3, ignores_echoes=False)
