"""Puts the block of lessons into a list of OpenAI chat messages."""

from typing import Any

Message = dict[str, Any]


def _with_text(message: Message, text: str) -> Message:
    content = message.get("content")
    if isinstance(content, list):
        return message | {"content": [*content, {"type": "text", "text": text}]}
    return message | {"content": f"{content}\n\n{text}" if content else text}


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
    return [_with_text(m, block) if at in places else m for at, m in enumerate(messages)]
