"""Words a text or a message in the reader's language, from the catalogues in `locales/`.

A message's code is its English for programs. `en.po` rewords those that name a route or a field.
"""

import gettext
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Literal

from babel.messages import mofile, pofile
from fastapi import Request

from app.kit import messages

Language = Literal["en", "zh"]
COOKIE = "hindsight_language"
LOCALES = Path(__file__).with_name("locales")


def language_of(request: Request) -> Language:
    wanted = request.cookies.get(COOKIE) or request.headers.get("accept-language", "")
    return "zh" if wanted.lower().startswith("zh") else "en"


@cache
def _translations(language: Language) -> gettext.GNUTranslations:
    """Compiled in memory, so that there is no build step."""
    compiled = BytesIO()
    with (LOCALES / f"{language}.po").open("rb") as source:
        mofile.write_mo(compiled, pofile.read_po(source))
    compiled.seek(0)
    return gettext.GNUTranslations(compiled)


def translate(text: str, language: Language) -> str:
    return messages.render(text, _translations(language).gettext, "" if language == "zh" else " ")
