"""Whether a message that a model wrote may become a hint."""

import re
from collections.abc import Iterable

from app.core.lessons import gate, triggers
from app.kit import personal
from app.kit.redaction import redact
from app.kit.text import fold, simplified
from app.kit.words import names_and_values, says_something


def usable(text: str, conversation: Iterable[str] = ()) -> str | None:
    """The hint, unless it says nothing, gives orders, or keeps a name or number from the conversation."""
    hint, said = triggers.as_trigger(redact(text)), "\n".join(conversation)
    is_personal = _repeats_a_name(hint, said) or _repeats_a_name(said, hint)
    return hint if says_something(hint) and not (is_personal or gate.gives_orders(hint)) else None


def _repeats_a_name(text: str, other: str) -> bool:
    folded = simplified(fold(text))
    names = {*names_and_values(other), *personal.values_in([other]), *re.findall(r"\d{2,}", other)}
    return any(fold(name) in folded for name in names)
