"""Post recorded traces to a running service, and print what its model wrote.

    python benchmarks/reflect_traces.py URL ADMIN_KEY FILE.jsonl... [--reflect N]

Each row has `outcome`, and `traj` (chat messages) or `log` (text). Every trace is posted;
the first N failures of each file are reflected on, and taken through
approval, retrieval and feedback.
"""

import argparse
import json
import time
import uuid
from pathlib import Path

import httpx2
from sets import read_rows

from app.core.workspaces.rules import Rules


def as_run(row):
    return {"messages": row["traj"]} if "traj" in row else {"steps": row["log"]}


def close_the_loop(client, run):
    reflection = client.post("/reflect", json=run).raise_for_status().json()
    while reflection["status"] in ("queued", "running"):
        time.sleep(2)
        reflection = client.get(f"/reflections/{reflection['id']}").json()
    print(
        json.dumps(
            {k: reflection[k] for k in ("status", "reason", "findings", "usage")},
            ensure_ascii=False,
        )
    )
    for lesson in reflection["experiences"]:
        client.post(f"/review/{lesson['id']}", json={"decision": "approve"}).raise_for_status()
        found = client.post("/retrieve", json={"query": lesson["source_query"]}).json()
        feedback = client.post(
            "/feedback", json={"retrieval_id": found["retrieval_id"], "outcome": "success"}
        )
        changes = [c for c in feedback.json()["changes"] if c["id"] == lesson["id"]]
        print(
            f"  was {lesson['status']}; after approval, retrieval and feedback: {changes}",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("admin_key")
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--reflect", type=int, default=0)
    parser.add_argument(
        "--budget", type=int, default=Rules().trace_token_budget, help="for a slow model"
    )
    args = parser.parse_args()

    def workspace(**rules):
        client = httpx2.Client(
            base_url=args.url, headers={"Authorization": f"Bearer {args.admin_key}"}
        )
        client.headers["X-Workspace"] = client.post(
            "/apps", json={"name": "traces", "workspace": uuid.uuid4().hex}
        ).json()["workspace"]
        client.patch("/settings", json=rules).raise_for_status()
        return client

    for path in args.files:
        rows = read_rows(path)
        runs = [as_run(row) | {"outcome": row["outcome"]} for row in rows]
        idle = workspace(daily_token_budget=0)
        accepted = sum(idle.post("/reflect", json=run).status_code == 202 for run in runs)
        print(f"{path.name}: {accepted} of {len(rows)} accepted", flush=True)
        for run in [run for run in runs if run["outcome"] == "failure"][: args.reflect]:
            close_the_loop(workspace(trace_token_budget=args.budget), run)


if __name__ == "__main__":
    main()
