"""What the model is asked about a run, and how its reply is read."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from app.access.actor import Actor
from app.inputs import structured
from app.prompting import prompt
from app.providers.llm import Reply
from app.providers.replies import UnreadableReply, object_with, without_thoughts
from app.reflection import worth
from app.reflection.checks import ServedVerdict
from app.retrieval.prompt import describe, without_blocks
from app.text import is_chinese
from app.traces import budget
from app.traces.trace import Trace


@dataclass(frozen=True)
class Answer:
    lessons: list[dict[str, Any]]
    served: list[ServedVerdict]


def question(actor: Actor, trace: Trace, outcome: str, served: Sequence[Any]) -> tuple[str, str]:
    """The system and the user message."""
    chinese = is_chinese(" ".join(trace.texts("user", "feedback") or trace.texts())[:4000])
    kind = "failure" if worth.went_wrong(trace, outcome) else "success"
    # Left in, our own lessons would come back as the run's.
    unquoted = Trace([replace(step, text=without_blocks(step.text)) for step in trace.steps])
    system = prompt(
        f"reflection/prompts/{kind}.{'zh' if chinese else 'en'}.md",
        limit=actor.rules.max_lessons_per_run,
        scenes=[f"{slug}（{label}）" if chinese else slug for slug, label in actor.scenes.items()],
        served=served,
    )
    user = prompt(
        "reflection/prompts/run.md",
        chinese=chinese,
        served=[" ".join(describe(lesson, chinese=chinese)) for lesson in served],
        trace=budget.render(budget.fit(unquoted, actor.rules.trace_token_budget)),
        outcome=outcome,
    )
    return system, user


def _lenient_object(reply: Reply) -> dict[str, Any]:
    """Models leave out the wrapper, or its last brace. A list that was closed is still whole."""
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
    if lessons and not any("right_action" in item and "problem" in item for item in lessons):
        raise UnreadableReply('None of the model\'s lessons has a "problem" and a "right_action".')
    served = []
    with suppress(ValueError, TypeError):
        served = [ServedVerdict.model_validate(item) for item in found.get("served") or []]
    return Answer(lessons, served)
