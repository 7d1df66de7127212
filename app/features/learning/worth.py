"""Whether a run is worth the tokens of a reflection."""

import re
from enum import Enum

from app.core.traces.trace import Trace
from app.core.workspaces.rules import Rules
from app.features.feedback import reader
from app.kit.messages import say
from app.kit.text import draw, fold

_FAILED_EVALUATION = re.compile(
    r"""^\W*(?:fail|incorrect|wrong|false|失败|错误|不通过|未通过)|["'](?:passed|success)["']: ?["']?false"""
)


class Sign(Enum):
    """What shows that a run went wrong, in words for its reflection."""

    FAILURE = say("The run failed.")
    REVISION = say("A revision improved the answer.")
    EVALUATION = say("The run failed its evaluation.")
    TOOL_ERROR = say("A tool call failed and was not made good.")
    COMPLAINT = say("The user complained of an answer.")
    COMMENT = say("The user commented on the answer.")


def has_comment(trace: Trace) -> bool:
    """People seldom comment on an answer that was right. The reader sorts out those who do."""
    return not all(map(reader.is_courtesy, trace.texts("feedback")))


def has_error(trace: Trace) -> bool:
    return any(step.error for step in trace.own_steps)


def went_wrong(trace: Trace, outcome: str) -> Sign | None:
    if outcome == "failure":
        return Sign.FAILURE
    if outcome == "corrected":
        return Sign.REVISION
    if outcome == "unknown":
        if any(_FAILED_EVALUATION.search(fold(text)) for text in trace.texts("evaluation")):
            return Sign.EVALUATION
        last_calls = {step.tool: step for step in trace.own_steps if step.tool}
        if any(step.error for step in last_calls.values()):
            return Sign.TOOL_ERROR
        if reader.last_in(trace):
            return Sign.COMPLAINT
    return Sign.COMMENT if has_comment(trace) else None


def decide(
    trace: Trace, sign: Sign | None, rules: Rules, *, sample_key: str, force: bool
) -> tuple[bool, str]:
    """Whether to reflect, and why. The sample goes by hash, so that retries agree."""
    if force:
        return True, say("The caller asked for it.")
    if sign:
        return True, sign.value
    if trace.length > rules.reflect_above_steps:
        return True, say("The run took more than {steps} steps.", steps=rules.reflect_above_steps)
    if draw("sample", sample_key) < rules.reflect_sample_rate:
        return True, say("The run fell in the sample.")
    return False, say(
        "The run did not fail, took at most {steps} steps and is not in the {rate:.0%} sample.",
        steps=rules.reflect_above_steps,
        rate=rules.reflect_sample_rate,
    )
