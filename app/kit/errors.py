"""Errors that a caller can act on. Each carries its HTTP status and says what to do."""


class Problem(Exception):
    status = 500

    def __init__(
        self,
        cause: str,
        remedy: str,
        *,
        field: str | None = None,
        retry_after: int | None = None,
    ) -> None:
        super().__init__(f"{field}: {cause} {remedy}" if field else f"{cause} {remedy}")
        self.cause = cause
        self.remedy = remedy
        self.field = field
        self.headers = {"Retry-After": str(retry_after)} if retry_after else {}


class Unauthorized(Problem):
    status = 401


class Forbidden(Problem):
    status = 403


class NotFound(Problem):
    status = 404


class Conflict(Problem):
    status = 409


class TooLarge(Problem):
    status = 413


class Invalid(Problem):
    status = 422


class TooManyRequests(Problem):
    status = 429


class Unavailable(Problem):
    status = 503


class KeyReused(Invalid):
    def __init__(self) -> None:
        super().__init__(
            "It was already used for a different request, so this one was not carried out.",
            "Send each new request with a key of its own.",
            field="Idempotency-Key",
        )
