"""Whether a message that a model wrote may become a hint."""

from collections.abc import Iterable

from app.core.lessons import gate, triggers
from app.kit.redaction import redact
from app.kit.text import fold, simplified
from app.kit.words import names_and_values, says_something


def usable(text: str, conversation: Iterable[str] = ()) -> str | None:
    """The hint, unless it says nothing, gives orders, or keeps a name or number from the conversation."""
    hint = triggers.as_trigger(redact(text))
    folded = simplified(fold(hint))
    is_personal = any(
        fold(name) in folded for said in conversation for name in names_and_values(said)
    )
    return hint if says_something(hint) and not (is_personal or gate.gives_orders(hint)) else None
