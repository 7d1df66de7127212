"""Dify's service API, as its docs and source describe it."""

import time
import uuid
from datetime import UTC, datetime

from tests.support.loopback import Http, Loopback

KEY = "app-secret"


class FakeDify(Loopback):
    def __init__(self):
        super().__init__()
        self.messages, self.ratings, self.passages, self.searches = [], {}, [], []
        self.newest_first, self.annotations = False, []

    def say(self, query, conversation="c", user="ann", seconds_ago=0, webapp=False, **fields):
        message = {
            "id": str(uuid.uuid4()),
            "conversation_id": conversation,
            "query": query,
            "answer": "No idea.",
        }
        message |= {
            "status": "normal",
            "error": None,
            "agent_thoughts": [],
            "created_at": int(time.time()) - seconds_ago,
        }
        self.messages.append((message | fields, user, webapp))
        return message["id"]

    def rate(self, message_id, rating, content=None):
        """An edit keeps the id and the place in the list; None revokes."""
        [(message, user, _)] = [entry for entry in self.messages if entry[0]["id"] == message_id]
        new = {
            "id": str(uuid.uuid4()),
            "created_at": datetime.now(UTC).replace(tzinfo=None).isoformat(),
        }
        new |= {
            "conversation_id": message["conversation_id"],
            "message_id": message_id,
            "from_end_user_id": f"id-{user}",
        }
        self.ratings.setdefault(message_id, new).update(rating=rating, content=content)
        message["feedback"] = rating and {"rating": rating}
        if rating is None:
            del self.ratings[message_id]

    def answer(self, path, params, body, headers):
        if headers["Authorization"] != f"Bearer {KEY}":
            return Http(401)
        limit = int(params.get("limit", 20))
        if limit > (101 if path == "/v1/app/feedbacks" else 100):
            return Http(400)
        visible = [
            message
            for message, user, webapp in self.messages
            if user == params.get("user") and not webapp
        ]
        match path.split("/")[2:]:
            case ["app", "feedbacks"]:
                start = (int(params["page"]) - 1) * limit
                return Http(body={"data": list(self.ratings.values())[::-1][start : start + limit]})
            case ["apps", "annotations"]:
                end = int(params["page"]) * limit
                page = self.annotations[end - limit : end]
                return Http(body={"data": page, "has_more": len(self.annotations) > end})
            case ["end-users", id]:
                return Http(body={"id": id, "session_id": id.removeprefix("id-")})
            case ["conversations"]:
                ids = list(dict.fromkeys(message["conversation_id"] for message in visible))
                ids = ids[ids.index(params["last_id"]) + 1 :] if "last_id" in params else ids
                return Http(
                    body={"data": [{"id": id} for id in ids[:limit]], "has_more": len(ids) > limit}
                )
            case ["messages"]:
                return self._messages(
                    [m for m in visible if m["conversation_id"] == params["conversation_id"]],
                    params,
                    limit,
                )
            case ["datasets", _, "retrieve"]:
                self.searches.append(body["query"])
                return Http(
                    body={
                        "records": [
                            {"segment": {"content": text}, "score": 0.9} for text in self.passages
                        ]
                    }
                )
        return Http(404)

    def _messages(self, messages, params, limit):
        if not messages:
            return Http(404)
        if "first_id" in params:
            messages = messages[: [message["id"] for message in messages].index(params["first_id"])]
        page = messages[-limit:]
        return Http(
            body={
                "data": page[::-1] if self.newest_first else page,
                "has_more": len(messages) > limit,
            }
        )
