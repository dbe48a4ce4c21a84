"""Percentiles of observations that come in clusters, such as the latencies of a user's turns.

The share of observations below a percentile is a clustered mean. Its interval, read back through the
observations' own distribution, is an interval for the percentile, and needs no estimate of a density.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from shadowlane.analysis.stats.counting import pieces
from shadowlane.analysis.stats.effects import why_no_mean
from shadowlane.analysis.stats.moments import Moments
from shadowlane.analysis.stats.results import Estimate, Interval, NoResult

# The z values at which a percentile's interval is kept, so that a look can use any boundary.
_RUNGS = np.arange(0, 10.5, 0.5)


@dataclass(frozen=True, slots=True)
class Quantile:
    value: float
    interval: Interval
    se: float  # the interval's width, as that of a normal one
    rungs: tuple[Interval, ...]  # at z = 0, 0.5, 1 and so on, as far as the data can bound it

    def reach(self, boundary: float) -> tuple[float, float] | None:
        """How far the interval at this z extends down and up."""
        rungs = _RUNGS[: len(self.rungs)]
        if boundary > rungs[-1]:
            return None
        low, high = (float(np.interp(boundary, rungs, ends)) for ends in zip(*self.rungs, strict=True))
        return self.value - low, high - self.value


def clustered_quantiles(
    unit_index: ArrayLike,
    values: ArrayLike,
    sizes: ArrayLike,
    quantiles: Sequence[float],
    level: float = 0.95,
) -> list[Quantile | NoResult]:
    """From one entry per observation. `unit_index` numbers the units from zero, and `sizes` counts each one's."""
    if not all(0 < quantile < 1 for quantile in quantiles):
        raise ValueError("a quantile must lie between 0 and 1")
    index, observations = np.asarray(unit_index), np.asarray(values)
    if not observations.size:
        return [NoResult("there are no observations")] * len(quantiles)
    ordered, last = np.sort(observations), observations.size - 1
    if not np.isfinite(ordered[[0, last]]).all():
        return [NoResult("some values are not finite")] * len(quantiles)
    present, z = np.flatnonzero(sizes), -float(ndtri((1 - level) / 2))
    counts = np.asarray(sizes)[present].astype(float)

    def estimate(quantile: float) -> Quantile | NoResult:
        rank, fraction = divmod(quantile * last, 1)
        under, over = ordered[int(rank)], ordered[min(int(rank) + 1, last)]
        above = np.zeros(np.size(sizes), np.int32)
        for part in pieces(observations.size):
            np.add.at(above, index[part].compress(observations[part] > under).astype(np.intp), np.int32(1))
        below = Moments.of(counts - above[present], counts)
        if problem := why_no_mean(below):
            return problem
        # Ties can hide the variance, so it is never taken as less than that of independent observations.
        spread = math.sqrt(max(below.variance_of_mean, quantile * (1 - quantile) / observations.size))
        furthest = min(quantile, 1 - quantile) / spread
        if z >= furthest:
            return NoResult(f"too few units lie beyond p{100 * quantile:g} to bound it")

        def at(boundary: float) -> Interval:
            low, high = ((quantile + side * boundary * spread) * last for side in (-1, 1))
            return Interval(float(ordered[math.floor(low)]), float(ordered[math.ceil(high)]))

        value, interval = float(under) + fraction * (float(over) - float(under)), at(z)
        rungs = tuple(map(at, _RUNGS[furthest > _RUNGS].tolist()))
        return Quantile(value, interval, (interval.high - interval.low) / (2 * z), rungs)

    return [estimate(quantile) for quantile in quantiles]


def quantile_effect(control: Quantile | NoResult, candidate: Quantile | NoResult) -> Estimate | NoResult:
    if isinstance(control, NoResult):
        return NoResult(f"in the control, {control.reason}")
    if isinstance(candidate, NoResult):
        return NoResult(f"in the candidate, {candidate.reason}")
    se = math.hypot(control.se, candidate.se)
    if not se:
        return NoResult("the values near the percentile are all tied, so the uncertainty can't be estimated")
    return Estimate(candidate.value - control.value, se)


def quantile_interval(control: Quantile, candidate: Quantile, boundary: float) -> Interval | NoResult:
    """For candidate minus control. Each end is built from the two reaches that point its way.

    A tail percentile is less sure upward than downward. One standard error for both ends would let a small
    arm that has not met its own tail look quicker twice as often as allowed.
    """
    first, second = control.reach(boundary), candidate.reach(boundary)
    if first is None or second is None:
        return NoResult("too few units lie beyond the percentile to bound it")
    difference = candidate.value - control.value
    return Interval(
        difference - math.hypot(second[0], first[1]), difference + math.hypot(second[1], first[0])
    )
