"""Removes personal data and secrets from text.

Every pattern starts at a boundary and has bounded repeats, so time grows linearly. Boundaries
are spelled out in ASCII, because `\\b` sees none between a Chinese character and a digit.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from string import digits
from typing import Any, NamedTuple

from app.kit import windows
from app.kit.priority import yielding
from app.kit.text import as_text

_WIDE = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0x3000: 0x20, 0xA0: 0x20}
# In JSON text, a line break or a Chinese character before a value ends in a letter or a digit.
_AFTER_ESCAPE = r"(?<=\\[nrt])|(?<=\\u[0-9a-fA-F]{4})"
_START = rf"(?=[A-Za-z])(?:(?<![A-Za-z0-9_])|{_AFTER_ESCAPE})"
_NUMBER_START = rf"(?=[0-9+(])(?:(?<![0-9#])(?<![0-9]\.)|{_AFTER_ESCAPE})"
_NUMBER_END = r"(?![0-9_]|\.[0-9])"
_QUOTE = r"""(?:\\{0,3}["'])?"""
_IS = rf"{_QUOTE} {{0,3}}(?:[:=]|is |为|是) {{0,3}}:? ?{_QUOTE}"
_SECRET_NAMES = (
    "password|passwd|pwd|secret|(?:access|auth|refresh|api|session|bot)[_ -]?token"
    "|(?:api|access|secret|private|app)[_ -]?key|(?<![a-z_])token|密码|密钥|秘钥|口令|令牌|凭证"
)
# Looking at the first letter alone passes over most places faster.
_SECRET_NAME = f"(?=[abprst密秘口令凭])(?:{_SECRET_NAMES})"
_USER_NAMES = (
    "(?:user|customer|member|employee|account|open|union)[_ -]?id|user_?name|(?<![a-z])uid"
    "|用户 ?id|用户名|用户编号|会员号|工号|微信号"
)
_SECRET_CLUES = ("passw", "pwd", "secret", "token", "key", "密", "钥", "令", "凭证")
_USER_CLUES = (
    *(
        f"{whose}{between}id"
        for whose in ("er", "employee", "account", "open", "union")
        for between in ("", "_", " ", "-")
    ),
    "uid",
    *("username", "user_name", "用户", "号"),
)
_SECRET_KEY = re.compile(f"(?:{_SECRET_NAMES})$", re.I)
_USER_KEY = re.compile(f"(?:{_USER_NAMES})$", re.I)
# As in `db_password` and `newPassword`. In `hunter2secret` the name is no word of its own.
_VARIABLE = re.compile(
    rf"(?:(?<![A-Za-z0-9-])|(?<=[a-z])(?=[A-Z]))(?i:{_SECRET_NAMES}|{_USER_NAMES})$"
)
_USER = re.compile(
    rf"(?:{_USER_NAMES})(?:{_IS}| )(?P<it>[A-Za-z0-9][\w.@-]{{0,80}}(?<![.-]))", re.I | re.A
)
_TOKEN = re.compile(r"(?P<it>[A-Za-z0-9][\w@-]*(?:\.[\w@-]+)*)", re.A)
_ORDER_LABEL = re.compile(
    r"(?:(?:order|tracking|invoice)[ _]?(?:id|no|number)|单号|流水号)[是为\"': ]{0,4}$", re.I
)
_PASSWORD_LABEL = re.compile(r"(?:password|passwd|pwd) ?:", re.I)
# A variable or a table's column as a user's id, a count of tokens, a voucher's file type.
_HARMLESS = re.compile(
    r".*(?:id|name) ?= ?(?:[a-z]+(?:[_.][a-z]+)+|[A-Za-z]\d{1,2}\.[A-Za-z_]+)"
    r"|token ?[=:] ?\d{1,6}|凭证.(?:JPE?G|PNG|HEIC)"
)
_ARTICLE = re.compile(r"\b(?:an?|the|their|your|his|her|forgot(?:ten)?|lost|wrong) $", re.I)
_TWO_WORDS = re.compile(r"[A-Za-z][a-z]+ [a-z]")
PLACEHOLDER = re.compile(r"\[(?:EMAIL|PHONE|ID_NUMBER|CARD|USER_ID|SECRET|PERSONAL)\]")
_CONTACTS = ("[EMAIL]", "[PHONE]")
MIN_IDENTIFIER_CHARS = 5
# Looking for more than these, one by one, takes longer than the search that it saves.
FEW_IDENTIFIERS = 200


def _always(match: re.Match[str]) -> bool:
    return True


def _is_no_order_number(match: re.Match[str]) -> bool:
    before = match.string[max(0, match.start() - 24) : match.start()]
    return not _ORDER_LABEL.search(before)


def _is_card(match: re.Match[str]) -> bool:
    digits = [int(digit) for digit in reversed(match["it"]) if digit.isdigit()]
    luhn = sum(digits[0::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return 13 <= len(digits) <= 19 and luhn % 10 == 0 and _is_no_order_number(match)


def _is_prose(match: re.Match[str]) -> bool:
    """In "If they forgot the password: send the link", a sentence goes on behind the colon."""
    before = match.string[max(match.start() - 8, 0) : match.start()]
    label = match.string[match.start() : match.start("it")]
    words = match.string[match.start("it") : match.end() + 2]
    return bool(_ARTICLE.search(before) and label.endswith(": ") and _TWO_WORDS.fullmatch(words))


def _is_value(match: re.Match[str]) -> bool:
    """`user_id=u123` and `"user_id": "ann"` hold a value; `user_id=user_id` and prose don't."""
    value, before = match["it"], match.string[match.start() : match.start("it")]
    if _VARIABLE.search(value) or _HARMLESS.fullmatch(match[0]):
        return False
    if _is_prose(match):
        return False
    is_assigned = before.endswith(("'", '"', "=", "为", "是")) or _PASSWORD_LABEL.match(before)
    return bool(is_assigned) or not before.isascii() or any(map(str.isdigit, value))


class Rule(NamedTuple):
    label: str
    pattern: re.Pattern[str]
    # Every match has one of these, in lower case. Looking for them takes a twentieth of the time.
    clues: Sequence[str]
    confirm: Callable[[re.Match[str]], bool]


def _rule(
    label: str,
    clues: Sequence[str],
    pattern: str,
    confirm: Callable[[re.Match[str]], bool] = _always,
    flags: int = 0,
) -> Rule:
    return Rule(f"[{label}]", re.compile(pattern, re.A | flags), clues, confirm)


def _has_any(lowered: str, clues: Iterable[str]) -> bool:
    return any(clue in lowered for clue in clues)


RULES = [
    _rule(
        "SECRET",
        ["-----begin"],
        r"(?P<it>-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[\w+/=\s\\]{0,8000}(?:-----END [A-Z ]{0,30}-----)?)",
    ),
    _rule("SECRET", ["://"], r"://[^\s/:@]{0,64}:(?P<it>[^\s/@]{1,128})@"),
    _rule(
        "SECRET",
        ["_", "k-", "app-", "dataset-", "xox", "akia", "asia", "ltai", "akid", "aiza", "eyj"],
        rf"{_START}(?P<it>(?:sk|pk|rk)[-_](?:live_|test_)[\w-]{{8,}}|sk-[\w-]{{12,}}|hs_[\w-]{{40,}}"
        r"|(?:app|dataset)-[A-Za-z0-9]{24,}|(?:gh[pousr]|hf)_\w{20,}|github_pat_\w{20,}|xox[abprs]-[\w-]{10,}"
        r"|(?:AKIA|ASIA|LTAI|AKID)[A-Za-z0-9]{12,}|AIza[\w-]{30,}|eyJ[\w.-]{24,})",
    ),
    _rule(
        "SECRET",
        ["bearer ", "basic "],
        rf"{_START}(?:Bearer|Basic) (?P<it>(?=[a-z._-]{{0,24}}[A-Z0-9=])[\w.~+/=-]{{12,}})",
    ),
    _rule(
        "SECRET",
        _SECRET_CLUES,
        rf"""{_SECRET_NAME}{_QUOTE} ?[:=] ?\\{{0,3}}["']"""
        rf"""(?P<it>(?![\[<{{]|\$\{{)[^"'\\\n]{{1,200}})\\{{0,3}}["']""",
        flags=re.I,
    ),
    _rule(
        "SECRET",
        _SECRET_CLUES,
        rf"{_SECRET_NAME}{_IS}(?P<it>(?![\[<{{$])[!#-&(*+\--:<-\[^-z|~]{{4,500}})",
        _is_value,
        re.I,
    ),
    _rule(
        "EMAIL",
        ["@"],
        r"(?<![\w.+%-])(?P<it>[\w.+%-]{1,64}@(?:[A-Za-z0-9-]{1,63}\.){1,6}[A-Za-z]{2,24})",
    ),
    _rule(
        "ID_NUMBER",
        digits,
        rf"{_NUMBER_START}(?P<it>[1-8]\d{{5}} ?(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:[0-2]\d|3[01]) ?\d{{3}}[\dXx]"
        rf"|\d{{3}}-\d\d-\d{{4}}){_NUMBER_END}",
    ),
    _rule(
        "CARD",
        digits,
        rf"{_NUMBER_START}(?P<it>[3-6]\d{{12,18}}|[2-6]\d{{3}}(?:[ -]\d{{4}}){{3}}(?:[ -]\d{{3}})?"
        rf"|3\d{{3}}[ -]\d{{6}}[ -]\d{{5}}){_NUMBER_END}",
        _is_card,
    ),
    _rule(
        "PHONE",
        digits,
        rf"{_NUMBER_START}(?P<it>(?:(?:\+|00)?86[ -]?)?1[3-9]\d[ -]?\d{{4}}[ -]?\d{{4}}"
        r"|0\d{2,3}[ -]\d{3,4}[ -]?\d{4}|\(0\d{2,3}\) ?\d{7,8}"
        r"|(?:\+?1[ .-])?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}"
        rf"|\+\d(?:[ -]?\d){{8,14}}){_NUMBER_END}",
        _is_no_order_number,
    ),
    _rule(
        "PHONE",
        ["phone", "mobile", "tel", "电话", "手机"],
        rf"(?:phone(?:[_ ]number)?|mobile|(?<![a-z])tel|电话|手机号?)(?:{_IS}| ?)(?P<it>\d{{7,15}})(?!\d)",
        flags=re.I,
    ),
    Rule("[USER_ID]", _USER, _USER_CLUES, _is_value),
]


def redact(
    text: str,
    known_identifiers: frozenset[str] = frozenset(),
    replacement: Callable[[str, str], str] = lambda label, value: label,
) -> str:
    known = Rule("[USER_ID]", _TOKEN, [""], lambda match: match["it"] in known_identifiers)
    # Full-width digits are matched in their ASCII form, which has the same offsets.
    plain = windows.translate(text, _WIDE)
    lowered = plain.lower()
    for label, pattern, clues, confirm in [*RULES, known] if known_identifiers else RULES:
        if not _has_any(lowered, clues):
            continue
        parts, position = [], 0
        for start, end in (
            match.span("it") for match in windows.finditer(pattern, plain) if confirm(match)
        ):
            parts += [text[position:start], replacement(label, text[start:end])]
            position = end
        if parts:
            text = "".join(parts) + text[position:]
            plain = windows.translate(text, _WIDE)
            lowered = plain.lower()
    return text


def possibly_in(text: str, identifiers: frozenset[str]) -> frozenset[str]:
    """Those that `redact` needs for this text, so that its result can be remembered."""
    if not 0 < len(identifiers) <= FEW_IDENTIFIERS:
        return identifiers
    plain = text if text.isascii() else unicodedata.normalize("NFKC", text)
    return frozenset(id for id in identifiers if id in text or id in plain)


def without_secrets(text: str) -> str:
    """For what a reviewer writes, where a mail address or a phone number is the company's own."""
    return redact(text, replacement=lambda label, value: value if label in _CONTACTS else label)


def user_identifiers(texts: Iterable[str]) -> frozenset[str]:
    """The values that are labelled as a user's id somewhere, to be redacted everywhere."""
    found = (
        match["it"]
        for text in yielding(texts)
        if _has_any(text.lower(), _USER_CLUES)
        for match in windows.finditer(_USER, text)
        if _is_value(match)
    )
    return frozenset(v for v in found if len(v) >= MIN_IDENTIFIER_CHARS and not v.isalpha())


def redact_data(value: Any, key: str = "") -> Any:
    match value:
        case dict():
            return {redact(name): redact_data(item, name) for name, item in value.items()}
        case list():
            return [redact_data(item, key) for item in value]
        case bool() | None:
            return value
    text = as_text(value)
    is_placeholder = text.startswith(("<", "{", "$", "["))
    if not is_placeholder and _SECRET_KEY.search(key):
        return "[SECRET]"
    if not is_placeholder and " " not in text and _USER_KEY.search(key):
        return "[USER_ID]"
    return value if redact(text) == text else redact(text)
