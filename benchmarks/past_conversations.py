"""What an import of past conversations costs, in the service's CPU time and memory.

    python benchmarks/past_conversations.py [--sizes 2000 20000] [--files csv one_id]

Each file goes into a new store. `csv` has one message to a row, and the conversations interleaved.
`preview` is a dry run of it. `json` is one line of Langfuse's observations, packed. The rest are
refused: `one_id` has all rows in one conversation, and `cut` is `json` without its last character.
"""

import argparse
import csv
import gzip
import json
import os
import random
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from timing import memory_mb

from benchmarks.record import ANSWER_BYTES, prose
from tests.support.provider import Provider
from tests.support.service import base_settings, in_process, new_database

PATH = "/conversations/import"
MESSAGES = [("user", 80), ("assistant", ANSWER_BYTES)] * 2


def write_csv(path, count, id_of=str):
    chance = random.Random(0)
    with path.open("w", encoding="utf-8", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["conversation_id", "user", "role", "content"])
        for role, size in MESSAGES:
            for n in range(count):
                rows.writerow([id_of(n), n // 3, role, prose(chance, ("en", "zh")[n % 2], size)])


def write_json(path, count, end="]"):
    chance = random.Random(0)
    with gzip.open(path, "wt", encoding="utf-8") as file:
        for n in range(2 * count):
            asked, answered = (prose(chance, ("en", "zh")[n % 2], x) for _, x in MESSAGES[:2])
            row = {"traceId": n, "sessionId": n % count, "type": "GENERATION", "input": asked}
            row |= {"output": answered, "startTime": 1772355600 + n}
            file.write(("," if n else "[") + json.dumps(row, ensure_ascii=False))
        file.write(end)


FILES = {
    "csv": write_csv,
    "preview": write_csv,
    "json": write_json,
    "one_id": partial(write_csv, id_of=lambda n: "c"),
    "cut": partial(write_json, end=""),
}


def cpu_seconds(service):
    fields = Path(f"/proc/{service.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def settled(service):
    """Its CPU time, once it has loaded what it loads after a start."""
    last = -1
    while (spent := cpu_seconds(service)) - last > 0.03:
        last = spent
        time.sleep(1)
    return spent


def measure(name, count):
    with tempfile.TemporaryDirectory() as folder, new_database() as url, closing(Provider()) as llm:
        FILES[name](path := Path(folder) / "past", count)
        with in_process(base_settings(Path(folder) / "data", url, llm)) as service:
            client, params = service.operator, {"dry_run": name == "preview"}
            # The first import loads the dictionaries.
            client.ok("POST", PATH, content="input,output\nHello 你好,Hi\n")
            started = settled(service)
            # This sets the process's peak back to what it holds now.
            Path(f"/proc/{service.process.pid}/clear_refs").write_text("5")
            before = memory_mb(service)
            with path.open("rb") as file:
                report = client.post(PATH, content=file, params=params, timeout=None).json()
            seconds, peak = cpu_seconds(service) - started, memory_mb(service, "VmHWM")
        result = report.get("detail") or f"{report['imported']} imported, {report['failed']} failed"
        print(
            f"{name}, {count} conversations, {path.stat().st_size / 1e6:.0f} MB: {seconds:.2f} s of CPU; "
            f"memory {before:.0f} MB before, {peak:.0f} MB at the most; {result}",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[2000, 20_000])
    parser.add_argument("--files", nargs="+", choices=FILES, default=FILES)
    given = parser.parse_args()
    for name in given.files:
        for count in given.sizes:
            measure(name, count)


if __name__ == "__main__":
    main()
