"""Puts the block of lessons into a list of OpenAI chat messages."""

from typing import Any

Message = dict[str, Any]


def with_text(content: Any, text: str) -> Any:
    """A list of parts gets one more, so that a `cache_control` stays where it is."""
    if isinstance(content, list):
        return [*content, {"type": "text", "text": text}]
    return f"{content}\n\n{text}" if content else text


def with_block(messages: list[Message], block: str, inject_at: str) -> list[Message]:
    """It never adds a second system message, which Qwen's template refuses."""
    roles = [message.get("role") for message in messages]
    if inject_at == "last_message":
        places = [at for at, role in enumerate(roles) if role == "user"][-1:]
    else:
        places = [at for at, role in enumerate(roles) if role in ("system", "developer")][:1]
    if not block:
        return messages
    if not places:
        return [{"role": "system", "content": block}, *messages]
    [at] = places
    changed = messages[at] | {"content": with_text(messages[at].get("content"), block)}
    return [*messages[:at], changed, *messages[at + 1 :]]
