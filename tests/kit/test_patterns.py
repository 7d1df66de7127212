"""No other thread runs during a search, so one slow pattern lets one message stall the service."""

import importlib
import inspect
import pkgutil
import re

import pytest

import app
from tests.support import patterns
from tests.support.patterns import slow_text, uses_in

# How many patterns a module makes of local values, which its source does not give.
MADE_AS_IT_RUNS = {
    # A plain word.
    "app.core.knowledge.similarity": 1,
    # An escaped value.
    "app.entry.exam.episodes": 1,
    # Escaped values, and the patterns of a list, which are found there.
    "app.kit.personal": 2,
    # Those of a list.
    "app.kit.redaction": 1,
}


def test_no_pattern_is_slower_than_linear():
    uses, unknown = {}, {}
    for _, name, is_package in pkgutil.walk_packages(app.__path__, "app."):
        if not (is_package or name.endswith("__main__")):
            module = importlib.import_module(name)
            found, calls = uses_in(inspect.getsource(module), vars(module))
            uses = dict.fromkeys(found, name) | uses
            unknown |= {name: len(calls)} if calls else {}
    assert len(uses) > 100
    assert unknown == MADE_AS_IT_RUNS
    slow = [
        f"{name}: {pattern.pattern!r}, {method} on {text}"
        for (pattern, method), name in uses.items()
        if (text := slow_text(pattern, method))
    ]
    assert not slow, "\n".join(slow)


SOURCE = """
import re
WHOLE, RULES = re.compile("a"), [("label", re.compile("b"))]
START = re.compile("c")
def read(text, word):
    START.match(text), [rule.search(text) for _, rule in RULES]
    re.sub("d", "", text, flags=re.I), re.fullmatch(word, text)
"""


def test_patterns_are_found_with_the_way_they_are_used():
    exec(SOURCE, names := {})
    uses, unknown = uses_in(SOURCE, names)
    assert set(uses) == {
        (re.compile("a"), "finditer"),
        (re.compile("b"), "finditer"),
        (re.compile("c"), "match"),
        (re.compile("d", re.I), "finditer"),
    }
    assert unknown == ["re.fullmatch(word, text)"]


@pytest.mark.parametrize(
    ("pattern", "method", "is_slow"),
    [
        (r"(?:ok|嗯+)*", "fullmatch", True),
        (r"<(\w)>.*?</\1>", "finditer", True),
        (r"\w+=", "search", True),
        (r"\w+=", "match", False),
        (r"\b\w+=", "search", False),
    ],
)
def test_a_slow_pattern_is_told_from_a_linear_one(monkeypatch, pattern, method, is_slow):
    monkeypatch.setattr(patterns, "MAX_CPU_SECONDS", 0.2)
    assert bool(slow_text(re.compile(pattern), method)) == is_slow
