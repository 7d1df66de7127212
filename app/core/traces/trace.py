"""One form for a run, whichever way it was reported."""

import hashlib
import json
import re
import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import asdict, astuple, dataclass, field, replace
from functools import partial
from itertools import takewhile
from typing import Any, Literal

from cachetools import LRUCache, cached

from app.kit import windows
from app.kit.priority import yielding
from app.kit.redaction import possibly_in, redact, user_identifiers
from app.kit.text import as_text, shorten

Role = Literal["system", "user", "assistant", "tool", "log", "evaluation", "feedback", "gap"]
# In place of the user's message, which every run begins with.
NOT_KEPT = "[not kept]"

MAX_REASONING_CHARS = 10_000
REMEMBERED_CHARS, REMEMBERED_TEXTS = 8_000_000, 30_000
# The other fields are stored only when in use, so that a run keeps its digest across versions.
_ALWAYS = ("steps", "length")
_ERROR_AT_START = re.compile(
    r"[\s\[(]{0,3}(?:(?:observation|result)[ \d]*: ?)?(?:\w*(?:error|exception)\b|tool invoke error|traceback"
    r"|failed|failure|fatal|invalid|could not|unable to|(?:http )?[45]\d\d [a-z]|错误|异常|失败)",
    re.I,
)
_ERROR_WITHIN = re.compile(
    # Looking at the first character alone passes over most places several times as fast.
    r"""(?=["'EFITt超报调请])(?:"""
    r"""["'](?:error|errmsg|error_code)["']: ?(?!null|None|false|False|0\b|""|''|"ok"|\s)"""
    r"""|["'](?:status|success|ok)["']: ?["']?(?:error|fail|false)|["'](?:status_code|status|code)["']: ?[45]\d\d\b"""
    r"|\b(?:ERROR|FATAL|INCORRECT)\b|(?<=\w)(?:Error|Exception): |\b[Tt]imed out\b"
    # As a noun it tells of a failure only where the text ends on it, or says how long it took.
    r"|(?:\b[Tt]imeout|超时|报错)(?=[.!。！\"'}\s]*$| after \d|[,，：]| of \d+ ?m?s exceeded)|调用失败|请求失败)",
)

# A data URL, or any other long run of base64.
_ENCODED = re.compile(r"(?:data:([\w/+.-]{1,60});base64,)?(?<![\w+/])[A-Za-z0-9+/]{200,}=*", re.A)


def _named(encoded: re.Match[str]) -> str:
    sample = encoded[0][:1000]
    is_mixed = sample != sample.lower() and sample != sample.upper() and not sample.isalpha()
    return f"[{encoded[1] or 'binary data'}]" if encoded[1] or is_mixed else encoded[0]


def without_attachments(text: str) -> str:
    is_prose = max(map(len, text.split()), default=0) < 200
    return text if is_prose else windows.sub(_ENCODED, _named, text)


def _fingerprint(text: str, *rest: object) -> tuple[object, ...]:
    """A cache's key that keeps no unredacted text."""
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest(), *rest


# A history comes again with each call, and is searched only once.
@cached(LRUCache(REMEMBERED_TEXTS), key=_fingerprint, lock=threading.Lock())
def _user_ids_in(text: str) -> frozenset[str] | None:
    return user_identifiers([without_attachments(text)]) or None


def user_ids_in(texts: Iterable[str]) -> frozenset[str]:
    return frozenset[str]().union(*filter(None, map(_user_ids_in, yielding(texts))))


@cached(
    LRUCache(REMEMBERED_CHARS, getsizeof=lambda text: len(text or "") + 200),
    key=_fingerprint,
    lock=threading.Lock(),
)
def _changed(text: str, user_ids: frozenset[str]) -> str | None:
    """None for the many texts that stay as they are, which so take no room."""
    return None if (changed := redact(without_attachments(text), user_ids)) == text else changed


def hidden(text: str, user_ids: frozenset[str] = frozenset()) -> str:
    """Without personal data, secrets and encoded attachments."""
    return _changed(text, possibly_in(text, user_ids)) or text


def _first_error(text: str) -> re.Match[str] | None:
    return _ERROR_AT_START.match(text) or windows.search(_ERROR_WITHIN, text)


@cached(LRUCache(REMEMBERED_TEXTS), key=_fingerprint, lock=threading.Lock())
def looks_like_error(text: str) -> bool:
    return bool(_first_error(text))


def error_position(text: str) -> int:
    found = _first_error(text)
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
    # A JSON object with what a provider wants back with a tool call, such as its reasoning.
    native: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if name != "native" or x}


def _native_redacted(native: str, hide: Callable[[str], str]) -> str:
    """A signature is encoded, and has to stay as it is."""
    fields = json.loads(native)
    if thought := fields.get("reasoning_content"):
        fields["reasoning_content"] = shorten(hide(as_text(thought)), MAX_REASONING_CHARS)
    return as_text(fields)


def tool_step(name: object, arguments: object, result: object, *, failed: bool = False) -> Step:
    text = as_text(result)
    return Step(
        "tool", text, as_text(name) or "tool", as_text(arguments), failed or looks_like_error(text)
    )


@dataclass(frozen=True)
class OfferedTool:
    name: str
    description: str = ""
    # A JSON schema, as text.
    parameters: str = ""


@dataclass(frozen=True)
class Trace:
    steps: list[Step] = field(default_factory=list)
    # How many steps the agent took, counted before any were cut.
    length: int = 0
    # The tools that the agent could have called.
    offered: list[OfferedTool] = field(default_factory=list)
    # The number of the run's first step. Those before it are earlier turns, kept as context.
    start: int = 0
    # The model that the gateway was asked for.
    model: str | None = None
    # The `provider` that it went to, and the call's options that `request` lacks.
    options: dict[str, Any] = field(default_factory=dict)
    # A `requests.SentRequest`, for a gateway call.
    request: dict[str, Any] = field(default_factory=dict)
    # For a case: the calls that came after its last step, with their results.
    later: list[Step] = field(default_factory=list)
    # What redaction took for users' ids. It is never stored.
    user_ids: frozenset[str] = field(default=frozenset(), compare=False, repr=False)

    @property
    def own_steps(self) -> list[Step]:
        return [step for step in self.steps if step.number >= self.start]

    @property
    def task(self) -> str:
        """The user's request. In a conversation that opens with a greeting, the next turn."""
        asked = [step.text.strip() for step in self.steps if step.role == "user"]
        return next((text for text in asked if len(text.encode()) > 12), asked[0] if asked else "")

    @property
    def question(self) -> str:
        """The user's last message."""
        return next((step.text for step in reversed(self.steps) if step.role == "user"), "")

    @property
    def answer(self) -> str:
        return next(
            (step.text for step in reversed(self.own_steps) if step.role == "assistant"), ""
        )

    @property
    def tools(self) -> set[str]:
        return {step.tool for step in self.steps if step.tool}

    def texts(self, *roles: Role) -> list[str]:
        steps = (step for step in self.steps if not roles or step.role in roles)
        return [text for step in steps for text in (step.tool, step.arguments, step.text) if text]

    def redacted(self, user_ids: Collection[str] = ()) -> "Trace":
        """`user_ids` are those that are known from elsewhere."""
        found = user_ids_in(self.texts()).union(user_ids)
        hide = partial(hidden, user_ids=found)
        steps = [
            replace(
                step,
                text=hide(step.text),
                tool=step.tool and hidden(step.tool),
                arguments=step.arguments and hide(step.arguments),
                native=step.native and _native_redacted(step.native, hide),
            )
            for step in yielding(self.steps)
        ]
        offered = [OfferedTool(*map(hide, astuple(tool))) for tool in self.offered]
        return replace(self, steps=steps, offered=offered, user_ids=found)

    def followed_by(self, role: Role, text: str) -> "Trace":
        last = max((step.number for step in self.steps), default=0)
        return replace(self, steps=[*self.steps, Step(role, text, number=last + 1)])

    def after(self, earlier: list[Step]) -> "Trace":
        """The run with the turns that came before it, which go after its system prompt."""
        prompt = list(takewhile(lambda step: step.role == "system", self.steps))
        steps = numbered([*prompt, *earlier, *self.steps[len(prompt) :]], 0).steps
        return replace(self, steps=steps, start=len(prompt) + len(earlier) + 1 if earlier else 0)

    def to_json(self) -> dict[str, Any]:
        fields = asdict(replace(self, steps=[], user_ids=frozenset()))
        fields["steps"] = [step.to_json() for step in self.steps]
        return {name: value for name, value in fields.items() if value or name in _ALWAYS}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Trace":
        steps = [Step(**step) for step in data["steps"]]
        offered = [OfferedTool(**tool) for tool in data.get("offered", ())]
        start, options = data.get("start", 0), data.get("options", {})
        request, later = data.get("request", {}), [Step(**x) for x in data.get("later", ())]
        return cls(
            steps, data["length"], offered, start, data.get("model"), options, request, later
        )


def numbered(steps: list[Step], length: int) -> Trace:
    kept = [step for step in steps if step.text.strip() or step.tool]
    return Trace([replace(step, number=number) for number, step in enumerate(kept, 1)], length)


def in_turns(steps: Sequence[Step]) -> list[list[Step]]:
    """A turn begins where the user speaks. Their messages in a row are one turn."""
    turns: list[list[Step]] = []
    for step in steps:
        if not turns or (step.role == "user" and turns[-1][-1].role != "user"):
            turns.append([])
        turns[-1].append(step)
    return turns
