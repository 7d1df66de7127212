"""Times redaction on texts made to slow a pattern down: python benchmarks/redaction.py"""

import time

from app.kit.redaction import redact

UNITS = [
    "1",
    "1 ",
    "a",
    "a.",
    "a@",
    "a@b.",
    "eyJ",
    "sk-",
    "://a:",
    "password=",
    "user_id ",
    "+1",
    "-----BEGIN PRIVATE KEY-----",
    "手机13800138000",
]


def seconds(text):
    started = time.perf_counter()
    redact(text)
    return time.perf_counter() - started


for unit in UNITS:
    short, long = (seconds(unit * (size // len(unit))) for size in (50_000, 400_000))
    print(
        f"{unit:30}{long:6.2f} s for 400,000 characters; 8 times the text took {long / short:4.1f} times as long"
    )
