"""Reads a provider's error. They share no codes, so its words have to serve."""

import re

from app.kit.inputs import first_of, structured
from app.kit.text import as_text, one_line, storable

MAX_QUOTED_CHARS = 300
_TOO_LONG = re.compile(
    r"context.{0,20}(?:length|size|window|limit)"
    r"|(?:prompt|input).{0,30}(?:too long|too large|exceed|less than \d+ tokens)"
    r"|input length|too many tokens|token limit|超长|超[过出].{0,12}(?:长度|上下文)",
    re.I,
)
_NO_CREDIT = re.compile(
    r"arrearage|insufficient[_ ](?:\w{1,60}[_ ])?(?:quota|balance|credit)|credit balance"
    r"|balance is insufficient|billing_\w+|余额不足|欠费",
    re.I,
)
_NO_MODEL = re.compile(
    r"model_not_found|\bmodel\b.{0,120}?(?:not exist|not found)|模型不存在"
    r"|(?:invalid|unknown|not a valid|no such) model\b",
    re.I,
)
# As a code, or at the start of a message. Elsewhere it may be the user's text, quoted back.
_BAD_KEY = re.compile(
    r'(?:^|: ?")(?:API_KEY_INVALID|(?:invalid|incorrect)[_ -](?:x-)?api[_ -]?key)', re.I
)


def words_in(body: object) -> str:
    """The error's message. It may be bare text, or stand in an object, which Gemini puts in a list."""
    found = structured(body)
    while True:
        if isinstance(found, list) and found:
            found = found[0]
        elif isinstance(found, dict) and (inner := first_of(found, "message", "error", "detail")):
            found = inner
        else:
            return one_line(storable(as_text(found or None)))[:MAX_QUOTED_CHARS]


def is_key_refused(status: int, body: str) -> bool:
    """Gemini and xAI say so with a 400."""
    return status == 401 or (status in (400, 403) and bool(_BAD_KEY.search(body)))


def is_too_long(status: int, words: str) -> bool:
    return status == 413 or bool(_TOO_LONG.search(words))


def is_model_unknown(words: str) -> bool:
    """OpenAI says so with a 404, and DeepSeek with a 400."""
    return bool(_NO_MODEL.search(words))


def is_out_of_credit(status: int, words: str) -> bool:
    """DashScope says so with a 400, OpenAI with a 429 and DeepSeek with a 402."""
    return status == 402 or bool(_NO_CREDIT.search(words))
