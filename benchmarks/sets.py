"""Reads a folder of labelled sets.

Each set is a folder with the lessons in entries.jsonl, and either single questions in
queries.jsonl or conversations in moments.jsonl. benchmarks/data/moments shows the fields.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path

NEUTRAL_ADVICE = "按此类请求的标准流程处理。"


@dataclass(frozen=True)
class LabelledSet:
    folder: str
    name: str
    has_moments: bool
    entries: list[dict] = field(compare=False)
    rows: list[dict] = field(compare=False)


def read_rows(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def read_sets(folder):
    sets = []
    for path in sorted(Path(folder).iterdir()):
        has_moments = (path / "moments.jsonl").exists()
        entries = [{"right_action": NEUTRAL_ADVICE} | e for e in read_rows(path / "entries.jsonl")]
        rows = read_rows(path / ("moments.jsonl" if has_moments else "queries.jsonl"))
        sets.append(LabelledSet(str(folder), path.name, has_moments, entries, rows))
    return sets
