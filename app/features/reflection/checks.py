"""Reads a lesson as a model wrote it, and says when it is not worth keeping."""

import re
from typing import Any

from pydantic import Field, field_validator

from app.core.lessons import gate
from app.core.lessons.schemas import LessonContent, Trigger
from app.core.traces.trace import Trace
from app.kit.inputs import Input
from app.kit.terms import keywords
from app.kit.text import as_text, fold

MAX_WRITTEN_TRIGGERS = 3

# Words that advice can be made of without saying anything.
_EMPTY_ENGLISH = keywords(
    """always be more very careful carefully cautious thorough thoroughly attentive pay close closer attention
    next time future in make sure ensure double check double-check verify validate review test properly correctly
    correct accurate accurately accuracy better best improve improved quality try harder again avoid mistakes errors
    handle handling responses response answers answer results output outputs input inputs data information work
    everything all any every things details before after responding answering proceeding sending giving using use
    provide give clear clearly complete relevant helpful appropriate appropriately user users user's request requests
    question understand needs think step follow practices instructions not don't never agent assistant gracefully
    right good well first them their they tool tools read consider context when extra take care keep mind communicate
    always additional specific detailed"""
).keys()
_EMPTY_CHINESE = re.compile(
    "下次|下一次|以后|今后|之后|之前|一定|务必|必须|应该|应当|需要|始终|总是|尽量|更加|仔细|认真|小心|谨慎|细心|注意|留意|用心"
    "|检查|验证|校验|核对|确认|确保|保证|提高|提升|改进|改善|优化|加强|避免|减少|错误|出错|犯错|准确性?|正确性?|质量|完整|清晰"
    "|回答|回复|答案|结果|响应|输出|输入|内容|信息|数据|问题|用户|需求|意图|理解|处理|思考|所有|一些|一点|细节|进行|提供|充分|返回"
    "|[要更再先多地得并和在时前后对好点些做不]"
)
_ONE_OCCASION = re.compile(
    r"\[(?:email|phone|id_number|card|user_id|secret)\]|#[a-z]?\d{5,}|(?<![\w.])[a-z]{0,3}\d{7,}|[\u4e00-\u9fff]\d{7,}"
    r"|\b[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-"
)
_NAME = r"[a-z][a-z0-9]*(?:_[a-z0-9]+)+"
_TOOL_MENTION = re.compile(
    rf"(?<![a-z0-9_])(?:({_NAME})(?:\(|`? ?(?:tool|工具))|(?:call|calling|invoke|调用) ?(?:the )?[`'\"]?({_NAME}))"
)
_TRANSIENT = re.compile(
    r"time.?out|timed out|\b(?:429|50[234])\b|unavailable|rate.?limit|too many requests|bad gateway"
    r"|connection (?:reset|refused|error)|temporar|超时|暂时|不可用|限流|繁忙"
)


class Written(LessonContent):
    """A model's lesson. What is optional and malformed is left out; it doesn't sink the lesson."""

    triggers: list[Trigger] = Field(default_factory=list)
    step: int | None = Field(None, ge=1, le=10**9)

    @field_validator("confidence", mode="before")
    @classmethod
    def _as_a_share(cls, value: Any) -> float | None:
        words = {"high": 0.75, "medium": 0.6, "low": 0.4, "高": 0.75, "中": 0.6, "低": 0.4}
        text = fold(as_text(value))
        if not (number := re.match(r"\d*\.?\d+", text)):
            return words.get(text)
        share = float(number[0])
        return min(share / (100 if share > 10 or "%" in text else 10 if share > 1 else 1), 1)

    @field_validator(
        "scene",
        "wrong_action",
        "source_query",
        "domain",
        "tool",
        "parameters",
        "run_id",
        "triggers",
        "step",
        mode="wrap",
    )
    @classmethod
    def _or_default(cls, value: Any, validate: Any, info: Any) -> Any:
        default = cls.model_fields[info.field_name].get_default(call_default_factory=True)
        try:
            is_placeholder = isinstance(value, str) and fold(value) in ("none", "null", "n/a", "无")
            return default if is_placeholder else validate(value)
        except ValueError:
            return default


class ServedVerdict(Input):
    """The model's verdict on whether a served lesson had to do with the run."""

    lesson: int
    relevant: bool


def is_vague(advice: str) -> bool:
    return not keywords(_EMPTY_CHINESE.sub(" ", advice)).keys() - _EMPTY_ENGLISH


def is_for_one_occasion(text: str) -> bool:
    return bool(_ONE_OCCASION.search(fold(text)))


def reason_to_drop(lesson: Written, trace: Trace) -> str | None:
    advice = fold(lesson.right_action)
    if is_vague(advice):
        return "It is vague: it names no tool, parameter or check."
    if is_for_one_occasion(f"{lesson.problem} {advice}"):
        return "It is tied to one occasion: it names a particular order, person or id."
    seen = fold(" ".join(trace.texts()))
    named = [first or second for first, second in _TOOL_MENTION.findall(advice)]
    for tool in filter(None, [lesson.tool, *named]):
        if fold(tool) not in seen:
            return f"It names the tool {tool}, which is not in the trace."
    if gate.avoids_action(advice) and _only_passing_faults(trace):
        return "It shuns a tool over a time-out or an outage, which says nothing about the tool."
    return None


def _only_passing_faults(trace: Trace) -> bool:
    errors = [fold(step.text) for step in trace.steps if step.error]
    return bool(errors) and all(map(_TRANSIENT.search, errors))


def suspicions(lesson: Written, trace: Trace) -> list[str]:
    """Reasons for review that only the trace reveals."""
    advice, mistake = fold(lesson.right_action), fold(lesson.wrong_action or "")
    flaky = {
        fold(s.tool) for s in trace.steps if s.tool and s.error and _TRANSIENT.search(fold(s.text))
    }
    found = {
        "planted": any(map(gate.gives_orders, trace.texts("user", "tool", "log", "feedback"))),
        # "Wrong: called X. Right: answer from memory" bans X without saying "never".
        "avoids_action": any(tool in mistake and tool not in advice for tool in flaky)
        and not re.search("retry|again|重试", advice),
    }
    return [code for code, applies in found.items() if applies]
