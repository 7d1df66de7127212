"""Fills a scratch store through its API, with example lessons and simulated runs."""

import random
from datetime import timedelta
from typing import Any

import httpx2
import sqlalchemy as sa
from tqdm import tqdm

from app.core.lessons.models import Event
from app.core.runs.models import Conversation, Run
from app.core.runs.retrievals import Retrieval
from app.entry.demo import model
from app.kit.clock import now
from app.kit.database.engine import Database

APP_NAME = "example"
SIMULATED_DAYS = 13
MAX_MORE_ROUNDS = 40


def play(url: str, admin_key: str) -> None:
    examples = model.examples()
    chance = random.Random(0)
    with httpx2.Client(base_url=url, timeout=60, trust_env=False) as client:

        def send(path: str, body: object, key: str, method: str = "POST") -> Any:
            return (
                client.request(method, path, json=body, headers={"Authorization": f"Bearer {key}"})
                .raise_for_status()
                .json()
            )

        # Larger than a real holdout, so that verdicts come within seconds.
        rules = {"holdout_rate": 0.4, "review_all": True, "write_hints": False, "selector": "off"}
        send("/settings", rules, admin_key, "PATCH")
        key = send("/apps", {"name": APP_NAME}, admin_key)["key"]
        for number, example in enumerate(examples["served"] + examples["held"]):
            run_id = {"run_id": f"example-{number}"}
            example["id"] = send("/experiences", example["lesson"] | run_id, key)["id"]
        for example in examples["runs"]:
            for lesson in send("/reflect", example["run"] | {"wait": True}, key)["experiences"]:
                send(f"/experiences/{lesson['id']}/trials", {}, admin_key)

        runs = [example for example in examples["served"] for _ in range(example.get("runs", 0))]
        runs += [{"questions": examples["unanswered"], "odds": [0.5, 0.5], "id": None}] * 14
        chance.shuffle(runs)

        def simulate(example: dict[str, Any]) -> None:
            reply = send("/retrieve", {"query": chance.choice(example["questions"])}, key)
            shown = any(lesson["id"] == example["id"] for lesson in reply["experiences"])
            outcome = "success" if chance.random() < example["odds"][shown] else "failure"
            send("/feedback", {"retrieval_id": reply["retrieval_id"], "outcome": outcome}, key)

        for example in tqdm(runs, desc="Simulated runs", disable=None):
            simulate(example)
        # The holdout is drawn anew at each start, so a verdict can take more runs.
        for _ in range(MAX_MORE_ROUNDS):
            measured = send("/insights", None, admin_key, "GET")["measured"]
            helpful, harmful, *_ = examples["served"]
            if measured["harms"] and measured["overall"]["verdict"] == "helps":
                break
            for _ in range(20):
                simulate(helpful if measured["harms"] else harmful)
        send(
            "/suggestions",
            {"system_prompt": "You are the assistant of a web shop.\nAnswer briefly."},
            admin_key,
        )


def spread_over_days(db: Database) -> None:
    """Stretch the seconds that the traffic took, so that the charts have days to show."""
    with db.write(None) as session:
        rows: list[Any] = [
            *session.scalars(sa.select(Conversation)),
            *session.scalars(sa.select(Run)),
            *session.scalars(sa.select(Retrieval)),
            *session.scalars(sa.select(Event)),
        ]
        end = now()
        stretch = timedelta(days=SIMULATED_DAYS) / (end - min(row.created_at for row in rows))
        for row in rows:
            row.created_at = end - (end - row.created_at) * stretch
