"""Reads a folder of retrieval sets: each has entries.jsonl and queries.jsonl."""

import json
from dataclasses import dataclass
from pathlib import Path

NEUTRAL_ADVICE = "按此类请求的标准流程处理。"


@dataclass
class RetrievalSet:
    name: str
    entries: list[dict]
    queries: list[dict]


def read_rows(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def read_sets(folder):
    return [
        RetrievalSet(
            path.name, read_rows(path / "entries.jsonl"), read_rows(path / "queries.jsonl")
        )
        for path in sorted(Path(folder).iterdir())
    ]


def as_lesson(entry):
    fields = ("problem", "wrong_action", "right_action", "source_query")
    return {"right_action": NEUTRAL_ADVICE} | {
        name: entry[name] for name in fields if name in entry
    }
