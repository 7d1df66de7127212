"""Writes a replay as a JUnit report, which CI systems show."""

import re
from pathlib import Path
from xml.etree import ElementTree

from app.features.trials.replay_schemas import ReplayedCase, ReplayOut
from app.kit.text import one_line, shorten

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def title_of(case: ReplayedCase) -> str:
    return f"{shorten(one_line(case.request), 100)} [{case.case_id}]"


def details_of(case: ReplayedCase) -> list[str]:
    parts = {"Expected": case.expected, "Got": case.step, "Why": case.why}
    return [f"{name}: {text}" for name, text in parts.items() if text]


def write(replay: ReplayOut, path: Path) -> None:
    """A case that was not judged, or never had its turn, is an error."""
    counts = {
        "tests": replay.total,
        "failures": replay.failed,
        "errors": replay.total - replay.passed - replay.failed,
    }
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root, "testsuite", {k: str(n) for k, n in counts.items()}, name="hindsight-store"
    )
    for case in replay.cases:
        test = ElementTree.SubElement(
            suite, "testcase", classname=case.model or "replay", name=title_of(case)
        )
        if case.result != "passed":
            kind = "failure" if case.result == "failed" else "error"
            why = case.why or ("" if case.result else replay.summary)
            ElementTree.SubElement(test, kind, message=why).text = "\n".join(details_of(case))
    text = ElementTree.tostring(root, "unicode")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        f'<?xml version="1.0" encoding="UTF-8"?>\n{_NOT_IN_XML.sub("", text)}\n', "utf-8"
    )
