"""Plays the story through the store's own API, as the shop's apps and its support lead would."""

import time
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

import httpx2
import sqlalchemy as sa

from app.entry.demo import provider
from app.entry.demo.story import LANGUAGES, Chat, Chore, Story, Turn, story_in
from app.entry.demo.timeline import Timeline, scene_time
from app.kit.database.engine import Database
from app.kit.jobs import queue
from app.kit.jobs.models import Job
from app.kit.text import as_text, draw

PATIENCE_SECONDS = 60
STAFF_MEMBERS = 3
_APPS: dict[str, dict[str, Any]] = {
    "customer": {"gateway": True},
    "staff": {"gateway": True, "trusted": True},
    "lead": {"role": "reviewer"},
}
_TAKES_AN_ORDER = {
    "type": "object",
    "properties": {"order": {"type": "string"}},
    "required": ["order"],
}
# A run with a tool call leaves this job behind, which has nothing to do once the answer has come.
_BUSY = sa.select(Job.id).where(Job.kind != "close_run").limit(1)


@dataclass
class _Stage:
    client: httpx2.Client
    db: Database
    timeline: Timeline = field(default_factory=Timeline)

    def post(self, key: str, path: str, body: object) -> httpx2.Response:
        headers = {"Authorization": f"Bearer {key}"}
        return self.client.post(path, json=body, headers=headers).raise_for_status()

    def settle(self, key: str) -> None:
        """Wait until every call is learned from, since the next scene builds on that."""
        # Any request has the workspace's calls put into the record first.
        self.client.get("/settings", headers={"Authorization": f"Bearer {key}"}).raise_for_status()
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            with self.db.read() as session:
                if not session.scalar(_BUSY):
                    return
            # A job that has put itself off for a moment would wait for the worker's next poll.
            queue.work_arrived.set()
            time.sleep(0.02)
        raise TimeoutError("The store did not finish a scene of the demo.")


@dataclass
class _Shop:
    stage: _Stage
    story: Story
    apps: dict[str, Any] = field(default_factory=dict)
    chats: int = 0
    latest_run: str = ""

    def play(self, admin_key: str) -> None:
        days = self.story.days
        self.stage.timeline.pretend(scene_time(len(days) - 1, 0, 1).replace(hour=8))
        for who, rights in _APPS.items():
            app = {"name": self.story.names[who], "workspace": self.story.workspace} | rights
            self.apps[who] = self.stage.post(admin_key, "/apps", app).json()
        # Reflecting on a random share of the good runs would change the story at each start.
        headers = {"Authorization": f"Bearer {admin_key}", "X-Workspace": self.story.workspace}
        rules = {"reflect_sample_rate": 0}
        self.stage.client.patch("/settings", json=rules, headers=headers).raise_for_status()
        for day, scenes in enumerate(days, 1):
            for number, scene in enumerate(scenes):
                at = scene_time(len(days) - day, number, len(scenes))
                if isinstance(scene, Chat):
                    self._chat(scene, at)
                else:
                    self.stage.timeline.pretend(at)
                    self.stage.post(self.apps["lead"]["key"], *self._request_for(scene))
                    self.stage.settle(self.apps["lead"]["key"])

    def _chat(self, chat: Chat, at: datetime) -> None:
        self.chats += 1
        user = f"{chat.who}-{self.chats % STAFF_MEMBERS if chat.who == 'staff' else self.chats}"
        messages: list[Any] = [{"role": "system", "content": self.story.prompts[chat.who]}]
        for turn in chat.turns:
            self.stage.timeline.pretend(at)
            self._take(turn, self.apps[chat.who], user, messages)
            at += timedelta(seconds=25 + 50 * draw(turn.say))

    def _take(self, turn: Turn, app: Any, user: str, messages: list[Any]) -> None:
        messages.append({"role": "user", "content": turn.say})
        if (calls := self._complete(app, user, messages).get("tool_calls")) and turn.tool:
            result = as_text(turn.tool.result)
            messages.append({"role": "tool", "tool_call_id": calls[0]["id"], "content": result})
            self._complete(app, user, messages)
        self.stage.timeline.take_usage(self.stage.db)
        if turn.liked:
            self.stage.post(app["key"], "/feedback", {"run_id": self.latest_run, "outcome": "like"})
        self.stage.settle(self.apps["lead"]["key"])

    def _complete(self, app: Any, user: str, messages: list[Any]) -> Any:
        """One call through the gateway. Its reply joins the messages."""
        tools = [
            {
                "type": "function",
                "function": {"name": name, "description": text, "parameters": _TAKES_AN_ORDER},
            }
            for name, text in self.story.tools.items()
        ]
        body = {"model": provider.MODEL, "messages": messages, "tools": tools, "user": user}
        reply = self.stage.post(app["key"], "/v1/chat/completions", body)
        self.latest_run = reply.headers["X-Run-Id"]
        messages.append(reply.json()["choices"][0]["message"])
        return messages[-1]

    def _request_for(self, chore: Chore) -> tuple[str, object]:
        topics, teach = self.story.topics, f"/runs/{self.latest_run}/teach"
        match chore.do:
            case "write":
                return "/experiences", topics[chore.topic].item
            case "teach":
                return teach, {"answer": topics[chore.topic].advice}
            case "confirm":
                return teach, {"confirm": True}
            case "add_case":
                return "/cases", {"messages": chore.words, "expected": topics[chore.topic].advice}
            case "replay":
                return "/replays", {}
            case "suggest":
                return "/suggestions", {"system_prompt": self.story.prompts["customer"]}


def play(db: Database, url: str, admin_key: str) -> None:
    """Fill a workspace for each language."""
    with httpx2.Client(base_url=url, timeout=PATIENCE_SECONDS, trust_env=False) as client:
        stage = _Stage(client, db)
        scripted = {"base_url": url + provider.PATH, "store_model": provider.MODEL}
        stage.post(admin_key, "/providers", {"name": provider.MODEL} | scripted)
        for language in LANGUAGES:
            _Shop(stage, story_in(language)).play(admin_key)
    stage.timeline.rewrite(db)
