"""Reflect on labelled failures with replies that are written beforehand, by any model.

    python -m benchmarks.replay_reflections FILE.jsonl FOLDER

The first pass writes each run's prompt to FOLDER/prompts. Put a reply to each, under the same name,
in FOLDER/good, and a faulty one in FOLDER/bad. The next pass writes the second looks' prompts to
FOLDER/looks, under names that don't tell the two apart. Put their replies in FOLDER/verdicts.
The last pass prints what became of each lesson, and keeps the details in FOLDER/results.jsonl.
"""

import argparse
import json
import tempfile
from pathlib import Path

from app.kit.text import digest
from tests.support.provider import Provider
from tests.support.service import base_settings, in_thread


def read_or_ask(reply: Path, prompt: Path, body):
    prompt.parent.mkdir(parents=True, exist_ok=True)
    text = "\n\n".join(f"<{m['role']}>\n{m['content']}" for m in body["messages"])
    prompt.write_text(text, encoding="utf-8")
    return reply.read_text(encoding="utf-8") if reply.exists() else {"experiences": []}


class FromFiles(Provider):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.kind, self.name = folder, "", ""

    def _chat(self, body):
        if '"verdicts"' in body["messages"][0]["content"]:
            name = f"{digest(self.kind, self.name)[:8]}.txt"
            paths = self.folder / "verdicts" / name, self.folder / "looks" / name
        else:
            paths = self.folder / self.kind / self.name, self.folder / "prompts" / self.name
        return read_or_ask(*paths, body), {}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    rows = map(json.loads, args.file.read_text(encoding="utf-8").splitlines())
    failures = [row for row in rows if row["outcome"] == "failure" and row["cause"]]
    args.folder.mkdir(parents=True, exist_ok=True)
    llm = FromFiles(args.folder)
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        in_thread(base_settings(Path(scratch), None, llm)) as service,
        (args.folder / "results.jsonl").open("w", encoding="utf-8") as results,
    ):
        for llm.kind in ("good", "bad"):
            for number, row in enumerate(failures, 1):
                llm.name = f"{number:02}.txt"
                run = {"messages": row["traj"], "outcome": "failure", "wait": True}
                done = service.new_workspace().send_json("/reflect", **run)
                print(json.dumps({"kind": llm.kind, "run": number} | done), file=results)
                held = [[r["code"] for r in x["reasons"]] or "live" for x in done["experiences"]]
                print("=", llm.kind, number, done["usage"]["calls"], "calls", held, done["reason"])


if __name__ == "__main__":
    main()
