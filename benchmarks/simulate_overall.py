"""A seeded simulation of a month's traffic over 25 lessons, on the product's own rules.

    python benchmarks/simulate_overall.py [--seeds 200]

The overall verdict is read after every conversation. In one of several turns, the lessons decide
one turn, and each of the others fails one time in twenty whatever is served.
"""

import argparse
import random
from itertools import product
from types import SimpleNamespace

from app.core.workspaces.rules import Rules
from app.features.feedback import experiments, statistics

RULES = Rules(holdout_rate=0.2)
LESSONS = [SimpleNamespace(id=str(n), experiment=0, verdict="undecided") for n in range(25)]
OTHER_FAILURES = 0.05


def month(seed, conversations, turns, with_lessons, without, complaining):
    """The verdict at the end, and whether there ever was one. `complaining` is None if all are rated."""
    chance, tallies, entered, ever = random.Random(seed), {}, {"0.2": [0, 0]}, False
    for number in range(conversations):
        # One conversation in five matches a second lesson too.
        matched = chance.sample(LESSONS, 1 + (chance.random() < 0.2))
        sides = experiments.draw_sides(experiments.Sides(), matched, f"{seed} {number}", RULES)
        entered["0.2"][sides.overall["withheld"]] += 1
        odds = [without if sides.withholds(matched[0].id) else with_lessons]
        went_well = all(chance.random() < p for p in odds + [1 - OTHER_FAILURES] * (turns - 1))
        if complaining is None or (not went_well and chance.random() < complaining):
            outcome = "success" if went_well else "failure"
            tallies = experiments.tallied(
                tallies, str(sides.overall["rate"]), sides.overall["withheld"], outcome
            )
        verdict = statistics.estimate(tallies, entered).verdict
        ever |= verdict != "undecided"
    return verdict, ever


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200)
    seeds = range(parser.parse_args().seeds)
    print("conversations  turns  reported        78% against 58%: helps  no effect: ever a verdict")
    reports = {None: "every outcome", 1.0: "every failure", 0.5: "half the failures"}
    for (conversations, turns), complaining in product([(900, 1), (900, 3), (300, 3)], reports):
        real = [month(seed, conversations, turns, 0.78, 0.58, complaining)[0] for seed in seeds]
        none = [month(seed, conversations, turns, 0.7, 0.7, complaining)[1] for seed in seeds]
        helps, false = real.count("helps") / len(seeds), sum(none) / len(seeds)
        print(
            f"{conversations:13}  {turns:5}  {reports[complaining]:18}  {helps:18.1%}  {false:25.1%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
