"""Small text rules that every feature shares."""

import hashlib
import json
import re
import unicodedata

import opencc

HAN = "\u3400-\u9fff"
_HAN = re.compile(f"[{HAN}]")
_KANA_OR_HANGUL = re.compile("[\u3041-\u30fa\uac00-\ud7a3]")
_TO_SIMPLIFIED = opencc.OpenCC("t2s")
_LATIN_WORD = re.compile(r"[A-Za-z][A-Za-z0-9_.]*")
_SURROGATE = re.compile("[\ud800-\udfff]")


def storable(text: str) -> str:
    """Remove what PostgreSQL or UTF-8 can't hold: NUL and half a surrogate pair."""
    text = text.replace("\0", "")
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def fold(text: str) -> str:
    """The form in which texts are compared: one width, one letter case, single spaces."""
    return one_line(unicodedata.normalize("NFKC", text).casefold())


def one_line(text: str) -> str:
    return " ".join(text.split())


def is_chinese(text: str) -> bool:
    """Chinese sentences often quote many English names, so a few characters are enough."""
    if text.isascii():
        return False
    han = len(_HAN.findall(text))
    is_japanese_or_korean = 5 * len(_KANA_OR_HANGUL.findall(text)) >= han
    return not is_japanese_or_korean and 2 * han >= len(_LATIN_WORD.findall(text))


def simplified(text: str) -> str:
    """Traditional Chinese characters as simplified ones, so that the two scripts match."""
    return text if text.isascii() else str(_TO_SIMPLIFIED.convert(text))


def digest(*parts: object) -> str:
    encoded = json.dumps(parts, sort_keys=True, default=str).encode()
    return hashlib.sha256(encoded).hexdigest()[:32]


def draw(*parts: object) -> float:
    """A number in [0, 1) that looks random and is always the same for the same parts."""
    return int(digest(*parts)[:12], 16) / 16**12


def shorten(text: str, limit: int) -> str:
    """Cut the middle out, since a text's point tends to stand at its start or its end."""
    if len(text) <= limit:
        return text
    head = (limit - 3) // 2
    return f"{text[:head]} … {text[len(text) - (limit - 3 - head) :]}"


def as_text(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def estimate_tokens(text: str) -> int:
    """A token count that errs on the high side. Common tokenizers spend a token on each digit."""
    digits = sum(map(text.count, "0123456789"))
    wide = (len(text.encode()) - len(text)) // 2
    return digits + wide + (len(text) - digits - wide) // 3 + 1
