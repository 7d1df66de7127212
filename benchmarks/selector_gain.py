"""What the selector adds on labelled moments, through a running service.

    python benchmarks/selector_gain.py FOLDER
    python benchmarks/selector_gain.py FOLDER --llm http://127.0.0.1:8080/v1 --moments 10

Without --llm, a stand-in answers from the labels. That is a ceiling, which no real model reaches.
Each set's lessons are stored without hints. Every figure is from the second half of its moments.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import mean

sys.path.insert(0, str(Path(__file__).parent.parent))

from sets import read_sets

from app.kit import logs
from tests.support import service as harness
from tests.support.provider import Provider

FIELDS = ("problem", "wrong_action", "right_action", "source_query", "tool")


def from_labels(data, moment):
    wanted = [entry["problem"] for entry in data.entries if entry["id"] in moment["relevant"]]
    return lambda asked: {
        "apply": [lesson["number"] for lesson in asked["lessons"] if lesson["when"] in wanted],
    }


def measure(service, provider, data, mode, limit):
    client, half = service.new_workspace(), len(data.rows) // 2
    client.rules(write_hints=False, selector_seconds=55, selector=mode)
    names = {
        client.send_json("/experiences", **{name: e.get(name) for name in FIELDS})["id"]: e["id"]
        for e in data.entries
    }

    def ask(moment):
        provider.select = from_labels(data, moment)
        return client.retrieve(None, messages=moment["messages"], tool_call=moment.get("tool_call"))

    results = defaultdict(list)
    for moment in data.rows[half:][:limit]:
        reply = ask(moment)
        served = [names[lesson["id"]] for lesson in reply["experiences"]]
        fits = [id in moment["relevant"] + moment["acceptable"] for id in served]
        if moment["relevant"]:
            results["hit"].append(bool(set(served) & set(moment["relevant"])))
        else:
            results["silence"].append(all(fits))
        results["precision"] += fits
        results["failed"].append(bool(reply["degraded"]))
    figures = {name: mean(values) for name, values in results.items() if values}
    cost = client.read("/insights")["total"]["selection"]
    return figures | {"calls a moment": cost["calls"] / len(results["failed"])}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--llm", help="an OpenAI-compatible address")
    parser.add_argument("--model", default="default")
    parser.add_argument("--moments", type=int, help="at most this many of each set")
    parser.add_argument("--modes", nargs="+", default=["off", "inline"])
    args = parser.parse_args()
    logs.configure("error")
    provider = Provider()
    with tempfile.TemporaryDirectory() as folder:
        settings = harness.base_settings(Path(folder), None, provider)
        settings |= {"llm_base_url": args.llm, "llm_model": args.model} if args.llm else {}
        with harness.in_thread(settings) as service:
            for mode in args.modes:
                sets = [
                    measure(service, provider, data, mode, args.moments)
                    for data in read_sets(args.folder)
                ]
                names = dict.fromkeys(name for row in sets for name in row)
                means = (f"{n} {mean(row[n] for row in sets if n in row):.2f}" for n in names)
                print(f"{mode:8}", *means, sep="  ", flush=True)


if __name__ == "__main__":
    main()
