"""What an import of past conversations costs, in time and in the service's memory.

    python benchmarks/past_conversations.py [--sizes 2000 20000]

Each size goes into a new store, as a CSV with one message to a row and the conversations interleaved.
"""

import argparse
import csv
import random
import tempfile
import time
from contextlib import closing
from pathlib import Path

from timing import memory_mb

from benchmarks.record import ANSWER_BYTES, prose
from tests.support.provider import Provider
from tests.support.service import base_settings, in_process, new_database

MESSAGES = [("user", 80), ("assistant", ANSWER_BYTES)] * 2


def write_file(path, count):
    chance = random.Random(0)
    with path.open("w", encoding="utf-8", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["conversation_id", "user", "role", "content"])
        for role, size in MESSAGES:
            for n in range(count):
                rows.writerow([n, n // 3, role, prose(chance, ("en", "zh")[n % 2], size)])


def measure(count):
    with tempfile.TemporaryDirectory() as folder, new_database() as url, closing(Provider()) as llm:
        write_file(path := Path(folder) / "past.csv", count)
        with in_process(base_settings(Path(folder) / "data", url, llm)) as service:
            client = service.operator
            # The first import loads the dictionaries.
            client.ok("POST", "/conversations/import", content="input,output\nHello 你好,Hi\n")
            # This sets the process's peak back to what it holds now.
            Path(f"/proc/{service.process.pid}/clear_refs").write_text("5")
            before, started = memory_mb(service), time.perf_counter()
            with path.open("rb") as file:
                client.ok("POST", "/conversations/import", content=file, timeout=None)
            seconds, peak = time.perf_counter() - started, memory_mb(service, "VmHWM")
            stored = client.read("/conversations/import/learning")["to_read"]
        print(
            f"{stored} of {count} conversations, {path.stat().st_size / 1e6:.0f} MB: {seconds:.1f} s; "
            f"memory {before:.0f} MB before, {peak:.0f} MB at the most",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[2000, 20_000])
    for count in parser.parse_args().sizes:
        measure(count)


if __name__ == "__main__":
    main()
