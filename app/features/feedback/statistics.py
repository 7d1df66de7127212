"""Compares runs with and without a lesson, in a way that stays valid however often it is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import lgamma, log, sqrt
from typing import Literal

# Half of the 5% that is promised, to leave room for the normal approximation.
ERROR_RATE = 0.025
# The size of lift that the interval is tuned to find soonest.
EXPECTED_LIFT = 0.15
MIN_RUNS_EACH = 20
UNEVEN_ERROR_RATE = 0.01

Finding = Literal["helps", "harms", "undecided"]
# By holdout rate: runs shown, of which succeeded, runs withheld, of which succeeded.
Tallies = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class Estimate:
    verdict: Finding = "undecided"
    lift: float | None = None
    interval: tuple[float, float] = (-1.0, 1.0)
    # Outcomes are reported more often on one side, so the two can't be compared.
    uneven: bool = False


def _spread(runs: int, successes: int) -> float:
    # Two imagined runs each way keep a streak from looking certain.
    rate = (successes + 2) / (runs + 4)
    return rate * (1 - rate)


def is_uneven(tallies: Tallies) -> bool:
    """A sequential test that, of the runs with an outcome, the holdout's share were withheld."""
    evidence = sum(
        lgamma(shown + 1)
        + lgamma(withheld + 1)
        - lgamma(shown + withheld + 2)
        - withheld * log(float(rate))
        - shown * log(1 - float(rate))
        for rate, (shown, _, withheld, _) in tallies.items()
    )
    return evidence > -log(UNEVEN_ERROR_RATE)


def estimate(tallies: Tallies) -> Estimate:
    """A normal-mixture confidence sequence for the difference in success rates.

    Runs are compared only within one holdout rate: pooled, a drift in traffic would pass for lift.
    """
    uneven = is_uneven(tallies)
    strata = [tally for tally in tallies.values() if tally[0] and tally[2]]
    if not strata:
        return Estimate(uneven=uneven)
    total = lift = variance = 0.0
    for shown, shown_won, withheld, withheld_won in strata:
        weight = shown * withheld / (shown + withheld)
        total += weight
        lift += weight * (shown_won / shown - withheld_won / withheld)
        # A small side that was lucky also looks steady, so it gets at least both sides' spread.
        pooled = _spread(shown + withheld, shown_won + withheld_won)
        for runs, won in ((shown, shown_won), (withheld, withheld_won)):
            variance += weight**2 * max(_spread(runs, won), pooled) / runs
    lift, variance = lift / total, variance / total**2
    if min(sum(tally[0] for tally in strata), sum(tally[2] for tally in strata)) < MIN_RUNS_EACH:
        return Estimate(lift=lift, uneven=uneven)
    ratio = 1 + EXPECTED_LIFT**2 / variance
    radius = sqrt(variance * ratio / (ratio - 1) * log(ratio / ERROR_RATE**2))
    low, high = max(lift - radius, -1.0), min(lift + radius, 1.0)
    verdict: Finding = (
        "undecided" if uneven or low <= 0 <= high else "helps" if low > 0 else "harms"
    )
    return Estimate(verdict, lift, (low, high), uneven)
