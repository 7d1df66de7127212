"""The figures in a text, in one form however they are written: 7天, 七天, 一周 and "7 days"."""

import re
from contextlib import suppress
from typing import NamedTuple

import cn2an

from app.kit.text import fold, simplified

# By unit, its other spellings. Plurals and the measure word 个 are allowed for.
_SPELLINGS = {
    "day": "天|日|自然日|calendar day",
    "working day": "工作日|business day",
    "week": "周|星期|礼拜",
    "month": "月",
    "year": "年",
    "hour": "小时",
    "minute": "分钟",
    "second": "秒",
    "ms": "毫秒",
    "%": "percent",
    "yuan": "元|块|rmb|¥",
    "dollar": "美元|usd|$",
    "euro": "欧元|eur|€",
    "pound": "£",
    "time": "次|attempt|retrie",
    "item": "件",
    "row": "条",
    "kg": "公斤",
}
_UNITS = {name: name for name in (*_SPELLINGS, "万", "折", "倍", "bag", "kb", "mb", "gb")} | {
    spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings.split("|")
}
_ENGLISH = (
    "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen"
)
_NUMBER_WORDS = {word: float(n) for n, word in enumerate(_ENGLISH.split(), 1)} | {
    "twenty": 20,
    "thirty": 30,
    "sixty": 60,
    "ninety": 90,
    "半": 0.5,
}
_NUMBER = (
    r"(?<![\d.a-z_])(\d{1,12}(?:[.,]\d{1,3}){0,4}|[一二两三四五六七八九十百千]{1,6}"
    rf"|(?:{'|'.join(_NUMBER_WORDS)})(?![a-z]))"
)
_UNIT = "|".join(map(re.escape, sorted(_UNITS, key=len, reverse=True)))
PATTERN = re.compile(rf"([$€£¥]) ?{_NUMBER}|{_NUMBER}[ -]?个?({_UNIT})(?:s?(?![a-z])|(?<![a-z]))")


class Quantity(NamedTuple):
    amount: float
    unit: str

    def __str__(self) -> str:
        return f"{self.amount:g} {self.unit}"


def _amount(number: str) -> float:
    if number in _NUMBER_WORDS:
        return _NUMBER_WORDS[number]
    if number.isascii():
        # 1,000 has a separator, and 1,5 a decimal comma.
        return float(re.sub(r",(?=\d{3})", "", number).replace(",", "."))
    return float(cn2an.cn2an(number, "smart"))


def in_text(text: str) -> dict[Quantity, str]:
    """Each quantity, with the words that gave it."""
    found = {}
    for match in PATTERN.finditer(simplified(fold(text))):
        sign, price, number, unit = match.groups()
        # 三四天 and 1.2.3 are no one number.
        with suppress(ValueError):
            amount, name = _amount(price or number), _UNITS[sign or unit]
            in_days = Quantity(7 * amount, "day")
            found[in_days if name == "week" else Quantity(amount, name)] = match[0]
    return found
