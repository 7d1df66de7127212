import math
import time

from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter

from app.access.actor import Actor
from app.errors import TooManyRequests


class RateLimit:
    """Counts each key's requests in this process."""

    def __init__(self) -> None:
        self._limiter = FixedWindowRateLimiter(MemoryStorage())

    def count(self, actor: Actor, per_minute: int) -> None:
        limit, key = RateLimitItemPerMinute(per_minute), actor.app_id or "admin"
        if not self._limiter.hit(limit, key):
            wait = self._limiter.get_window_stats(limit, key).reset_time - time.time()
            raise TooManyRequests(
                f"This key has made {per_minute} requests within a minute.",
                "Wait, or raise HINDSIGHT_REQUESTS_PER_MINUTE.",
                retry_after=max(math.ceil(wait), 1),
            )
