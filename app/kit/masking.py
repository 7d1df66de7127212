"""Hides private values from the LLM, and puts them back into the answer that the user gets."""

import re

from app.kit.redaction import redact

_NUMBERED = re.compile(r"\[([A-Z_]+?)_\d+\]")


class Mask:
    def __init__(self) -> None:
        self._placeholders: dict[str, str] = {}

    def hide(self, text: str) -> str:
        return redact(text, replacement=self._placeholder)

    def _placeholder(self, label: str, value: str) -> str:
        return self._placeholders.setdefault(value, f"{label[:-1]}_{len(self._placeholders) + 1}]")

    def reveal(self, text: str) -> str:
        values = {placeholder: value for value, placeholder in self._placeholders.items()}
        return _NUMBERED.sub(lambda found: values.get(found[0], found[0]), text)


def without_numbers(text: str) -> str:
    """Turn [PHONE_1] into the [PHONE] that everything stored has."""
    return _NUMBERED.sub(r"[\1]", text)
