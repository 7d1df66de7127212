"""Dify's metadata conditions."""

import operator
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, TypeAdapter, model_validator

from app.kit.inputs import Folded, Input, is_blank, structured
from app.kit.text import as_text, fold

_MOMENT = TypeAdapter(datetime)


def _text(value: Any) -> str:
    return fold(as_text(value))


def _choices(value: Any) -> set[str]:
    value = structured(value)
    return {_text(item) for item in (value if isinstance(value, list) else _text(value).split(","))}


def _number(value: Any) -> float:
    return value.timestamp() if isinstance(value, datetime) else float(value)


def _moment(value: Any) -> datetime:
    moment = _MOMENT.validate_python(value)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _equal(ours: Any, theirs: Any) -> bool:
    try:
        return _number(ours) == _number(theirs)
    except (ValueError, TypeError):
        return _text(ours) == _text(theirs)


_TESTS: dict[str, Callable[[Any, Any], bool]] = {
    "contains": lambda ours, theirs: _text(theirs) in _text(ours),
    "start with": lambda ours, theirs: _text(ours).startswith(_text(theirs)),
    "end with": lambda ours, theirs: _text(ours).endswith(_text(theirs)),
    "is": _equal,
    "=": _equal,
    "in": lambda ours, theirs: _text(ours) in _choices(theirs),
    "empty": lambda ours, _: is_blank(ours),
}
_NEGATED = {
    "not contains": "contains",
    "is not": "is",
    "≠": "=",
    "not in": "in",
    "not empty": "empty",
}
_ORDERS: dict[str, tuple[Callable[[Any], Any], Callable[[Any, Any], bool]]] = {
    ">": (_number, operator.gt),
    "<": (_number, operator.lt),
    "≥": (_number, operator.ge),
    "≤": (_number, operator.le),
    "before": (_moment, operator.lt),
    "after": (_moment, operator.gt),
}


class Condition(Input):
    # Older versions of Dify's docs show a list of names.
    name: Annotated[
        list[str], BeforeValidator(lambda name: [name] if isinstance(name, str) else name)
    ]
    comparison_operator: str
    value: Any = None

    @model_validator(mode="after")
    def _is_answerable(self) -> Self:
        if self.comparison_operator not in {*_TESTS, *_NEGATED, *_ORDERS}:
            raise ValueError(
                f"use one of the operators {', '.join([*_TESTS, *_NEGATED, *_ORDERS])}"
            )
        if self.comparison_operator in _ORDERS:
            try:
                _ORDERS[self.comparison_operator][0](self.value)
            except (ValueError, TypeError, OverflowError):
                raise ValueError(
                    "this operator needs a number, or a date for before and after"
                ) from None
        return self

    def holds(self, metadata: Mapping[str, Any]) -> bool:
        return any(self._holds_for(metadata.get(name)) for name in self.name)

    def _holds_for(self, ours: Any) -> bool:
        name = self.comparison_operator
        if name not in _ORDERS:
            return _TESTS[_NEGATED.get(name, name)](ours, self.value) != (name in _NEGATED)
        convert, compare = _ORDERS[name]
        try:
            return compare(convert(ours), convert(self.value))
        except (ValueError, TypeError):
            return False


class Conditions(Input):
    logical_operator: Annotated[Literal["and", "or"], Folded] = "and"
    conditions: list[Condition] = Field(default_factory=list, max_length=50)

    def hold(self, metadata: Mapping[str, Any]) -> bool:
        combine = any if self.logical_operator == "or" and self.conditions else all
        return combine(condition.holds(metadata) for condition in self.conditions)
