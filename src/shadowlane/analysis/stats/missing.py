"""Outcomes that are missing."""

import math
from dataclasses import dataclass

from shadowlane.analysis.stats.anytime import DEFAULT_TUNED_UNITS, difference_skewness, sequence_boundary
from shadowlane.analysis.stats.effects import why_no_comparison
from shadowlane.analysis.stats.moments import Moments
from shadowlane.analysis.stats.results import Interval, NoResult

COVERAGE_ALPHA = 0.001


@dataclass(frozen=True, slots=True)
class CoverageCheck:
    alarm: bool
    control: float
    candidate: float


def check_coverage(
    control: Moments, candidate: Moments, tuned_units: float = DEFAULT_TUNED_UNITS
) -> CoverageCheck | NoResult:
    """Do the arms report a metric equally often? Clustered, two-sided, and valid at any time.

    Each arm is `Moments.of(values reported, values due)` per unit.
    """
    if problem := why_no_comparison(control, candidate):
        return problem
    if control.mean == candidate.mean:  # the usual case, with every value in
        return CoverageCheck(False, control.mean, candidate.mean)
    # The variance is that of both arms together, so all against nothing alarms though neither arm varies.
    pooled = control + candidate
    se = math.sqrt(pooled.unit_variance * (1 / control.units + 1 / candidate.units))
    boundary = sequence_boundary(pooled.units, COVERAGE_ALPHA / 2, tuned_units)
    # Rare gaps in a small arm have a Poisson's long tail. Allowing for it as Bernstein's inequality does,
    # instead of waiting out a burn-in, lets a gross difference alarm at once.
    boundary += abs(difference_skewness(control, candidate)) * boundary**2 / 3
    alarm = se > 0 and abs(candidate.mean - control.mean) > boundary * se
    return CoverageCheck(alarm, control.mean, candidate.mean)


def mean_bounds(total: float, reported: float, due: float, possible: Interval) -> Interval:
    """An arm's mean if every missing value were the lowest possible, and if every one were the highest.

    `total` is the sum of the values that were reported.
    """
    if not 0 <= reported <= due or not due:
        raise ValueError("values must have been due, and no more reported than were due")
    if reported == due:
        return Interval(total / due, total / due)
    return Interval(*((total + (due - reported) * value) / due for value in possible))


def effect_bounds(control: Interval, candidate: Interval) -> Interval:
    """The lowest and highest that candidate minus control can be, from each arm's `mean_bounds`."""
    return Interval(candidate.low - control.high, candidate.high - control.low)
