"""Take recorded runs through /reflect and the gateway to lessons, then find and read each one.

    python -m benchmarks.recorded_runs FILE.jsonl...

Each row has `outcome`, and `traj` (chat messages) or `log` (text). A scripted model writes one
lesson for each failure, so this checks the record and the loop, and not what a model can learn.
"""

import argparse
import json
import re
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

from app.kit.redaction import redact
from tests.support.agent_model import KEY, AgentModel
from tests.support.provider import Provider
from tests.support.service import base_settings, eventually, in_process, new_database

LESSON = {"problem": "The user has a request like this one", "right_action": "Check each step"}


def texts_of(row):
    if "log" in row:
        return [line.strip() for line in row["log"].splitlines()[1:] if line.strip()]
    return [message["content"] for message in row["traj"] if message.get("content")]


def through_reflect(client, model, row):
    run = {"messages": row["traj"]} if "traj" in row else {"steps": row["log"]}
    client.send_json("/reflect", **run, outcome=row["outcome"], run_id="r")
    return texts_of(row)


def through_gateway(client, model, row):
    said = row["traj"]
    replies = [at for at, message in enumerate(said) if message["role"] == "assistant"]
    for at in replies:
        model.reply = lambda request, message=said[at]: message
        run_id = client.complete(said[:at], stream=True).headers["x-run-id"]
    client.send_json("/feedback", run_id=run_id, outcome=row["outcome"])
    # What follows the last reply never reaches a model.
    return texts_of({"traj": said[: replies[-1] + 1]})


def letters(text):
    return re.sub(r"\W", "", text)


def is_whole(texts, conversation):
    """Every text is there, but for what redaction replaced."""
    stored = [x["content"] for run in conversation["runs"] for x in run["messages"]]
    patterns = [
        ".*".join(map(letters, re.split(r"\[[A-Z_]+\]", text))) for text in dict.fromkeys(stored)
    ]
    exact = set(patterns)
    masked = [re.compile(pattern) for pattern in patterns if ".*" in pattern]
    return all(
        letters(text) in exact or any(pattern.fullmatch(letters(text)) for pattern in masked)
        for text in texts
    )


def check(service, model, way_in, row):
    admin = service.new_workspace()
    admin.rules(
        reflect_sample_rate=0, reflect_above_steps=10_000, write_hints=False, selector="off"
    )
    texts = way_in(service.gateway_key(admin.workspace), model, row)
    word = max(re.findall(r"\b[a-z]{4,}\b", redact(" ".join(texts[len(texts) // 3 :]))), key=len)
    found = admin.read("/conversations", q=word)["items"]
    whole = len(found) == 1 and is_whole(texts, admin.read(f"/conversations/{found[0]['id']}"))
    done = {"runs": 1, "found": len(found) == 1, "whole": whole}
    if row["outcome"] == "failure":
        [lesson, *_] = eventually(admin.lessons)
        admin.send_json(f"/review/{lesson['id']}", decision="approve")
        served = admin.found(lesson["source_query"] or lesson["problem"])
        done |= {"failures": 1, "served": lesson["id"] in served}
    return done


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    files = parser.parse_args().files
    with (
        tempfile.TemporaryDirectory() as folder,
        new_database() as url,
        closing(Provider()) as llm,
        closing(AgentModel()) as model,
    ):
        llm.script({"experiences": [LESSON]})
        gateway = {"gateway_base_url": model.url, "gateway_api_key": KEY}
        with in_process(base_settings(Path(folder) / "data", url, llm) | gateway) as service:
            for path in files:
                rows = list(map(json.loads, path.read_text(encoding="utf-8").splitlines()))
                for way_in in (through_reflect, through_gateway)[: 1 + ("traj" in rows[0])]:
                    totals = Counter()
                    for row in rows:
                        totals.update(
                            {k: int(x) for k, x in check(service, model, way_in, row).items()}
                        )
                    print(path.name, way_in.__name__, dict(totals), flush=True)


if __name__ == "__main__":
    main()
