"""How much of a failed run's evidence is in the prompt, at several budgets.

    python benchmarks/trace_coverage.py FILE.jsonl... [--budgets 16000 4000]

Each row has `outcome`, and `traj` (chat messages) or `log` (text). `cause.step` is the 1-based
position of the message at fault.
"""

import argparse
import re
from collections import Counter
from pathlib import Path

from sets import read_rows

from app.core.traces import budget, formats
from app.core.traces.trace import numbered
from app.kit.inputs import structured
from app.kit.text import one_line


def read(given):
    return numbered(formats.read_steps(given), 0).redacted()


def leaves(value):
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [leaf for item in items for leaf in leaves(item)]
    return [str(value)]


def labelled_step(row):
    """The number of the step that the labelled message became."""
    at = (row.get("cause") or {}).get("step")
    if at and "traj" in row:
        until = [m for n, m in enumerate(row["traj"], 1) if m.get("index", n) <= at]
        return read(until).steps[-1].number
    return None


def sections_on(policy, tools):
    """The lines under each heading that has a used tool's verb, such as "Cancel"."""
    verbs = {tool.partition("_")[0] for tool in tools}
    sections = re.split(r"(?m)^#+ ", policy)
    on_tools = (s for s in sections if s.partition(" ")[0].lower() in verbs)
    return [one_line(line) for s in on_tools for line in s.splitlines()[1:] if line.strip()]


def measure(row, tokens, counts):
    def count(name, *found):
        counts[name, "kept"] += sum(found)
        counts[name, "of"] += len(found)

    def is_whole(step):
        same = cut.get(step.number)
        fields = ("text", "arguments")
        return bool(same) and all(
            structured(getattr(same, name)) == structured(getattr(step, name)) for name in fields
        )

    whole = read(row.get("traj") or row["log"])
    fitted = budget.fit(whole, tokens)
    cut, prompt = {step.number: step for step in fitted.steps}, budget.render(fitted)
    count("whole runs", all(map(is_whole, whole.steps)))
    if number := labelled_step(row):
        count("labelled steps", is_whole(whole.steps[number - 1]))
    for policy in whole.texts("system"):
        count("policy lines", *(one_line(x) in prompt for x in policy.splitlines() if x.strip()))
        count(
            "policy lines on the tools used",
            *(x in prompt for x in sections_on(policy, whole.tools)),
        )
    for step in (step for step in whole.steps if step.tool and step.text):
        count("tool results", is_whole(step))
        if not isinstance(data := structured(step.text), str):
            shown = cut[step.number].text if step.number in cut else ""
            count("results that are still JSON", not isinstance(structured(shown), str))
            later = " ".join(s.arguments or "" for s in whole.steps[step.number :])
            used = {leaf for leaf in leaves(data) if len(leaf) > 4 and leaf in later}
            count("values that a later call used", *(leaf in shown for leaf in used))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--budgets", nargs="+", type=int, default=[16_000, 4000])
    args = parser.parse_args()
    failures = [
        row for path in args.files for row in read_rows(path) if row["outcome"] == "failure"
    ]
    for tokens in args.budgets:
        counts = Counter()
        for row in failures:
            measure(row, tokens, counts)
        print(f"At {tokens} tokens:")
        for name in dict.fromkeys(name for name, _ in counts):
            print(f"  {name}: {counts[name, 'kept']} of {counts[name, 'of']}")


if __name__ == "__main__":
    main()
