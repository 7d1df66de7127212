import json
from pathlib import Path
from statistics import mean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.search.scoring import relevance
from app.search.scoring.features import Candidate
from app.search.scoring.situation import Situation, Turn

DATA = Path(__file__).parent.parent / "data" / "moments"
texts = st.text("ab 退款不要，_1?", min_size=1, max_size=12)
turns = st.lists(st.builds(Turn, texts, texts), min_size=1, max_size=9)
candidates = st.builds(
    Candidate,
    st.lists(texts, min_size=1, max_size=3),
    texts,
    texts,
    st.lists(texts, max_size=2),
    st.integers(0, 3),
)


@given(turns, st.lists(candidates, max_size=12))
def test_any_texts_get_scores_between_zero_and_one(turns, candidates):
    scores = [found.score for found in relevance.score(Situation(turns), candidates, None)]
    assert len(scores) == len(candidates) and all(0 <= score <= 1 for score in scores)


@given(turns)
def test_the_request_is_one_of_the_turns_and_counts_most(turns):
    situation = Situation(turns)
    assert situation.request in [turn.user for turn in turns]
    assert max(situation.passages.values()) == 1


def rows(name):
    return map(json.loads, (DATA / f"{name}.jsonl").read_text(encoding="utf-8").splitlines())


@pytest.mark.parametrize(
    ("hints", "least"),
    [
        ((), {"hit": 0.45, "silence": 0.65, "precision": 0.55}),
        (("triggers", "counter_examples"), {"hit": 0.6, "silence": 0.65, "precision": 0.65}),
    ],
    ids=["bare", "hinted"],
)
def test_quality_on_a_business_that_the_weights_have_not_seen(reviewer, hints, least):
    """The set is model-written and model-labelled. The floors stand a little under today's figures."""
    fields, names = ("problem", "wrong_action", "right_action", "tool", *hints), {}
    for entry in rows("entries"):
        lesson = {name: entry.get(name) for name in fields}
        names[reviewer.send_json("/experiences", **lesson)["id"]] = entry["id"]
    results = {"hit": [], "silence": [], "precision": [], "unrelated": []}
    for moment in rows("moments"):
        found = reviewer.found(None, messages=moment["messages"], tool_call=moment.get("tool_call"))
        fits = [names[id] in moment["relevant"] + moment["acceptable"] for id in found]
        results["precision"] += fits
        if moment["relevant"]:
            results["hit"].append(any(names[id] in moment["relevant"] for id in found))
        else:
            results["silence"].append(all(fits))
            results["unrelated"] += [not found] if moment["kind"] == "none_far" else []
    figures = {name: round(mean(values), 2) for name, values in results.items()}
    print(figures)
    assert all(figures[name] >= floor for name, floor in (least | {"unrelated": 0.9}).items()), (
        figures
    )
