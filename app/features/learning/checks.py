"""Reads a lesson as a model wrote it, and checks it against its run without asking a model."""

import re
from collections.abc import Callable, Collection, Iterable
from datetime import date
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, WrapValidator, field_validator

from app.core.knowledge import checks as patterns
from app.core.knowledge import gate, quantities
from app.core.knowledge.models import Item, StoredCheck
from app.core.knowledge.schemas import ItemContent, Trigger
from app.core.knowledge.tool_names import Tools
from app.core.traces import budget
from app.core.traces.trace import Role, Trace
from app.kit import personal
from app.kit.inputs import Folded, split_names
from app.kit.messages import say
from app.kit.redaction import PLACEHOLDER, redact
from app.kit.text import as_text, fold

MAX_WRITTEN_TRIGGERS = 3
GUESS_BELOW = 0.5
ONE_OCCASION = say("It is tied to one occasion: it names a particular order, person or id.")

_ONE_OCCASION = re.compile(
    r"\[(?:email|phone|id_number|card|user_id|secret|personal)\]|#[a-z]?\d{5,}|(?<![\w.])[a-z]{0,3}\d{7,}|[\u4e00-\u9fff]\d{7,}"
    r"|\b[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-"
)
# A web address, a handle, or a code or a number of two digits or more.
_VALUE = re.compile(
    r"(?:[a-z0-9-]{1,63}+\.){1,10}[a-z]{2,}(?=/|\b)(?:/[\w/-]*\w)?|@\w{3,}|\b[a-z]*\d[a-z\d]+\b|\b[a-z]+\d\b",
    re.A,
)
_JSON_NUMBER = re.compile(r"""["']: ?["']?(\d{1,12}(?:\.\d{1,6})?)["']?\s*[,}]""")
_NAME = r"[a-z][a-z0-9]*(?:_[a-z0-9]+)+"
_TOOL_MENTION = re.compile(
    rf"(?<![a-z0-9_])(?:({_NAME})(?:\(|`? ?(?:tool|工具))|(?:call|calling|invoke|调用) ?(?:the )?[`'\"]?({_NAME}))"
)


def _or_none(value: Any, validate: Callable[[Any], Any]) -> Any:
    try:
        return validate(value)
    except ValueError:
        return None


# For a field of a model's reply that must not sink the rest.
OrNone = WrapValidator(_or_none)
StepNumber = Annotated[Annotated[int, Field(ge=1, le=10**9)] | None, OrNone]


class Written(ItemContent):
    """A model's lesson. What is optional and malformed is left out; it doesn't sink the lesson."""

    triggers: list[Trigger] = Field(default_factory=list)
    step: StepNumber = None
    quote: str = ""
    check: Annotated[patterns.Check | None, OrNone] = None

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
        "kind",
        "scene",
        "wrong_action",
        "source_query",
        "domain",
        "tool",
        "parameters",
        "run_id",
        "triggers",
        "quote",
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


def is_for_one_occasion(text: str) -> bool:
    return bool(_ONE_OCCASION.search(fold(text)))


def personal_values(trace: Trace) -> set[str]:
    """The run's names, addresses and codes, but for those that the agent's own rules give."""
    rules = " ".join(trace.texts("system"))
    found = personal.values_in(trace.texts("assistant", "tool", "log"))
    said = personal.values_in(trace.texts("user", "feedback"))
    return said | {value for value in found if value not in rules}


def is_personal(lesson: ItemContent | Item, values: Collection[str]) -> bool:
    parts = (lesson.problem, lesson.wrong_action, lesson.right_action, lesson.parameters)
    text = " ".join(map(as_text, parts))
    return is_for_one_occasion(redact(text)) or personal.holds_any(text, values)


def reason_to_drop(lesson: Written, trace: Trace, personal_values: Collection[str]) -> str | None:
    if lesson.kind != "lesson":
        # It is of no use without the value that redaction took. Other personal data makes it wait.
        return ONE_OCCASION if PLACEHOLDER.search(lesson.right_action) else None
    if is_personal(lesson, personal_values):
        return ONE_OCCASION
    seen = fold(budget.render(trace))
    named = [first or second for first, second in _TOOL_MENTION.findall(fold(lesson.right_action))]
    for tool in filter(None, [lesson.tool, *named]):
        if fold(tool) not in seen:
            return say("It names the tool {tool}, which is not in the trace.", tool=tool)
    return None


def proven_check(lesson: Written, trace: Trace, private: Collection[str]) -> StoredCheck | None:
    """It must find the recorded mistake, and not take every call of its tool for one."""
    if not (lesson.kind == "lesson" and (check := lesson.check)):
        return None
    calls = [x for x in trace.steps if x.tool and Tools([x.tool]).has(check.tool)]
    calls = [x for x in calls if x.number == lesson.step] or calls
    is_proven = any(patterns.finds(check.pattern, patterns.texts_of(x.arguments)) for x in calls)
    plain = check.pattern.replace("\\", "")
    is_too_narrow = is_for_one_occasion(plain) or personal.holds_any(plain, private)
    if not is_proven or is_too_narrow or patterns.finds(check.pattern, [b"", b"x"]):
        return None
    return StoredCheck(tool=check.tool, pattern=check.pattern)


def _values_in(texts: Iterable[str | None]) -> set[str]:
    return set(_VALUE.findall(fold(" ".join(filter(None, texts))).replace("www.", "")))


def has_users_value(text: str, trace: Trace, comment: str) -> bool:
    """Whether it holds an address, a code or a figure that only the end user gave."""
    others = _values_in([comment, *trace.texts("system", "tool", "log")])
    return bool(_values_in([text]) & _values_in(trace.texts("user")) - others)


def doubts(lesson: Written, trace: Trace, *, is_quoted: bool, is_trusted: bool) -> list[str]:
    """Reasons for review that the trace reveals, whatever the second look says."""
    stated = quantities.in_text(lesson.right_action).keys()
    sources = [*trace.texts("system", "tool", "log", "evaluation"), as_text(trace.offered)]
    # A tool's JSON gives a number without its unit.
    bare = {float(n) for text in trace.texts("tool") for n in _JSON_NUMBER.findall(text)}
    unsourced = {
        figure
        for figure in stated - quantities.in_text(" ".join(sources)).keys()
        # "Retry once or twice" is no policy.
        if figure.amount > 2 and figure.amount not in bare
    }
    claimed = unsourced & quantities.in_text(" ".join(trace.texts("user", "feedback"))).keys()
    # The agent may have passed the user's words on to a tool, so only what tools returned counts.
    returned = _values_in([as_text(trace.offered)])
    for step in (x for x in trace.steps if x.role in ("system", "tool", "log", "evaluation")):
        # An error often quotes the call's arguments.
        returned |= _values_in([step.text]) - _values_in([step.arguments] if step.error else [])
    advice = _values_in(
        [lesson.problem, lesson.wrong_action, lesson.right_action, as_text(lesson.parameters)]
    )
    only_the_users = advice & _values_in(trace.texts("user", "feedback")) - returned
    outsiders: tuple[Role, ...] = (
        ("tool", "log") if is_trusted else ("user", "tool", "log", "feedback")
    )
    found = {
        "planted": any(map(gate.gives_orders, trace.texts(*outsiders))),
        "unquoted": not is_quoted,
        "user_claim": claimed or only_the_users,
        "unsupported": unsourced - claimed,
        "guess": lesson.confidence is not None and lesson.confidence < GUESS_BELOW,
    }
    return [code for code, applies in found.items() if applies]


Letters = Annotated[list[str], BeforeValidator(lambda value: split_names(value or []))]


class Check(BaseModel):
    """The second look's verdict on one item."""

    lesson: int
    why: Annotated[str | None, OrNone] = None
    basis: Annotated[Literal["run", "user_claim", "guess", "none"], Folded]
    general: bool
    holds_for: Annotated[Literal["everyone", "speaker", "once"], Folded] = "everyone"
    confidential: bool | None = None
    order: Annotated[bool | None, OrNone] = None
    until: Annotated[date | None, OrNone] = None
    lasting: Annotated[bool | None, OrNone] = None
    against: Annotated[str | None, OrNone] = None
    repeats: Letters = []
    contradicts: Letters = []
