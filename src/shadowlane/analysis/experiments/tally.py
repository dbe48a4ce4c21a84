"""Reduces units to each arm's sufficient statistics."""

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from shadowlane.analysis.experiments.evidence import Bools, Evidence, Ints
from shadowlane.analysis.experiments.measuring import Measured, View, past_of
from shadowlane.analysis.experiments.study import Measure, Study
from shadowlane.analysis.stats.missing import mean_bounds
from shadowlane.analysis.stats.moments import Moments
from shadowlane.analysis.stats.quantiles import Quantile, clustered_quantiles
from shadowlane.analysis.stats.results import Interval, NoResult
from shadowlane.core.config.experiments import BUILT_IN_PERCENTILES

# With fewer it saves little, and only the main thread offers its core to live turns.
_UNITS_FOR_A_THREAD = 100_000


@dataclass(frozen=True, slots=True)
class Summary:
    """One metric in one group of units. Every test is a function of these, and looks store them."""

    moments: Moments
    coverage: Moments | None = None  # values reported over values due
    reporting_units: int = 0
    bounds: Interval | None = None  # the mean, were each missing value the lowest or the highest possible
    quantile: Quantile | None = None
    no_quantile: str = ""  # why not

    @property
    def mean(self) -> float | None:
        if self.quantile or self.no_quantile:
            return self.quantile.value if self.quantile else None
        return self.moments.mean if self.moments.mean_denominator else None


class Tally:
    """The chosen units, seen through one view. Each metric is summed up once."""

    def __init__(self, study: Study, evidence: Evidence, view: View, chosen: Bools) -> None:
        self.arms = [np.flatnonzero(chosen & (evidence.arm == arm)) for arm in range(len(study.arms))]
        self.units = tuple(len(arm) for arm in self.arms)
        self._view, self._past = view, past_of(study, evidence)
        self._by_arm: dict[str, tuple[Summary, ...]] = {}

    def measured(self, name: str) -> Measured:
        return self._view.measure(name)

    @contextmanager
    def summing_up(self, measures: Collection[Measure]) -> Iterator[None]:
        """Percentiles take as long as all the rest, so a thread works them out meanwhile."""
        with ThreadPoolExecutor(1) as thread:
            apply = thread.map if sum(self.units) >= _UNITS_FOR_A_THREAD else map
            percentiles = apply(self.by_arm, [each for each in measures if each.percentile])
            yield
            for measure in measures:
                if not measure.percentile:
                    self.by_arm(measure)
            list(percentiles)

    def by_arm(self, measure: Measure) -> tuple[Summary, ...]:
        if measure.name not in self._by_arm and measure.percentile:
            arms = [self._percentiles(measure.name, arm) for arm in self.arms]
            self._by_arm |= {name: tuple(arm[name] for arm in arms) for name in arms[0]}
        elif measure.name not in self._by_arm:
            self._by_arm[measure.name] = self.summaries(measure, self.arms)
        return self._by_arm[measure.name]

    def summaries(self, measure: Measure, groups: Sequence[Ints]) -> tuple[Summary, ...]:
        if measure.percentile:
            return tuple(self._percentiles(measure.name, units)[measure.name] for units in groups)
        measured, past = self.measured(measure.name), self._past.measure(measure.name) if self._past else None
        return tuple(_summary(measure, measured, past, units) for units in groups)

    def _percentiles(self, name: str, units: Ints) -> dict[str, Summary]:
        """This percentile and the others of the same timing, which share the work of sorting."""
        timing = BUILT_IN_PERCENTILES[name][0]
        wanted = {each: share for each, (of, share) in BUILT_IN_PERCENTILES.items() if of == timing}
        unit, values, sizes = self._view.timings(timing, units)
        counted = Moments(units=len(units), observed_units=int(np.count_nonzero(sizes)))
        return {
            each: Summary(counted, no_quantile=found.reason)
            if isinstance(found, NoResult)
            else Summary(counted, quantile=found)
            for each, found in zip(
                wanted, clustered_quantiles(unit, values, sizes, list(wanted.values())), strict=True
            )
        }


def _summary(measure: Measure, measured: Measured, past: Measured | None, units: Ints) -> Summary:
    total, count = measured.total[units].astype(float, copy=False), measured.count[units]
    moments = Moments.of(total, count, *((past.total[units], past.count[units]) if past else ()))
    if measured.reported is None or measured.due is None:
        return Summary(moments)
    reported, due = (
        count if each is measured.count else each[units] for each in (measured.reported, measured.due)
    )
    bounds = None
    if measure.missing == "unknown" and measured.possible and due.any():
        sums = float(total.sum()), float(reported.sum()), float(due.sum())
        bounds = mean_bounds(*sums, Interval(*measured.possible))
    reporting = min(
        np.count_nonzero(each) for each in [each[units] for each in measured.sources] or [reported]
    )
    return Summary(moments, Moments.of(reported, due), int(reporting), bounds)
