"""The ways in which a call to a model fails."""

import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime

from app.adapters import complaints
from app.adapters.llm.provider import Provider
from app.kit.messages import say, sentences

MAX_RETRY_AFTER_SECONDS = 3600


class LlmError(Exception):
    pass


class LlmUnavailable(LlmError):
    """The same request may work later."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class LlmTimeout(LlmUnavailable):
    pass


class LlmMisconfigured(LlmUnavailable):
    """It won't work until somebody mends the key, the address or the account."""


class LlmRefused(LlmError):
    """The provider objects to this request itself: its length, say, or its content."""


class LlmOverflow(LlmRefused):
    """The prompt is longer than the model's context."""


def refused(words: str) -> LlmRefused:
    return LlmRefused(say("The LLM refused the request: {words}", words=words[:300]))


def check_address(provider: Provider) -> str:
    usual = say("The address usually ends in /v1, and the model's name must be exact.")
    return sentences(provider.advice(on_key=False), usual)


def error_for(provider: Provider, status: int, body: str, headers: Mapping[str, str]) -> LlmError:
    """The cause may stand only in the error's code, so the whole body is searched."""
    words, advice = complaints.words_in(body), ""
    if complaints.is_out_of_credit(status, f"{words} {body}"):
        advice = say("Its account is out of credit or quota. Check the account's balance.")
    elif status == 403 or complaints.is_key_refused(status, body):
        advice = provider.advice(on_key=True)
    elif status == 404:
        advice = check_address(provider)
    elif status in (400, 413, 422):
        if complaints.is_too_long(status, f"{words} {body}"):
            return LlmOverflow(say("The prompt is too long for the LLM: {words}", words=words))
        return refused(words)
    message = sentences(say("The LLM answered {status}.", status=status), advice)
    return (LlmMisconfigured if advice else LlmUnavailable)(message, _retry_after(headers))


def _retry_after(headers: Mapping[str, str]) -> float | None:
    value = headers.get("retry-after", "")
    try:
        is_number = value.replace(".", "", 1).isdigit()
        seconds = (
            float(value) if is_number else parsedate_to_datetime(value).timestamp() - time.time()
        )
    except ValueError:
        return None
    return min(max(seconds, 0), MAX_RETRY_AFTER_SECONDS)
