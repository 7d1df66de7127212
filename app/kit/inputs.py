"""Reads values as people, workflows and models write them, Python literals among them."""

import ast
import io
import json
import math
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    StringConstraints,
    ValidationInfo,
    WrapValidator,
    field_validator,
    model_validator,
)

from app.kit import numbers
from app.kit.errors import Invalid, TooLarge
from app.kit.messages import Message, say, worded
from app.kit.priority import yielding
from app.kit.text import as_text, fold, shorten, storable

_TOKEN = re.compile(
    r"""(?P<text>[bu]?(?:'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+"))"""
    r"|(?P<word>[\w.+-]++)(?P<is_key>(?=\s*+:))?"
    r"""|,(?=\s*+[\])}])|[()]|(?P<unclosed>['"].*)""",
    re.S,
)
_IN_JSON = {"True": "true", "False": "false", "None": "null", "(": "[", ")": "]", ",": ""}
MAX_DEPTH = 64
TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep"
# Each takes some hundred bytes once it is parsed, though `[],` is three.
MAX_CONTAINERS = 500_000

Outcome = Literal["success", "failure", "unknown"]
_OUTCOME_WORDS = {
    "success": "success succeeded successful ok pass passed like liked good true 成功 点赞 满意",
    "failure": "failure failed fail error dislike disliked bad false 失败 点踩 不满意 错误",
    "unknown": "unknown none null stopped partial-succeeded 未知",
}
_REMEDIES = {
    "greater_than": say("It must be more than {gt:g}."),
    "greater_than_equal": say("It must be at least {ge:g}."),
    "less_than_equal": say("It must be at most {le:g}."),
    "string_too_long": say("It may have at most {max_length} characters."),
    "too_long": say("It may have at most {max_length} entries."),
    "int": say("It must be a whole number."),
    "float": say("It must be a number."),
    "dict": say('It must be a JSON object, such as {"limit": 10}.'),
    "literal_error": say("Pick one of the choices."),
}
_DATE = re.compile(r"(\d{4})[-/.年](\d\d?)[-/.月](\d\d?)日?(?:(?:(?<=日)| )(\d\d?)(:[\d:+z-]+))?")
_OUTCOMES = {word: name for name, words in _OUTCOME_WORDS.items() for word in words.split()}


def _converted(token: re.Match[str]) -> str:
    if text := token["text"]:
        is_plain = "\\" not in text and text[0] in "'\""
        return json.dumps(
            text[1:-1] if is_plain else str(ast.literal_eval(text)), ensure_ascii=False
        )
    if token["unclosed"]:
        raise ValueError("a quotation is never closed")
    return f'"{token[0]}"' if token["is_key"] is not None else _IN_JSON.get(token[0], token[0])


def as_json(literal: str) -> str:
    """What is no literal raises ValueError or SyntaxError, or else gives no valid JSON."""
    converted, position = io.StringIO(), 0
    with warnings.catch_warnings(action="ignore"):
        for token in yielding(_TOKEN.finditer(literal)):
            converted.write(literal[position : token.start()] + _converted(token))
            position = token.end()
    return converted.getvalue() + literal[position:]


def clean(value: Any, depth: int = 0, *, text: Callable[[str], str] = storable) -> Any:
    """Make parsed data safe to store as JSON on either database. `text` does so for a string."""
    if depth > MAX_DEPTH:
        raise ValueError(TOO_DEEP)
    match value:
        case str():
            return text(value)
        case dict():
            return {
                storable(str(key)): clean(item, depth + 1, text=text) for key, item in value.items()
            }
        case list() | tuple():
            return [clean(item, depth + 1, text=text) for item in value]
        case float():
            return value if math.isfinite(value) else str(value)
        case int() | None:
            return value
    return str(value)


def refuse_crowded(data: bytes | str) -> None:
    marks: Any = "[{" if isinstance(data, str) else b"[{"
    if len(data) > MAX_CONTAINERS and sum(map(data.count, marks)) > MAX_CONTAINERS:
        raise TooLarge(
            say("It has over {count} lists and objects.", count=MAX_CONTAINERS),
            "Send less at a time.",
            field="body",
        )


def structured(value: Any) -> Any:
    """Parse text that holds JSON or, as Dify renders arrays of objects, a Python literal."""
    if not isinstance(value, str) or not value.lstrip().startswith(("[", "{")):
        return value
    refuse_crowded(value)
    with suppress(ValueError, RecursionError):
        return clean(json.loads(value, strict=False))
    with suppress(ValueError, SyntaxError, RecursionError):
        return clean(json.loads(as_json(value), strict=False))
    return value


def fields_of(value: Any) -> dict[str, Any]:
    """The value, or the text that holds it, as an object. Anything else has no fields."""
    value = structured(value)
    return value if isinstance(value, dict) else {}


def first_of(fields: Mapping[str, Any], *names: str) -> Any:
    """The value of the first of these fields that has one."""
    return next((fields[name] for name in names if fields.get(name) not in (None, "")), None)


def is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _outcome(value: object) -> str:
    if outcome := _OUTCOMES.get(fold(str(value))):
        return outcome
    raise ValueError("must be success, failure or unknown")


def split_names(value: object) -> object:
    value = structured(value)
    return re.findall(r"[^\s,;，；、]+", value) if isinstance(value, str) else value


def join_names(names: list[str] | None) -> str:
    """Text that `split_names` reads back: JSON, if the list is empty or a name has a space."""
    plain = ", ".join(names or ())
    return plain if names and split_names(plain) == names else as_text(names)


def _lines(value: object) -> object:
    value = structured(value)
    return (
        [line for line in value.splitlines() if line.strip()] if isinstance(value, str) else value
    )


def _with_time(value: object, if_missing: str) -> object:
    """Reads a date in the ways that people and spreadsheets write one."""
    if not isinstance(value, str) or not (date := _DATE.fullmatch(fold(value))):
        return value
    year, month, day, hour, rest = date.groups()
    time = f"{int(hour):02}{rest.upper()}" if hour else if_missing
    return f"{year}-{int(month):02}-{int(day):02}T{time}"


def _in_utc(time_if_missing: str, value: object, read: Callable[[object], datetime]) -> datetime:
    with suppress(ValueError):
        moment = read(_with_time(value, time_if_missing))
        # A spreadsheet's day number, such as 46387, would be read as seconds since 1970.
        if 2000 < moment.year < 2999:
            return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    raise ValueError(say("must be a date with the year first, such as 2030-12-31"))


Beginning = Annotated[datetime, WrapValidator(partial(_in_utc, "00:00:00"))]
Deadline = Annotated[datetime, WrapValidator(partial(_in_utc, "23:59:59"))]
OneALine = BeforeValidator(_lines)
AnyOutcome = Annotated[Outcome, BeforeValidator(_outcome)]
Names = Annotated[list[str], BeforeValidator(split_names)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
AnyText = Annotated[str, BeforeValidator(as_text)]
Structured = BeforeValidator(structured)
Folded = BeforeValidator(lambda value: fold(value) if isinstance(value, str) else value)
Share = BeforeValidator(lambda value: numbers.read(value, is_share=True))


class Input(BaseModel):
    """A blank field counts as left out: forms and Dify's tools can't leave one out."""

    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)
    # Fields for which a blank means "remove the value".
    clearable: ClassVar[frozenset[str]] = frozenset()

    @model_validator(mode="before")
    @classmethod
    def _drop_blanks(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        cleared = dict.fromkeys(cls.clearable & data.keys())
        return cleared | {name: value for name, value in data.items() if not is_blank(value)}


class InputWithNumbers(Input):
    """People type its numbers, as in "2,000,000"."""

    @field_validator("*", mode="before")
    @classmethod
    def _read_number(cls, value: object, info: ValidationInfo) -> object:
        kind = cls.model_fields[str(info.field_name)].annotation
        is_whole = kind in (int, int | None)
        return numbers.read(value, is_whole=is_whole) if is_whole or kind is float else value


def example(**fields: object) -> ConfigDict:
    """The request that the API docs offer to try."""
    extra: dict[str, Any] = {"examples": [fields]}
    return ConfigDict(json_schema_extra=extra)


def invalid(errors: Sequence[Mapping[str, Any]]) -> Invalid:
    """The first of pydantic's complaints, in our words."""
    error = errors[0]
    path = [str(part) for part in error["loc"]]
    field = shorten(
        ".".join(
            path[1:]
            if path[:1] in (["body"], ["query"], ["path"], ["header"]) and path[1:]
            else path
        ),
        100,
    )
    if error["type"] == "missing":
        return Invalid("It is missing or empty.", "Give it a value.", field=field or "body")
    if error["type"] == "extra_forbidden":
        return Invalid(
            "There is no such field here.", "Check its spelling against /docs.", field=field
        )
    return Invalid("This value can't be used.", _remedy(error), field=field or "body")


def _remedy(error: Mapping[str, Any]) -> str:
    """Programs get pydantic's own words. The code words the same for people."""
    message = str(error["msg"]).removeprefix("Value error, ").removeprefix("Input ")
    context, kind = (
        error.get("ctx", {}),
        error["type"].removesuffix("_type").removesuffix("_parsing"),
    )
    own = next(iter(getattr(context.get("error"), "args", ())), None)
    plain = own if isinstance(own, Message) else _REMEDIES.get(kind, say("Check its form."))
    limits = {name: value for name, value in context.items() if isinstance(value, int | float)}
    return worded(
        f"{message[:1].upper()}{message[1:]}.", plain.code, {**limits, **plain.parameters}
    )
