"""One form for a run, whichever way it was reported."""

import re
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from app.kit.redaction import redact, user_identifiers
from app.kit.text import as_text

Role = Literal["system", "user", "assistant", "tool", "log", "evaluation", "feedback", "gap"]

_ERROR_AT_START = re.compile(
    r"[\s\[(]{0,3}(?:(?:observation|result)[ \d]*: ?)?(?:\w*(?:error|exception)\b|tool invoke error|traceback"
    r"|failed|failure|fatal|invalid|could not|unable to|(?:http )?[45]\d\d [a-z]|错误|异常|失败)",
    re.I,
)
_ERROR_WITHIN = re.compile(
    r"""["'](?:error|errmsg|error_code)["']: ?(?!null|None|false|False|0\b|""|''|"ok"|\s)"""
    r"""|["'](?:status|success|ok)["']: ?["']?(?:error|fail|false)|["'](?:status_code|status|code)["']: ?[45]\d\d\b"""
    r"|\b(?:ERROR|FATAL|INCORRECT)\b|\w(?:Error|Exception): |\b[Tt]imed out\b"
    r"|\b[Tt]imeout\b(?![\"'=_:])|调用失败|请求失败|超时|报错",
)


def looks_like_error(text: str) -> bool:
    return bool(_ERROR_AT_START.match(text) or _ERROR_WITHIN.search(text))


def error_position(text: str) -> int:
    found = _ERROR_AT_START.match(text) or _ERROR_WITHIN.search(text)
    return found.start() if found else 0


@dataclass(frozen=True)
class Step:
    role: Role
    # For a tool: what it returned.
    text: str
    tool: str | None = None
    arguments: str | None = None
    error: bool = False
    number: int = 0


def tool_step(name: object, arguments: object, result: object, *, failed: bool = False) -> Step:
    text = as_text(result)
    return Step(
        "tool", text, as_text(name) or "tool", as_text(arguments), failed or looks_like_error(text)
    )


@dataclass(frozen=True)
class Trace:
    steps: list[Step] = field(default_factory=list)
    # How many steps the agent took, counted before any were cut.
    length: int = 0

    @property
    def task(self) -> str:
        """The user's request. In a conversation that opens with a greeting, the next turn."""
        asked = [step.text.strip() for step in self.steps if step.role == "user"]
        return next((text for text in asked if len(text.encode()) > 12), asked[0] if asked else "")

    @property
    def answer(self) -> str:
        return next((step.text for step in reversed(self.steps) if step.role == "assistant"), "")

    @property
    def tools(self) -> set[str]:
        return {step.tool for step in self.steps if step.tool}

    def texts(self, *roles: Role) -> list[str]:
        steps = (step for step in self.steps if not roles or step.role in roles)
        return [text for step in steps for text in (step.tool, step.arguments, step.text) if text]

    def redacted(self, *also_hide: str) -> "Trace":
        known = user_identifiers(self.texts()) | frozenset(also_hide)
        steps = [
            replace(
                step,
                text=redact(step.text, known),
                tool=step.tool and redact(step.tool),
                arguments=step.arguments and redact(step.arguments, known),
            )
            for step in self.steps
        ]
        return Trace(steps, self.length)

    def with_feedback(self, comment: str) -> "Trace":
        last = max((step.number for step in self.steps), default=0)
        return Trace([*self.steps, Step("feedback", comment, number=last + 1)], self.length)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Trace":
        return cls([Step(**step) for step in data["steps"]], data["length"])


def numbered(steps: list[Step], length: int) -> Trace:
    kept = [step for step in steps if step.text.strip() or step.tool]
    return Trace([replace(step, number=number) for number, step in enumerate(kept, 1)], length)
