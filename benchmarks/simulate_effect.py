"""A seeded simulation of one lesson under traffic, on the product's own rules.

    python benchmarks/simulate_effect.py [--seeds 200]

Every run is independent and reports its outcome. The verdict is read after each.
"""

import argparse
import random
from statistics import median
from types import SimpleNamespace

from app.core.record.verdicts import Verdict
from app.core.workspaces.rules import Rules
from app.features.feedback import experiments, service
from app.kit.clock import now

# Success without the lesson and with it, and how many runs are simulated.
SCENARIOS = [
    (0.7, 0.5, 1000),
    (0.7, 0.7, 5000),
    (0.3, 0.55, 2000),
    (0.95, 0.8, 5000),
]
VERDICTS = {outcome: Verdict(outcome=outcome) for outcome in ("success", "failure")}


def simulate(seed, without, with_it, runs, rules):
    """The lesson at the end, and the run at which it first had a verdict."""
    chance, at = random.Random(seed), now()
    lesson = SimpleNamespace(
        id=f"lesson-{seed}", status="active", domain=None, reviewed=True, in_review=False, review_reasons=[],
        confidence=0.6, anchor_confidence=0.6, anchored_at=at, hit_count=0, succeeded=0, failed=0,
        experiment=0, tallies={}, verdict="undecided", uneven_reported=False, is_steady=False,
    )  # fmt: skip
    decided_at = None
    for run in range(1, runs + 1):
        side = experiments.draw_sides(experiments.Sides(), [lesson], f"run-{run}", rules).lessons[
            lesson.id
        ]
        withheld = bool(side and side["withheld"])
        outcome = "success" if chance.random() < (without if withheld else with_it) else "failure"
        if not withheld:
            service.step(lesson, VERDICTS[outcome], {}, rules, at)
        if side:
            lesson.tallies = experiments.tallied(
                lesson.tallies, str(side["rate"]), withheld, outcome
            )
            experiments.judge(lesson, lesson.tallies, {})
        decided_at = decided_at or (run if lesson.verdict != "undecided" else None)
        if lesson.status != "active":
            break
    return lesson, decided_at


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200)
    seeds = range(parser.parse_args().seeds)
    print("success     runs  verdict  withdrawn  median runs to it  archived by the steps alone")
    for without, with_it, runs in SCENARIOS:
        measured = [
            simulate(seed, without, with_it, runs, Rules(holdout_rate=0.2)) for seed in seeds
        ]
        stepped = [simulate(seed, without, with_it, runs, Rules())[0] for seed in seeds]
        decided = [at for _, at in measured if at]
        withdrawn = sum(lesson.status != "active" for lesson, _ in measured) / len(seeds)
        archived = sum(lesson.status != "active" for lesson in stepped) / len(seeds)
        print(
            f"{without:.0%} to {with_it:.0%}  {runs}  {len(decided) / len(seeds):7.1%}  {withdrawn:9.1%}  "
            f"{median(decided or [0]):17.0f}  {archived:27.1%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
