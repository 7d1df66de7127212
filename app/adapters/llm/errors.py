"""The ways in which asking a model fails, each in our words and the provider's."""

import time
from collections.abc import Sequence
from difflib import get_close_matches
from email.utils import parsedate_to_datetime

from app.adapters import complaints
from app.adapters.llm.provider import Provider
from app.kit.inputs import fields_of
from app.kit.messages import Message, render, say, sentences
from app.kit.text import one_line

MAX_RETRY_AFTER_SECONDS = 3600
MAX_NAMED_MODELS = 10
_REASONING_FIELDS = ("reasoning_content", "reasoning_text", "content[].thinking")
NOT_CONFIGURED = sentences(
    "No LLM is configured.",
    "Set HINDSIGHT_LLM_BASE_URL, HINDSIGHT_LLM_MODEL and HINDSIGHT_LLM_API_KEY, then restart.",
)
CUT_OFF = say("The model's reply was cut off at its limit. Raise HINDSIGHT_LLM_REPLY_TOKENS.")


class LlmError(Exception):
    pass


class LlmUnavailable(LlmError):
    """The same request may work later."""

    def __init__(self, summary: str, *details: str | None, retry_after: float | None = None):
        super().__init__(sentences(summary, *details) if any(details) else summary)
        # Without the provider's words, which may name the account. /readyz shows it to anyone.
        self.summary = summary
        self.retry_after = retry_after


class LlmTimeout(LlmUnavailable):
    pass


class LlmMisconfigured(LlmUnavailable):
    """It won't work until somebody mends the key, the address, the model's name or the account."""


class BudgetSpent(LlmUnavailable):
    pass


class LlmRefused(LlmError):
    """The provider objects to this request itself: its length, say, or its content."""


class LlmOverflow(LlmRefused):
    """The prompt is longer than the model's context."""


class UnreadableReply(LlmError):
    pass


class ErrorReply(Exception):
    """A provider's error, as it came. The cause may stand only in its code, so all of it is read."""

    def __init__(self, status: int, body: str, retry_after: str) -> None:
        self.status, self.retry_after = status, _seconds(retry_after)
        # A proxy's HTML page is not worth quoting.
        self.words = "" if body.lstrip().startswith("<") else complaints.words_in(body)
        self.hint = f"{self.words} {fields_of(fields_of(body).get('error')).get('param') or ''}"
        self.refuses_key = complaints.is_key_refused(status, body)
        self.lacks_credit = complaints.is_out_of_credit(status, f"{self.words} {body}")
        self.is_too_long = complaints.is_too_long(status, f"{self.words} {body}")
        self.refuses_request = status in (400, 413, 422) and not (
            self.refuses_key or self.lacks_credit
        )
        # DeepSeek and Gemini want their own reasoning back with each call of a tool.
        named = self.words.lower().replace(" ", "_") if self.refuses_request else ""
        self.wants_signature = "thought_signature" in named
        self.wants_reasoning = any(x in named for x in _REASONING_FIELDS)
        # OpenAI names the route that a model needs.
        self.lacks_route = status in (404, 405, 501) or (
            self.refuses_request and "v1/responses" in self.words
        )
        self._is_model_unknown = complaints.is_model_unknown(f"{self.words} {body}")

    def lacks_model(self, model: str) -> bool:
        """Anthropic says no more than "model: name", with a 404."""
        is_named = self.status == 404 and self.words.startswith(f"model: {model}")
        return self._is_model_unknown or is_named


def error_for(
    provider: Provider, reply: ErrorReply, model: str = "", listed: Sequence[str] | None = None
) -> LlmError:
    """`listed` are the provider's models, where the fault may lie in the model's name."""
    is_misnamed = model not in listed if listed else reply.status < 500 and reply.lacks_model(model)
    advice, choices = "", None
    if reply.lacks_credit:
        advice = say("Its account is out of credit or quota. Check the account's balance.")
    elif reply.refuses_key:
        advice = provider.advice(on_key=True)
    elif is_misnamed:
        advice = say("It does not offer the model {name}. Check the spelling.", name=model)
        choices = _nearest(model, listed) if listed else None
    elif reply.status == 403:
        advice = provider.advice(on_key=True)
    elif reply.refuses_request and reply.is_too_long:
        return LlmOverflow(say("The prompt is too long for the LLM: {words}", words=reply.words))
    elif reply.refuses_request:
        return refused(reply.words)
    elif reply.lacks_route or reply.status < 400:
        advice = _check_address(provider)
    summary = sentences(say("The LLM answered {status}.", status=reply.status), advice)
    kind = LlmMisconfigured if advice else LlmUnavailable
    return kind(summary, choices, _quoted(reply.words), retry_after=reply.retry_after)


def refused(words: str) -> LlmRefused:
    return LlmRefused(say("The LLM refused the request: {words}", words=words[:300]))


def unreachable(provider: Provider) -> LlmUnavailable:
    return LlmUnavailable(sentences("The LLM can't be reached.", _check_address(provider)))


def no_answer_in(provider: Provider, body: str) -> LlmUnavailable:
    """Some providers send an error with the status 200."""
    if error := fields_of(provider.without_key(body.encode()).decode()).get("error"):
        return LlmUnavailable(
            "The LLM's reply holds no answer.", _quoted(complaints.words_in(error))
        )
    return LlmUnavailable(sentences("The LLM's reply holds no answer.", _check_address(provider)))


def _check_address(provider: Provider) -> str:
    return sentences(provider.advice(on_key=False), "The address usually ends in /v1.")


def _quoted(words: str) -> Message:
    return say("It said: “{words}”", words=words) if words else sentences()


def without_quotes(message: str) -> str:
    """A provider's words change from call to call, and may name the account."""
    quotation = _quoted("any").code
    return one_line(render(message, lambda code: "" if code == quotation else code))


def _nearest(model: str, listed: Sequence[str]) -> str:
    names = ", ".join(get_close_matches(model, listed, MAX_NAMED_MODELS, cutoff=0))
    if len(listed) <= MAX_NAMED_MODELS:
        return say("Its models are: {names}.", names=names)
    return say("The nearest of its {count} models are: {names}.", count=len(listed), names=names)


def _seconds(retry_after: str) -> float | None:
    try:
        if retry_after.replace(".", "", 1).isdigit():
            seconds = float(retry_after)
        else:
            seconds = parsedate_to_datetime(retry_after).timestamp() - time.time()
    except ValueError:
        return None
    return min(max(seconds, 0), MAX_RETRY_AFTER_SECONDS)
