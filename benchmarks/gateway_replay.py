"""Replay recorded conversations through the gateway, side by side and without headers.

    python -m benchmarks.gateway_replay FILE.jsonl

Each row's `traj` is a list of OpenAI chat messages. A scripted model gives the recorded replies.
"""

import argparse
import json
import tempfile
import uuid
from collections import defaultdict
from itertools import zip_longest
from pathlib import Path

import sqlalchemy as sa

from app.core.record.models import Run
from app.kit import logs
from tests.support.agent_model import KEY, AgentModel
from tests.support.service import ADMIN_KEY, chat, eventually, in_thread

KEPT_TURNS = 3


def as_dify_rebuilds(messages):
    """Earlier turns get new call ids, and the oldest drop off."""
    asked = [at for at, message in enumerate(messages) if message["role"] == "user"]
    earlier = json.dumps(messages[asked[-KEPT_TURNS:][0] : asked[-1]])
    for message in messages[: asked[-1]]:
        if id := message.get("tool_call_id"):
            earlier = earlier.replace(id, uuid.uuid4().hex)
    return [messages[0], *json.loads(earlier), *messages[asked[-1] :]]


def replay(service, model, conversations, rebuild, named):
    """By conversation and turn, the ids of the runs that its calls were given."""
    agent, runs = service.gateway_key(uuid.uuid4().hex), defaultdict(set)
    moments = (
        [(number, said, at) for at, message in enumerate(said) if message["role"] == "assistant"]
        for number, said in enumerate(conversations)
    )
    for number, said, at in filter(None, (m for row in zip_longest(*moments) for m in row)):
        model.reply = lambda request, message=said[at]: message
        user = {"user": str(number)} if named else {}
        reply = agent.complete(rebuild(said[:at]), stream=at % 3 == 0, **user)
        turn = sum(message["role"] == "user" for message in said[:at])
        runs[number, turn].add(reply.headers["x-run-id"])
    return runs


def report(service, runs):
    ids = [id for turn in runs.values() for id in turn]
    query = sa.select(Run.name, Run.conversation_id).where(Run.name.in_(ids))
    eventually(lambda: len(service.sql(query)) == len(set(ids)), 300)
    conversation_of, owners = dict(service.sql(query)), defaultdict(set)
    for (number, _), turn in runs.items():
        for id in turn:
            owners[conversation_of[id]].add(number)
    mixed = len(ids) - len(set(ids)) + sum(len(numbers) > 1 for numbers in owners.values())
    whole = sum(len(turn) == 1 for turn in runs.values())
    return f"{whole} of {len(runs)} turns are one run; {len(owners)} conversations; {mixed} mixed"


def main():
    logs.configure("error")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    lines = parser.parse_args().file.read_text(encoding="utf-8").splitlines()
    recorded, model = [json.loads(line)["traj"] for line in lines], AgentModel()
    alike = [
        [said[0], *chat("Hi, I need help", "Gladly. With what?"), *said[1:]] for said in recorded
    ]
    settings = {"admin_key": ADMIN_KEY, "gateway_base_url": model.url, "gateway_api_key": KEY}
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        in_thread(settings | {"data_dir": scratch}) as service,
    ):
        for name, conversations, rebuild, named in (
            ("as recorded", recorded, list, False),
            ("rebuilt as Dify does", recorded, as_dify_rebuilds, False),
            ("identical openings", alike, list, False),
            ("identical openings, rebuilt, with `user`", alike, as_dify_rebuilds, True),
        ):
            found = report(service, replay(service, model, conversations, rebuild, named))
            print(f"= {len(conversations)} conversations, {name}: {found}", flush=True)


if __name__ == "__main__":
    main()
