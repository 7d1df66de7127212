"""Fit the relevance weights, and report how they do on sets that they were not fitted on.

    python benchmarks/fit_relevance.py FOLDER... [--write] [--model NAME]

A FOLDER holds sets; see sets.py. With --model, nothing is fitted: the shipped weights are scored
with that embedding model.
"""

import argparse
import json
import math
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, softmax
from sets import read_sets
from stores import RULES, Embeddings, cases_of

from app.kit.settings import DEFAULT_EMBEDDING_MODEL
from app.search.scoring import relevance
from app.search.scoring.features import CANDIDATES

# The features that make up the fit, and those of the gate. Others did not help on sets left out.
GATE = """fit crowd behind behind_with_hints alone alone_with_hints hints learned turns
    counter_examples counter_words"""
FEATURES = {
    "meaning": {
        "fit": "meaning advice_meaning words advice_words guard learned other_language",
        "gate": f"{GATE} counter_meaning",
    },
    "words": {"fit": "wording words advice_words guard learned", "gate": GATE},
}
# What a hit is worth, and what each wrong lesson costs, where a right silence is worth 1.
# The labels of question sets don't say which other lessons would do no harm.
STAKES = {"bare": (1.9, 0.17), "hinted": (1.28, 0.2), "cold": (0.8, 0), "learned": (1.9, 0)}
SIZE_WEIGHTS = {"own": 1.0, "1-2": 0.3, "10,000": 0.15}
# Most of what a store of one or two lessons is asked has no lesson, so there silence matters more.
HIT_WORTH_IN_A_SMALL_STORE = 0.75
# The fit treats a lesson as served with a chance that rises this steeply around the floor.
STEEPNESS = 3
PENALTY = 0.001


def table(rows, names, length):
    """Features as an array, padded with zeros to `length` candidates."""
    return [[row[name] for name in names] for row in rows] + [[0] * len(names)] * (
        length - len(rows)
    )


def padded(flags, length):
    return [*flags, *[False] * (length - len(flags))]


def fit_ranking(groups, names):
    """A softmax over the candidates of each case that has a right one among them."""
    rows = [
        (case, SIZE_WEIGHTS[size] * 150 / max(len(found), 75))
        for (_, _, size), cases in groups.items()
        for found in [[case for case in cases if any(case.right) and size != "1-2"]]
        for case in found
    ]
    x = np.array([table(case.features, names, CANDIDATES) for case, _ in rows])
    right = np.array([padded(case.right, CANDIDATES) for case, _ in rows])
    rivals = right | np.array([padded(case.wrong, CANDIDATES) for case, _ in rows])
    target = right / right.sum(axis=1, keepdims=True)
    weight = np.array([[weight] for _, weight in rows])

    def loss(w):
        p = softmax(np.where(rivals, x @ w, -1e9), axis=1)
        gradient = np.einsum("qc,qcf->f", weight * (p - target), x) + w / 2
        return -(weight * target * np.log(p + 1e-12)).sum() + w @ w / 4, gradient

    return dict(zip(names, minimize(loss, np.zeros(len(names)), jac=True).x, strict=True))


def fit_gate(groups, ranking, names):
    """The weights that give the most hits and right silences, less the cost of wrong lessons."""
    x, decisive, wrong, stake, cost = [], [], [], [], []
    for (_, phase, size), cases in groups.items():
        hit_worth, wrong_cost = STAKES[phase]
        hit_worth *= HIT_WORTH_IN_A_SMALL_STORE if size == "1-2" else 1
        answerable = sum(case.answerable for case in cases)
        for case in (case for case in cases if case.features):
            rows = relevance.compared(case.features, case.candidates, ranking)
            best = sorted(range(len(rows)), key=lambda i: -rows[i]["fit"])[: RULES.top_k]
            x.append(table([rows[i] for i in best], names, RULES.top_k))
            wrong.append(padded([case.wrong[i] for i in best], RULES.top_k))
            # A hit needs one right lesson, and one wrong lesson breaks a silence.
            if case.answerable:
                decisive.append(padded([case.right[i] for i in best], RULES.top_k))
                worth = hit_worth / max(answerable, 40)
            else:
                decisive.append(wrong[-1])
                worth = -1 / max(len(cases) - answerable, 20)
            stake.append(SIZE_WEIGHTS[size] * worth)
            cost.append([SIZE_WEIGHTS[size] * wrong_cost / len(cases)])
    x, decisive, wrong, stake, cost = map(np.array, (x, decisive, wrong, stake, cost))
    mean, spread = x.mean(axis=(0, 1)), x.std(axis=(0, 1)) + 1e-9
    x = np.dstack([(x - mean) / spread, np.ones(x.shape[:2])])
    penalty = PENALTY * np.abs(stake).sum() / 2 * np.append(np.ones(len(names)), 0)

    def loss(w):
        served = expit(x @ w)
        at_stake = stake * (1 - served * decisive).prod(axis=1)
        slope = served * (cost * wrong * (1 - served) - at_stake[:, None] * decisive)
        total = at_stake.sum() + (cost * wrong * served).sum() + penalty @ w**2 / 2
        return total, np.einsum("qc,qcf->f", slope, x) + penalty * w

    *weights, bias = minimize(loss, np.zeros(len(names) + 1), jac=True).x / STEEPNESS
    weights = weights / spread
    bias += math.log(RULES.relevance_floor / (1 - RULES.relevance_floor)) - weights @ mean
    return dict(zip(names, weights, strict=True)) | {"bias": bias}


def fit(groups, mode):
    ranking = fit_ranking(groups, FEATURES[mode]["fit"].split())
    parts = {"fit": ranking, "gate": fit_gate(groups, ranking, FEATURES[mode]["gate"].split())}
    return {part: {k: round(float(v), 2) for k, v in w.items()} for part, w in parts.items()}


def figures(cases, weights):
    hits, silent, unrelated, fitting = [], [], [], []
    for case in cases:
        served = case.served(weights)
        fitting += [not case.wrong[i] for i in served]
        if case.answerable:
            hits.append(any(case.right[i] for i in served))
        else:
            silent.append(not any(case.wrong[i] for i in served))
            unrelated += silent[-1:] if case.kind.endswith("_far") else []
    found = {"hit": hits, "silence": silent, "precision": fitting, "unrelated": unrelated}
    return {name: np.mean(values) for name, values in found.items() if values}


def report(title, groups, weights_by_name):
    """The means of each folder's sets."""
    rows = defaultdict(list)
    for (data, phase, size), cases in groups.items():
        rows[data.folder, phase, size].append(figures(cases, weights_by_name[data.name]))
    for (folder, phase, size), sets in rows.items():
        names = dict.fromkeys(name for row in sets for name in row)
        means = (f"{n} {np.mean([row[n] for row in sets if n in row]):.3f}" for n in names)
        print(f"{title:18}{folder:28}{phase:8}{size:7}", *means, sep="  ", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+")
    parser.add_argument("--write", action="store_true", help="replace the shipped weights")
    parser.add_argument("--model")
    args = parser.parse_args()
    sets = [data for folder in args.folders for data in read_sets(folder)]
    names = {data.name for data in sets}
    embeddings = Embeddings(args.model or DEFAULT_EMBEDDING_MODEL)

    fitted = {}
    for mode, given in (("meaning", embeddings), ("words", None)):
        groups = cases_of(sets, given, relevance.WEIGHTS[mode])
        if args.model:
            report(mode, groups, dict.fromkeys(names, relevance.WEIGHTS[mode]))
            return
        fitted[mode] = fit(groups, mode)
        report(f"{mode}, all sets", groups, dict.fromkeys(names, fitted[mode]))
        # Sets of one name come from one source, so they are left out together.
        left_out = {
            name: fit({key: cases for key, cases in groups.items() if key[0].name != name}, mode)
            for name in names
        }
        report(f"{mode}, left out", groups, left_out)
    if args.write:
        path = Path(relevance.__file__).with_name("weights.json")
        path.write_text(json.dumps(fitted, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
