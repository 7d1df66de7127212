"""Reads a provider's error. They share no codes, so its words have to serve."""

import re

_TOO_LONG = re.compile(
    r"context.{0,20}(?:length|size|window|limit)"
    r"|(?:prompt|input).{0,30}(?:too long|too large|exceed|less than \d+ tokens)"
    r"|input length|too many tokens|token limit|超长|超[过出].{0,12}(?:长度|上下文)",
    re.I,
)
_NO_CREDIT = re.compile(
    r"arrearage|insufficient[_ ](?:\w+[_ ])?(?:quota|balance|credit)|credit balance"
    r"|balance is insufficient|billing_\w+|余额不足|欠费",
    re.I,
)


def is_too_long(status: int, words: str) -> bool:
    return status == 413 or bool(_TOO_LONG.search(words))


def is_out_of_credit(status: int, words: str) -> bool:
    """DashScope says so with a 400, OpenAI with a 429 and DeepSeek with a 402."""
    return status == 402 or bool(_NO_CREDIT.search(words))
