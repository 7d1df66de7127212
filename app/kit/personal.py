"""Finds the names, street addresses and booking codes that redaction leaves in a run.

Only what the context marks as personal is found: Japan, DHL and E4012 are not.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import rjieba
import wordfreq

from app.kit.inputs import structured
from app.kit.text import HAN

_CODE = r"#?([A-Za-z0-9][A-Za-z0-9_-]{4,40})"
_STREETS = "Street|St|Avenue|Ave|Road|Rd|Drive|Dr|Lane|Ln|Boulevard|Blvd|Way|Court|Place|Square"
_SURNAMES = (
    "王李张刘陈杨黄赵吴周徐孙马朱胡郭何林罗高郑梁谢宋唐许韩邓冯曹彭曾肖田董潘袁蔡蒋余于杜叶程魏苏吕丁"
    "任卢姚沈钟姜崔谭陆范汪廖石金韦贾夏付方邹熊白孟秦邱侯江尹薛闫段雷龙黎史陶贺毛郝顾龚邵万覃武钱戴严"
)
_NAMES = [
    re.compile(pattern)
    for pattern in (
        r"(?i:\b(?:my|his|her|the customer's) (?:full |first |last )?name(?: is|['’]s|:) )"
        r"([A-Z][\w'’-]+(?: [A-Z][a-z][\w'’-]*)?|[a-z]+ (?!on|in|at|and|here)[a-z]+(?=[,.]|$| and ))",
        r"\b(?:I['’]m|I am) ([A-Z][a-z]+ [A-Z][a-z]+|[A-Z][a-z]+(?=[,.]))",
        r"\b(?:Mr|Mrs|Ms|Miss|Dr)\.? ([A-Z][a-z]+(?: [A-Z][a-z]+)?)",
        rf"(?:姓名|名字|收件人|联系人|收货人)[是叫为:： ]{{1,2}}([{_SURNAMES}][{HAN}]{{1,2}})(?![{HAN}])",
        rf"我叫((?:欧阳|司马|上官|诸葛|[{_SURNAMES}])[{HAN}](?:(?![想要的我请帮])[{HAN}])?)",
        rf"([{_SURNAMES}][{HAN}]?(?:先生|女士|小姐))",
        rf"\b(\d{{1,5}}[A-Za-z]? (?:(?:[A-Z][a-z]+ ){{1,3}}(?:{_STREETS})|[a-z]+ (?:street|avenue)))\b",
        rf"([{HAN}]{{2}}(?:路|街|大道|巷|弄|胡同)\d{{1,5}}号)",
    )
]
_I_AM = re.compile(rf"我是([{_SURNAMES}][{HAN}]{{1,2}})(?![{HAN}])")
_LONG_NUMBER = re.compile(r"[A-Za-z]{0,3}\d{7,}")
_LABELLED_CODE = re.compile(
    r"(?:\b(?:order|booking|reservation|confirmation|ticket|tracking|account|member(?:ship)?)"
    r"(?: (?:id|number|no\.?|code|reference))?(?: is|:)? "
    rf"|(?:单|预订|预约|订位|会员|卡|取件|确认)(?:号|码|编号)[是为:： ]{{0,2}}|订单 ?){_CODE}",
    re.I | re.A,
)
_PERSONAL_KEY = re.compile(
    r"(?:first|last|full|given|family|customer|passenger|contact|recipient|user)_?name"
    r"|address(?:_?line)?_?[12]?|street|zip(?:_?code)?|post(?:al)?_?code|dob|姓名|收件人|地址",
    re.I,
)
_CODE_KEY = re.compile(
    r"(?:order|booking|reservation|confirmation|ticket|tracking|payment(?:_method)?|account)"
    r"_?(?:ids?|no|number|code|ref|reference)|pnr|订单号|单号",
    re.I,
)


def _is_code(text: str) -> bool:
    """With a digit, or six capitals that are no word, as in an airline's booking."""
    is_capitals = len(text) == 6 and text.isupper() and text.lower() not in _common_words("en")
    return is_capitals or (len(text) >= 5 and any(map(str.isdigit, text)))


def _is_chinese_name(text: str) -> bool:
    """我是 also introduces 程序员 and 白金卡. A name does not start with a common word."""
    return rjieba.tag(text) == [(text, "nr")] and text[:2] not in _common_words("zh")


def _common_words(language: str) -> Collection[str]:
    return wordfreq.get_frequency_dict(language, "small")


def _under_personal_keys(data: Any, key: str = "") -> Iterator[str]:
    if isinstance(data, dict):
        if isinstance(data.get("first_name"), str) and isinstance(data.get("last_name"), str):
            yield f"{data['first_name']} {data['last_name']}"
        for name, item in data.items():
            yield from _under_personal_keys(item, name)
    elif isinstance(data, list):
        for item in data:
            yield from _under_personal_keys(item, key)
    elif isinstance(data, str | int):
        value = str(data).strip().lstrip("#")
        if _PERSONAL_KEY.fullmatch(key) or (_CODE_KEY.fullmatch(key) and _is_code(value)):
            yield value


def values_in(texts: Iterable[str]) -> set[str]:
    """What people say of themselves in these texts, and what their JSON keeps under such keys."""
    found: set[str] = set()
    for text in texts:
        found.update(_under_personal_keys(structured(text)))
        found.update(value for pattern in _NAMES for value in pattern.findall(text))
        found.update(filter(_is_code, _LABELLED_CODE.findall(text)))
        found.update(filter(_is_chinese_name, _I_AM.findall(text)))
    return {value for value in found if len(value.encode()) > 2 and not value.startswith("[")}


def _pattern(values: Collection[str]) -> re.Pattern[str]:
    """A single word counts only as it was written, since Will and May are also plain words."""
    forms = (
        re.escape(value) if value.isalpha() else f"(?i:{re.escape(value)})"
        for value in sorted(filter(None, values), key=len, reverse=True)
    )
    ends = "(?:(?<![A-Za-z0-9])|(?![A-Za-z0-9]))"
    return re.compile(f"{ends}(?:{'|'.join(forms) or '(?!)'}){ends}")


def holds_any(text: str, values: Collection[str]) -> bool:
    return bool(_pattern(values).search(text))


def masked(text: str, values: Collection[str] = ()) -> str:
    """The text with a placeholder for each of these values, and for any that it shows itself."""
    return _pattern({*values, *values_in([text]), *_LONG_NUMBER.findall(text)}).sub(
        "[PERSONAL]", text
    )
