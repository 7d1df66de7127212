"""Plays the story through the store's own API, and moves what was stored into the last two weeks."""

import time
from bisect import bisect_right
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

import httpx2
import sqlalchemy as sa

from app.core.record import gateway_usage
from app.core.record.gateway_usage import GatewayUsage, Row
from app.core.record.models import Call
from app.core.workspaces.models import App
from app.entry.demo import provider
from app.entry.demo.story import LANGUAGES, Chat, Chore, Story, Turn, story_in
from app.kit.clock import now
from app.kit.database.columns import Base, UtcDateTime
from app.kit.database.engine import Database
from app.kit.jobs import queue
from app.kit.jobs.models import Job, Timer
from app.kit.text import as_text, draw

OPENS_AT, OPEN_FOR = 9, timedelta(hours=10)
# Today's scenes end just now. They begin after yesterday's, even at midnight.
TODAY = timedelta(hours=3)
_USAGE = Base.metadata.tables[GatewayUsage.__tablename__]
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


def scene_time(days_ago: int, number: int, count: int) -> datetime:
    """In this machine's time zone, which is the visitor's."""
    share = (number + 0.8 * draw(days_ago, number)) / count
    if not days_ago:
        return now() - TODAY * (1 - share)
    day = now().astimezone() - timedelta(days=days_ago)
    return day.replace(hour=OPENS_AT, minute=0) + OPEN_FOR * share


@dataclass
class Timeline:
    # When each step was really taken, and when the story has it.
    _marks: list[tuple[datetime, datetime]] = field(default_factory=list)
    _usage: list[Row] = field(default_factory=list)

    def pretend(self, at: datetime) -> None:
        """What is stored from now on happened then."""
        self._marks.append((now(), at))

    def take_usage(self, db: Database) -> None:
        """The gateway has counted the latest calls for today."""
        day = {"day": str(self._in_story(now()).astimezone(UTC).date())}
        with db.write(None) as session:
            taken = session.execute(sa.delete(_USAGE).returning(_USAGE))
            self._usage += [dict(row) | day for row in taken.mappings()]

    def _in_story(self, real: datetime) -> datetime:
        latest = max(bisect_right(self._marks, real, key=lambda mark: mark[0]) - 1, 0)
        taken, told = self._marks[latest]
        return told + (real - taken)

    def rewrite(self, db: Database) -> None:
        """Every date of every table, so that no two pages disagree. The queue keeps the real time."""
        tables = set(Base.metadata.tables.values()) - {Job.__table__, Timer.__table__}
        dates = (x for table in tables for x in table.columns if isinstance(x.type, UtcDateTime))
        with db.write(None) as session:
            for column in dates:
                stored = session.scalars(sa.select(column).where(column.is_not(None)).distinct())
                if moves := [{"real": real, "told": self._in_story(real)} for real in stored]:
                    update = sa.update(column.table).where(column == sa.bindparam("real"))
                    session.connection().execute(
                        update.values({column: sa.bindparam("told")}), moves
                    )
            # A key notes its use once a minute, and the whole story is played in less.
            last_call = sa.select(sa.func.max(Call.created_at)).where(Call.app == App.name)
            session.execute(sa.update(App).values(last_used_at=last_call.scalar_subquery()))
            gateway_usage.save(session, self._usage)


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
    # By topic, the id of the item that the lead wrote.
    written: dict[str, str] = field(default_factory=dict)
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
                    self._do(scene)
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

    def _do(self, chore: Chore) -> None:
        reply = self.stage.post(self.apps["lead"]["key"], *self._request_for(chore))
        if chore.do == "write":
            self.written[chore.topic] = reply.json()["id"]

    def _request_for(self, chore: Chore) -> tuple[str, object]:
        topics, teach = self.story.topics, f"/runs/{self.latest_run}/teach"
        match chore.do:
            case "write":
                return "/experiences", topics[chore.topic].item
            case "enforce":
                return f"/review/{self.written[chore.topic]}", {
                    "decision": "approve",
                    "enforced": True,
                }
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
