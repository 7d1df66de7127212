"""The current time, and ids that sort by it."""

import secrets
import time
from datetime import UTC, datetime


def now() -> datetime:
    return datetime.now(UTC)


def new_id() -> str:
    """32 hex digits that sort by time, so that ids serve as cursors."""
    return f"{time.time_ns() // 1000:014x}{secrets.token_hex(9)}"


def time_of(id: str) -> datetime:
    """When `new_id` made it."""
    return datetime.fromtimestamp(int(id[:14], 16) / 10**6, UTC)
