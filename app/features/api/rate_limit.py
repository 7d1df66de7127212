import math
import time

from app.core.workspaces.actor import OPERATOR, Actor
from app.kit.errors import TooManyRequests
from app.kit.messages import say


class RateLimit:
    """Counts each key's requests in this process, on the event loop.

    The `limits` package would start a thread for nearly every request.
    """

    def __init__(self) -> None:
        # By key: when its minute ends, and its requests within that minute.
        self._minutes: dict[str, tuple[float, int]] = {}

    def count(self, actor: Actor, per_minute: int) -> None:
        key, now = actor.app_id or OPERATOR, time.monotonic()
        end, requests = self._minutes.get(key, (now, 0))
        if now >= end:
            end, requests = now + 60, 0
        if requests >= per_minute:
            raise TooManyRequests(
                say("This key has made {count} requests within a minute.", count=per_minute),
                "Wait, or raise HINDSIGHT_REQUESTS_PER_MINUTE.",
                retry_after=math.ceil(end - now),
            )
        self._minutes[key] = end, requests + 1
