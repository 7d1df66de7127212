"""Which options a provider takes, as far as its errors have told."""

from dataclasses import dataclass, replace
from typing import Any

from app.adapters import complaints

_ALSO_CALLED = {"response_format": ("json_object", "json mode")}


@dataclass(frozen=True)
class Dialect:
    dropped: frozenset[str] = frozenset()
    # OpenAI's reasoning models want `max_completion_tokens`.
    limit_name: str = "max_tokens"
    # Open Qwen3 models on DashScope think only when streaming.
    thinking_off: bool = False
    # Set when the reply's limit did not fit beside this prompt. It is not remembered.
    is_crowded: bool = False

    def options(self, wanted: dict[str, Any], reply_tokens: int) -> dict[str, Any]:
        options = wanted if self.is_crowded else wanted | {self.limit_name: reply_tokens}
        thinking = {"enable_thinking": False} if self.thinking_off else {}
        return {name: x for name, x in options.items() if name not in self.dropped} | thinking

    def corrected(self, sent: dict[str, Any], complaint: str) -> "Dialect | None":
        """The dialect to try next, or None if the complaint names no option."""
        words = complaint.lower()
        if "enable_thinking" in words and not self.thinking_off:
            return replace(self, thinking_off=True)
        named = [
            name
            for name in sent
            if name != "enable_thinking"
            and any(word in words for word in (name, *_ALSO_CALLED.get(name, ())))
        ]
        if not named:
            return None
        if named[0] == self.limit_name and complaints.is_too_long(400, words):
            return replace(self, is_crowded=True)
        if named[0] == "max_tokens" and "max_completion_tokens" in words:
            return replace(self, limit_name="max_completion_tokens")
        return replace(self, dropped=self.dropped | {named[0]})
