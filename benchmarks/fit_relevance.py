"""Fit the relevance weights, and report how they do on sets that they were not fitted on.

    python benchmarks/fit_relevance.py SETS_FOLDER [--write] [--model NAME]

With --model, nothing is fitted: the shipped weights are scored with that embedding model.
"""

import argparse
import json
import random
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sets import as_lesson, read_sets

from app.adapters.embeddings import local_model
from app.adapters.vectors import unit
from app.core.workspaces.rules import Rules
from app.features.serving.selection import RUNNER_UP_ODDS
from app.kit.settings import DEFAULT_EMBEDDING_MODEL
from app.kit.terms import keywords
from app.search.scoring import relevance as scoring
from app.search.scoring.calibration import PROBES, calibrate
from app.search.scoring.features import CANDIDATES, Candidate, Meaning, measure

# The features that rank the candidates, and the further ones that judge the best. With embeddings,
# those that are missing here did not help on the sets that were left out.
FEATURES = {
    "meaning": ("centre covered share learned counter length", "crowd explained taught against"),
    "words": (
        "centre words covered share learned counter length hub",
        "nearest crowd explained missed taught against",
    ),
}
BY_KEYWORD = 3
# How much each kind of store counts in the fit.
STORE_WEIGHTS = {"cold": 1.0, "learned": 1.0, "tiny": 0.3, "crowded": 0.1}
# Once feedback comes, a wrong lesson is soon ruled out, while a missed one is never corrected.
LEARNED_HIT_WEIGHT = 2.4
RULES = Rules()


@dataclass
class Case:
    query: str
    features: dict
    ids: list
    right: np.ndarray
    answerable: bool


class Store:
    """Proposes candidates as the index does."""

    def __init__(self, entries, meaning, triggers=None, counters=None):
        self.meaning, self.ids, self.candidates = meaning, [e["id"] for e in entries], []
        for entry in entries:
            lesson = as_lesson(entry)
            learned = (triggers or {}).get(entry["id"], [])[-RULES.max_triggers :]
            own = [lesson[name] for name in ("problem", "source_query") if name in lesson]
            against = (counters or {}).get(entry["id"], [])[-RULES.max_triggers :]
            advice = f"{lesson.get('wrong_action', '')} {lesson['right_action']}"
            self.candidates.append(Candidate(own + learned, against, len(learned), advice))
        self.words = [keywords(" ".join([*c.phrases, c.advice])).keys() for c in self.candidates]
        self.holders = Counter(word for words in self.words for word in words)
        if meaning:
            means = [np.mean([meaning.vectors[p] for p in c.phrases], 0) for c in self.candidates]
            self.centres = unit(np.stack(means))

    def ask(self, row):
        asked = keywords(row["query"]).keys()
        rarity = [
            sum(np.log1p(len(self.ids) / self.holders[w]) for w in asked & words)
            for words in self.words
        ]
        near = [i for i in np.argsort(rarity)[::-1][:CANDIDATES] if rarity[i]]
        if self.meaning:
            by_meaning = np.argsort(-self.centres @ self.meaning.vectors[row["query"]])
            near = list(dict.fromkeys([*by_meaning[: CANDIDATES - BY_KEYWORD], *near[:BY_KEYWORD]]))
        features = (
            dict(measure(row["query"], [self.candidates[i] for i in near], self.meaning))
            if near
            else {}
        )
        ids = [self.ids[i] for i in near]
        right = np.array([id in row["relevant"] for id in ids], dtype=bool)
        return Case(row["query"], features, ids, right, bool(set(self.ids) & set(row["relevant"])))


def served(case, weights):
    if not case.ids:
        return []
    certainty, odds = scoring.combine(case.features, weights)
    best = np.argsort(odds)[::-1][: RULES.top_k]
    return [i for i in best if certainty >= RULES.relevance_floor and odds[i] >= RUNNER_UP_ODDS]


def cases_of(data, meaning, weights):
    """The set as it is, after feedback on half of it, in stores of 1 to 3, and among look-alikes."""
    half, chance = len(data.queries) // 2, random.Random(0)
    cold = list(map(Store(data.entries, meaning).ask, data.queries))
    triggers, counters = defaultdict(list), defaultdict(list)
    for case in cold[:half]:
        for i in served(case, weights):
            (triggers if case.right[i] else counters)[case.ids[i]].append(case.query)
    learned = Store(data.entries, meaning, triggers, counters)
    tiny = []
    for row in data.queries[:half]:
        others = [e for e in data.entries if e["id"] not in row["relevant"]]
        own = [e for e in data.entries if e["id"] in row["relevant"] and chance.random() < 0.6]
        tiny.append(
            Store(own + chance.sample(others, chance.randint(0 if own else 1, 2)), meaning).ask(row)
        )
    alike = [
        {"id": q["relevant"][0], "problem": q["query"]}
        for q in data.queries[:half]
        if q["relevant"]
    ]
    return {
        "cold": cold,
        "learned": list(map(learned.ask, data.queries[half:])),
        "tiny": tiny,
        "crowded": list(map(Store(data.entries + alike, meaning).ask, data.queries[half:])),
    }


def newton(gradient_and_curvature, size, penalty):
    weights = np.zeros(size)
    for step in range(14):
        gradient, curvature = gradient_and_curvature(weights)
        move = np.linalg.solve(curvature + penalty * np.eye(size), gradient + penalty * weights)
        weights -= move * (0.5 if step < 4 else 1)
    return weights


def fit_rank(groups, names):
    """A softmax over the candidates of each query that has a right one among them."""
    rows = [
        (c, STORE_WEIGHTS[kind] * 300 / len(cases))
        for kind, cases in groups
        for c in cases
        if c.right.any()
    ]
    x = np.zeros((len(rows), CANDIDATES, len(names)))
    target, present = np.zeros((2, len(rows), CANDIDATES))
    for i, (case, _) in enumerate(rows):
        count = len(case.ids)
        x[i, :count] = np.column_stack([case.features[name] for name in names])
        target[i, :count], present[i, :count] = case.right / case.right.sum(), 1
    weight = np.array([w for _, w in rows])

    def derivatives(weights):
        odds = np.exp(x @ weights) * present
        p = odds / odds.sum(axis=1, keepdims=True)
        mean = np.einsum("qc,qcf->qf", p, x)
        spread = np.einsum("qc,qcf,qcg->fg", p * weight[:, None], x, x) - (mean.T * weight) @ mean
        return np.einsum("qc,qcf->f", (p - target) * weight[:, None], x), spread

    return dict(zip(names, newton(derivatives, len(names), 0.5), strict=True))


def fit_gate(groups, rank, names):
    """A logistic regression in which a hit and a right silence count the same."""
    rows = []
    for kind, cases in groups:
        sizes = Counter(case.answerable for case in cases)
        for case in (case for case in cases if case.ids):
            order = np.argsort(-sum(case.features[name] * w for name, w in rank.items()))
            if case.right[order[: RULES.top_k]].any() or not case.answerable:
                values = [case.features[name][order[0]] for name in names]
                weight = STORE_WEIGHTS[kind] * 150 / sizes[case.answerable]
                weight *= LEARNED_HIT_WEIGHT if kind == "learned" and case.answerable else 1
                rows.append([*values, 1, case.answerable, weight])
    table = np.array(rows)
    x, y, weight = table[:, :-2], table[:, -2], table[:, -1]

    def derivatives(weights):
        p = 1 / (1 + np.exp(-x @ weights))
        return x.T @ (weight * (p - y)), (x.T * (weight * p * (1 - p))) @ x

    return dict(zip([*names, "bias"], newton(derivatives, x.shape[1], 0.1), strict=True))


def fit(sets, mode):
    groups = [group for cases in sets for group in cases.items()]
    ranking, judging = map(str.split, FEATURES[mode])
    rank = fit_rank(groups, ranking)
    parts = {"rank": rank, "gate": fit_gate(groups, rank, ranking + judging)}
    return {part: {k: round(float(v), 2) for k, v in w.items()} for part, w in parts.items()}


def figures(cases, weights):
    results = [(case, served(case, weights)) for case in cases]
    first = np.mean([c.right[found[:1]].any() for c, found in results if c.answerable])
    three = np.mean([c.right[found].any() for c, found in results if c.answerable])
    silence = np.mean([not found for c, found in results if not c.answerable])
    return first, three, silence, (three + silence) / 2


def report(title, cases_by_set, weights_by_set):
    for kind in STORE_WEIGHTS:
        rows = [figures(cases[kind], weights_by_set[name]) for name, cases in cases_by_set.items()]
        means = zip(("hit@1", "hit@3", "silence", "balanced"), np.mean(rows, axis=0), strict=True)
        each = " ".join(f"{row[3]:.2f}" for row in rows)
        print(f"{title:20}{kind:9}" + "  ".join(f"{n} {v:.3f}" for n, v in means) + f"  ({each})")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--write", action="store_true", help="replace the shipped weights")
    parser.add_argument("--model")
    args = parser.parse_args()
    sets = read_sets(args.folder)
    model = local_model.LocalModel(
        local_model.prepare(args.model or DEFAULT_EMBEDDING_MODEL), workers=1
    )
    texts = [
        row.get(name)
        for s in sets
        for row in s.entries + s.queries
        for name in ("problem", "source_query", "query")
    ]
    texts = sorted(set(texts) - {None})
    meaning = Meaning(
        dict(zip(texts, model.embed(texts), strict=True)), calibrate(model.embed(PROBES))
    )

    fitted = {}
    for mode, given in (("meaning", meaning), ("words", None)):
        cases = {s.name: cases_of(s, given, scoring.WEIGHTS[mode]) for s in sets}
        if args.model:
            report(mode, cases, dict.fromkeys(cases, scoring.WEIGHTS[mode]))
            return
        fitted[mode] = fit(cases.values(), mode)
        report(f"{mode}, all sets", cases, dict.fromkeys(cases, fitted[mode]))
        left_out = {
            name: fit([c for other, c in cases.items() if other != name], mode) for name in cases
        }
        report(f"{mode}, left out", cases, left_out)
    if args.write:
        path = Path(scoring.__file__).with_name("weights.json")
        path.write_text(json.dumps(fitted, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
