"""Whether a run is worth the tokens of a reflection."""

import re

from app.core.traces.trace import Trace
from app.core.workspaces.rules import Rules
from app.features.feedback import complaints
from app.kit.messages import say
from app.kit.text import draw, fold

_FAILED_EVALUATION = re.compile(
    r"""^\W*(?:fail|incorrect|wrong|false|失败|错误|不通过|未通过)|["'](?:passed|success)["']: ?["']?false"""
)
COMMENTED = say("The user commented on the answer.")
COMPLAINED = say("The user complained of an answer.")


def has_comment(trace: Trace) -> bool:
    """People seldom comment on an answer that was right. The reader sorts out those who do."""
    return not all(map(complaints.is_courtesy, trace.texts("feedback")))


def went_wrong(trace: Trace, outcome: str) -> str | None:
    if outcome == "failure":
        return say("The run failed.")
    if outcome == "corrected":
        return say("A revision improved the answer.")
    if outcome == "unknown":
        if any(_FAILED_EVALUATION.search(fold(text)) for text in trace.texts("evaluation")):
            return say("The run failed its evaluation.")
        last_calls = {step.tool: step for step in trace.own_steps if step.tool}
        if any(step.error for step in last_calls.values()):
            return say("A tool call failed and was not made good.")
        if complaints.last_in(trace):
            return COMPLAINED
    return COMMENTED if has_comment(trace) else None


def decide(
    trace: Trace, outcome: str, rules: Rules, *, sample_key: str, force: bool
) -> tuple[bool, str]:
    """Whether to reflect, and why. The sample goes by hash, so that retries agree."""
    if force:
        return True, say("The caller asked for it.")
    if reason := went_wrong(trace, outcome):
        return True, reason
    if trace.length > rules.reflect_above_steps:
        return True, say("The run took more than {steps} steps.", steps=rules.reflect_above_steps)
    if draw("sample", sample_key) < rules.reflect_sample_rate:
        return True, say("The run fell in the sample.")
    return False, say(
        "The run did not fail, took at most {steps} steps and is not in the {rate:.0%} sample.",
        steps=rules.reflect_above_steps,
        rate=rules.reflect_sample_rate,
    )
