"""Plays an episode through a store's gateway, with a scripted model in the app's seat."""

import time
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import httpx2
import sqlalchemy as sa

from app.core.knowledge.models import Item
from app.core.record.usage import LlmCall
from app.core.workspaces.models import Workspace
from app.entry.exam.episodes import Episode, Result
from app.kit.clock import new_id, now
from app.kit.database.engine import Database
from app.kit.errors import Unavailable
from app.kit.jobs import queue
from app.kit.jobs.models import Job
from app.kit.text import is_chinese

POLL_SECONDS = 0.05
# A job that has been put off so often is waiting for a model that is away.
MAX_POSTPONED = 4
_LEARNING = ("read", "read_opening", "reconsider", "reflect", "teach", "compare", "hints")
# Nothing is left to chance, and no budget ends an episode.
_RULES = {"reflect_sample_rate": 0, "daily_token_budget": 10**9}


@dataclass
class Agent:
    """It gives the answer that it is told to, and keeps the prompt."""

    answer: str = ""
    prompt: str = ""

    def complete(self, body: dict[str, Any]) -> dict[str, Any]:
        self.prompt = "\n".join(str(message["content"]) for message in body["messages"])
        message = {"role": "assistant", "content": self.answer}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        return {"id": new_id(), "object": "chat.completion", "choices": [choice]}


@dataclass
class Player:
    # It has the admin key.
    client: httpx2.Client
    db: Database
    agent: Agent
    retry_seconds: float
    rules: dict[str, object] = field(default_factory=lambda: {"write_hints": False})

    def play(self, episode: Episode) -> Result:
        """Each has a workspace of its own. Raises `Unavailable` if the store's model stays away."""
        name, is_staff = new_id().lower(), episode.app == "staff"
        app = {"name": "app", "workspace": name, "gateway": True, "trusted": is_staff}
        made = self.client.post("/apps", json=app | {"remember_users": True}).raise_for_status()
        key = made.json()["key"]
        with self.db.read() as session:
            id = session.scalars(sa.select(Workspace.id).filter_by(name=name)).one()
        self._set_rules(name, _RULES | self.rules)
        turns = [*episode.turns, "好的。" if is_chinese(episode.system) else "OK."]
        for end in range(1, len(turns), 2):
            self._say(key, "speaker", episode.system, turns[:end], turns[end])
            self._let_learning_end(name, id)
        # Reading the probes would cost tokens, and show nothing.
        self._set_rules(name, {"reader_sample_rate": 0})
        held = {}
        for user in ("other", "speaker"):
            prompt = self._say(key, user, episode.system, [episode.probe], turns[-1])
            added = prompt.replace(episode.system, "", 1).replace(episode.probe, "")
            held[user] = episode.is_in(added)
        with self.db.read() as session:
            spent = sa.func.sum(LlmCall.prompt_tokens + LlmCall.completion_tokens)
            tokens = session.scalar(sa.select(spent).where(LlmCall.workspace_id == id))
            ending = sa.select(Item.id).filter_by(workspace_id=id).where(Item.expires_at > now())
            ends = session.scalar(ending.limit(1)) is not None
        return Result(episode=episode, ends=ends, tokens=tokens or 0, **held)

    def _set_rules(self, workspace: str, rules: dict[str, object]) -> None:
        headers = {"X-Workspace": workspace}
        self.client.patch("/settings", json=rules, headers=headers).raise_for_status()

    def _say(self, key: str, user: str, system: str, turns: list[str], answer: str) -> str:
        """Returns the prompt that the app's model got."""
        said = [{"role": ("user", "assistant")[n % 2], "content": x} for n, x in enumerate(turns)]
        messages = [{"role": "system", "content": system}, *said]
        self.agent.answer = answer
        self.client.post(
            "/v1/chat/completions",
            json={"model": "scripted", "messages": messages, "user": user},
            headers={"Authorization": f"Bearer {key}"},
        ).raise_for_status()
        return self.agent.prompt

    def _let_learning_end(self, workspace: str, workspace_id: int) -> None:
        # Any request has the workspace's calls put into the record first.
        self.client.get("/settings", headers={"X-Workspace": workspace}).raise_for_status()
        learning = sa.select(Job).where(Job.workspace_id == workspace_id, Job.kind.in_(_LEARNING))
        started = time.monotonic()
        while True:
            with self.db.read() as session:
                if not (jobs := session.scalars(learning).all()):
                    return
            waiting, soon = [x for x in jobs if not x.lease], timedelta(seconds=self.retry_seconds)
            if any(x.postponed >= MAX_POSTPONED and x.run_at > now() + soon for x in waiting):
                raise Unavailable("The model stopped answering.", "Check it, and try again.")
            if any(x.run_at <= now() for x in waiting):
                queue.work_arrived.set()
            # A slow model is looked after less often.
            time.sleep(min(1, max(POLL_SECONDS, (time.monotonic() - started) / 20)))
