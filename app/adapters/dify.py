"""The few calls that we make to Dify's service API."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated, Any, Self, TypeVar
from urllib.parse import quote

import httpx2
from pydantic import AfterValidator, BaseModel, TypeAdapter

from app.adapters.http import TimedClient
from app.kit.inputs import clean
from app.kit.messages import say, sentences

T = TypeVar("T")
PAGE_SIZE = 100
MAX_PAGES = 200
MAX_KNOWLEDGE_QUERY_CHARS = 250
_ADVICE = {
    401: say("Check the API key."),
    403: say("Check that the API is switched on for the app."),
    404: say("Check the address: it is Dify's API, not its web page."),
}

# Dify writes UTC without a zone in one place and seconds since 1970 in another.
Moment = Annotated[datetime, AfterValidator(lambda at: at if at.tzinfo else at.replace(tzinfo=UTC))]


class DifyError(Exception):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Feedback(BaseModel):
    conversation_id: str
    message_id: str
    rating: str | None
    content: str | None = None
    from_end_user_id: str | None = None
    created_at: Moment


class Message(BaseModel):
    id: str
    conversation_id: str
    query: str = ""
    answer: str | None = None
    status: str | None = None
    error: str | None = None
    feedback: dict[str, Any] | None = None
    agent_thoughts: list[Any] | None = None
    created_at: Moment


class Annotation(BaseModel):
    question: str | None = None
    answer: str | None = None


class _Conversation(BaseModel):
    id: str


class _Segment(BaseModel):
    content: str
    answer: str | None = None


class _Record(BaseModel):
    segment: _Segment


class DifyClient:
    def __init__(self, base_url: str, api_key: str, seconds: float = 20) -> None:
        self._http = TimedClient(base_url, api_key)
        self._seconds = seconds
        self._users: dict[str, str | None] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def _call(
        self, path: str, key: str, shape: type[T], json: object = None, **params: Any
    ) -> tuple[T, bool]:
        """One field of the reply, and whether more pages follow."""
        params = {name: value for name, value in params.items() if value is not None}
        try:
            method = "POST" if json else "GET"
            reply = self._http.request(method, path, self._seconds, params=params, json=json)
            body = clean(reply.json())
            return TypeAdapter(shape).validate_python(body[key]), bool(body.get("has_more"))
        except httpx2.HTTPStatusError as error:
            status = error.response.status_code
            raise DifyError(
                sentences(say("Dify answered {status}.", status=status), _ADVICE.get(status)),
                status,
            ) from None
        except httpx2.HTTPError:
            raise DifyError(
                "Dify can't be reached. Check the address, and that we share its network."
            ) from None
        except (ValueError, LookupError, TypeError):
            raise DifyError(sentences("That is not Dify's reply.", _ADVICE[404])) from None

    def feedbacks(self) -> Iterator[Feedback]:
        """Newest first. Nothing says that more follow, but for a page being full."""
        for page in range(1, MAX_PAGES + 1):
            items, _ = self._call(
                "/app/feedbacks", "data", list[Feedback], page=page, limit=PAGE_SIZE
            )
            yield from items
            if len(items) < PAGE_SIZE:
                return

    def annotations(self) -> Iterator[Annotation]:
        """The answers that the app's team wrote, newest first."""
        for page in range(1, MAX_PAGES + 1):
            items, more = self._call(
                "/apps/annotations", "data", list[Annotation], page=page, limit=PAGE_SIZE
            )
            yield from items
            if not (more and items):
                return
        raise DifyError(say("The app has over {count} annotations.", count=MAX_PAGES * PAGE_SIZE))

    def user_of(self, end_user_id: str) -> str | None:
        """The `user` that the message routes want; None if Dify won't say."""
        if end_user_id not in self._users:
            try:
                self._users[end_user_id] = self._call(
                    f"/end-users/{quote(end_user_id, safe='')}", "session_id", str
                )[0]
            except DifyError as error:
                if error.status != 404:
                    raise
                self._users[end_user_id] = None
        return self._users[end_user_id]

    def conversations(self, user: str) -> Iterator[str]:
        last_id = None
        for _ in range(MAX_PAGES):
            items, more = self._call(
                "/conversations",
                "data",
                list[_Conversation],
                user=user,
                last_id=last_id,
                limit=PAGE_SIZE,
            )
            yield from (item.id for item in items)
            if not (more and items):
                return
            last_id = items[-1].id

    def messages(self, conversation_id: str, user: str) -> list[Message]:
        """Oldest first, whichever way a page is ordered. Empty for a hidden conversation."""
        found: dict[str, Message] = {}
        first_id = None
        for _ in range(MAX_PAGES):
            try:
                page, more = self._call(
                    "/messages",
                    "data",
                    list[Message],
                    conversation_id=conversation_id,
                    user=user,
                    first_id=first_id,
                    limit=PAGE_SIZE,
                )
            except DifyError as error:
                if error.status not in (400, 404):
                    raise
                break
            found |= {message.id: message for message in page}
            if not (more and page):
                break
            first_id = min(page, key=lambda message: message.created_at).id
        return sorted(found.values(), key=lambda message: message.created_at)

    def passages(self, dataset_id: str, query: str) -> list[str]:
        body = {"query": query[-MAX_KNOWLEDGE_QUERY_CHARS:]}
        records, _ = self._call(f"/datasets/{dataset_id}/retrieve", "records", list[_Record], body)
        return ["\n".join(filter(None, [r.segment.content, r.segment.answer])) for r in records]
