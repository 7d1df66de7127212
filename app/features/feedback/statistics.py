"""Compares conversations with and without lessons, in a way that stays valid however often it is read."""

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
# Below this share of the reported outcomes, successes are not really being reported.
LEAST_SUCCESSES = 0.1

Finding = Literal["helps", "harms", "undecided"]
# By holdout rate: runs shown, of which succeeded, runs withheld, of which succeeded.
Tallies = Mapping[str, Sequence[int]]
# By holdout rate: all that were shown and withheld, with an outcome or without.
Entered = Mapping[str, Sequence[int]]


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


def totals(counts: Mapping[str, Sequence[int]], size: int) -> list[int]:
    return [sum(row[i] for row in counts.values()) for i in range(size)]


def counts_silence(tallies: Tallies, entered: Entered) -> bool:
    """Whether mostly failures are reported, so that no news is the only good news there is."""
    shown, shown_won, withheld, withheld_won = totals(tallies, 4)
    all_shown, all_withheld = totals(entered, 2)
    is_mostly_rated = 2 * shown > all_shown or 2 * withheld > all_withheld
    has_successes = shown_won + withheld_won > LEAST_SUCCESSES * (shown + withheld)
    return bool(entered) and not (is_mostly_rated and has_successes)


def comparable(tallies: Tallies, entered: Entered) -> Tallies:
    """The reported outcomes or, where silence counts, whether anything went wrong."""
    if not counts_silence(tallies, entered):
        return tallies
    counted = {}
    for rate, (all_shown, all_withheld) in entered.items():
        shown, shown_won, withheld, withheld_won = tallies.get(rate, (0, 0, 0, 0))
        fine = max(all_shown - shown + shown_won, 0), max(all_withheld - withheld + withheld_won, 0)
        counted[rate] = [all_shown, fine[0], all_withheld, fine[1]]
    return counted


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


def _radius(variance: float) -> float:
    ratio = 1 + EXPECTED_LIFT**2 / variance
    return sqrt(variance * ratio / (ratio - 1) * log(ratio / ERROR_RATE**2))


def estimate(reported: Tallies, entered: Entered | None = None) -> Estimate:
    """A normal-mixture confidence sequence for the difference in success rates.

    Runs are compared only within one holdout rate: pooled, a drift in traffic would pass for lift.
    """
    tallies = comparable(reported, entered or {})
    shown, shown_won, withheld, withheld_won = totals(reported, 4)
    # Where one side reports successes and the other nothing at all, its silence says nothing.
    is_one_sided = bool(shown_won + withheld_won) and not (shown and withheld)
    uneven = is_uneven(reported if is_one_sided else tallies)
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
    radius = _radius(variance)
    low, high = max(lift - radius, -1.0), min(lift + radius, 1.0)
    verdict: Finding = (
        "undecided" if uneven or low <= 0 <= high else "helps" if low > 0 else "harms"
    )
    return Estimate(verdict, lift, (low, high), uneven)


def more_needed(shown: int, withheld: int, rate: float, lift: float, success: float) -> int:
    """Roughly how many more conversations it takes before a lift of this size gets a verdict."""
    runs, spread = max(shown + withheld, 50), max(success * (1 - success), 0.05)
    while runs * rate < MIN_RUNS_EACH or _radius(spread / (runs * rate * (1 - rate))) > abs(lift):
        runs = round(runs * 1.1)
    return max(int(float(f"{runs - shown - withheld:.2g}")), 50)
