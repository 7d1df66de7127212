"""English is written in the templates; zh.yml holds the Chinese for each sentence."""

import re
from pathlib import Path

import yaml
from fastapi import Request

COOKIE = "hindsight_language"
CHINESE: dict[str, str] = yaml.load(
    Path(__file__).with_name("zh.yml").read_text(encoding="utf-8"), yaml.BaseLoader
)
_SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z])")
_FIGURE = re.compile(r"[+-]?\d+(?:[.,]\d+)*%?")


def language_of(request: Request) -> str:
    wanted = request.cookies.get(COOKIE) or request.headers.get("accept-language", "")
    return "zh" if wanted.lower().startswith("zh") else "en"


def translate(text: str, language: str) -> str:
    """The text in that language. The service's messages are translated a sentence at a time."""
    if language == "en":
        return text
    return CHINESE.get(text) or "".join(map(_sentence, _SENTENCE_END.split(text))).strip()


def _sentence(sentence: str) -> str:
    known = CHINESE.get(_FIGURE.sub("{}", sentence))
    return CHINESE.get(sentence) or (
        known.format(*_FIGURE.findall(sentence)) if known else f"{sentence} "
    )
