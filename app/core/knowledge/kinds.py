"""What an item says: a class for each kind.

The API, a version and the index see every kind through one set of fields, a lesson's. So each
class says which of those its own fields stand for.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import sqlalchemy as sa

COMMON_FIELDS = ("problem", "wrong_action", "right_action", "tool", "parameters", "draft")

_ARGUMENTS = re.compile(r"\([^()]*\)")
# get_refund_status, or any name that is written as a call. A name before "=" is a parameter.
_TOOL_NAME = re.compile(r"\b(?:[a-z][a-z\d]*(?:_[a-z\d]+)+\b(?! ?=)|[a-z]+[A-Z]\w+(?=\(\)))", re.A)


@dataclass(frozen=True)
class Fact:
    kind: ClassVar = "fact"
    stands_for: ClassVar = {"text": ("problem", "right_action")}

    text: str

    @property
    def problem(self) -> str:
        return self.text

    @property
    def right_action(self) -> str:
        return self.text


@dataclass(frozen=True)
class Example:
    kind: ClassVar = "example"
    stands_for: ClassVar = {"question": ("problem",), "answer": ("right_action",)}

    question: str
    answer: str
    # The answer that it corrects, and what was wrong with that.
    draft: str | None = None
    wrong_action: str | None = None

    @property
    def problem(self) -> str:
        return self.question

    @property
    def right_action(self) -> str:
        return self.answer


@dataclass(frozen=True)
class Correction(Example):
    """An example that /refine made, and that is kept for it."""

    kind: ClassVar = "correction"


@dataclass(frozen=True)
class Lesson:
    kind: ClassVar = "lesson"
    stands_for: ClassVar[dict[str, tuple[str, ...]]] = {}

    problem: str
    right_action: str
    wrong_action: str | None = None
    tool: str | None = None
    parameters: dict[str, Any] | None = None


Body = Fact | Example | Lesson
KINDS: dict[str, type[Body]] = {x.kind: x for x in (Lesson, Correction, Fact, Example)}
# By kind: each of its fields, with the common ones that it stands for.
_FIELDS = {
    kind: {x.name: body.stands_for.get(x.name, (x.name,)) for x in fields(body)}
    for kind, body in KINDS.items()
}


def body_of(kind: str, common: Mapping[str, Any]) -> Body:
    own: dict[str, Any] = {name: common.get(names[0]) for name, names in _FIELDS[kind].items()}
    return KINDS[kind](**own)


def as_common(body: Body) -> dict[str, Any]:
    """Only the fields that its kind has."""
    return {x: getattr(body, name) for name, names in _FIELDS[body.kind].items() for x in names}


def tools_named(tool: str | None, *texts: str | None) -> list[str]:
    text = _ARGUMENTS.sub("()", " ".join(filter(None, texts)))
    return list(dict.fromkeys(filter(None, [tool, *_TOOL_NAME.findall(text)])))


class BodyColumn(sa.TypeDecorator[Body]):
    """As JSON, tagged with its kind."""

    impl = sa.JSON
    cache_ok = True

    def process_bind_param(self, value: Body | None, dialect: sa.Dialect) -> Any:
        return value and {"kind": value.kind} | {
            k: x for k, x in vars(value).items() if x is not None
        }

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> Body | None:
        return value and KINDS[value.pop("kind")](**value)

    def coerce_compared_value(self, op: Any, value: Any) -> Any:
        return self.impl_instance.coerce_compared_value(op, value)
