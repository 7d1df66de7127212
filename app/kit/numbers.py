"""Reads a number as people type it. What could mean two numbers is refused."""

import re
from decimal import Decimal

from app.kit.messages import say

# What a Chinese keyboard gives. NFKC would also make 102 of 10².
_NARROW = str.maketrans("０１２３４５６７８９，．。％＋－\u3000\xa0\u202f", "0123456789,..%+-   ")
_NUMBER = re.compile(
    r"(?P<digits>[+-]?(?:[1-9]\d{0,2}(?P<mark>[, ])\d{3}(?:(?P=mark)\d{3}){0,5}|\d{0,20})"
    r"(?:\.\d{1,20})?)(?<=\d) ?(?P<unit>[万萬亿億%]?)"
)
# Two thousand in much of Europe.
_WITH_POINTS = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_POWERS = {"": 0, "万": 4, "萬": 4, "亿": 8, "億": 8, "%": -2}


def read(value: object, *, is_whole: bool = False, is_share: bool = False) -> object:
    """In plain digits. What is no such number is left for the field's type to judge."""
    if not isinstance(value, str):
        return value
    text = value.translate(_NARROW).strip()
    found = _NUMBER.fullmatch(text)
    if ("," in text and not found) or (is_whole and _WITH_POINTS.fullmatch(text)):
        raise ValueError(
            say("must be written with a point for decimals (0.5), and commas for thousands (2,000)")
        )
    if not found or (found["unit"] == "%" and not is_share):
        return text
    digits = found["digits"].replace(",", "").replace(" ", "")
    return f"{Decimal(digits).scaleb(_POWERS[found['unit']]):f}"
