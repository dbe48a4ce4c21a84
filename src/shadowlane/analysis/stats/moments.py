"""The sufficient statistics of one metric in one arm.

Every metric is a ratio of sums over randomised units: a unit brings a numerator Y and a denominator N, and
may bring the same pair (X, M) from before its exposure. Moments are kept of the residual Y - pivot * N, with
the pivot at the ratio itself. Moments of Y would cancel to noise for values near 1e9 with a tiny spread.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shadowlane.analysis.stats.counting import pieces

Floats = NDArray[np.float64]

_RESIDUAL, _DENOMINATOR, _COVARIATE_RESIDUAL, _COVARIATE_DENOMINATOR = range(4)
# A relative spread below this is what rounding leaves of a constant.
_ROUNDING = 2e-14
_BELOW_DIAGONAL = np.tri(4, k=-1, dtype=bool)


@dataclass(frozen=True, slots=True)
class Moments:
    """Build with `of` or `of_rows`, and merge disjoint sets of units with `+`. `Moments()` has no units."""

    units: int = 0
    observed_units: int = 0  # those with a denominator
    covariate_units: int = 0  # those with a history
    pivots: tuple[float, ...] = (0.0,) * 2  # of the metric and of the covariate
    means: tuple[float, ...] = (0.0,) * 4  # of residual, denominator, and the covariate's two
    squares: tuple[float, ...] = (0.0,) * 16  # centred sums of products of those four, 4 x 4
    cubes: tuple[float, ...] = (0.0,) * 4  # the same to third order for the first two: rrr, rrd, rdd, ddd

    @classmethod
    def of(
        cls,
        numerator: ArrayLike,
        denominator: ArrayLike = 1.0,
        covariate: ArrayLike | None = None,
        covariate_denominator: ArrayLike = 1.0,
    ) -> Self:
        """From one entry per unit. A unit with no history has zero in both covariate arrays."""
        units = np.size(numerator)
        if not units:
            return cls()
        given = [numerator, denominator, *(() if covariate is None else (covariate, covariate_denominator))]
        columns = [
            np.full(units, each, float) if np.ndim(each) == 0 else np.asarray(each, float) for each in given
        ]
        padding, squares, cubes = (0.0,) * (4 - len(columns)), np.zeros((4, 4)), np.zeros(4)
        with np.errstate(invalid="ignore", over="ignore"):  # `is_finite` reports these
            sums = [float(column.sum()) for column in columns]
            pivots = _ratios([*sums, *padding])
            for at in range(0, len(columns), 2):
                columns[at] = _residuals(columns[at], pivots[at // 2], columns[at + 1])
                sums[at] = float(columns[at].sum())
            means = tuple(total / units for total in sums)
            for part in pieces(units):
                centred = [column[part] - mean for column, mean in zip(columns, means, strict=True)]
                # Pair by pair, since a product of matrices this narrow is several times slower.
                for first, second in combinations_with_replacement(range(len(columns)), 2):
                    squares[first, second] += centred[first] @ centred[second]
                cubes += [square @ each for square in map(np.square, centred[:2]) for each in centred[:2]]
        observed, *with_history = (int(np.count_nonzero(column != 0)) for column in columns[1::2])
        squares = np.where(_BELOW_DIAGONAL, squares.T, squares)
        return cls(units, observed, sum(with_history), pivots, means + padding, _flat(squares), _flat(cubes))

    @classmethod
    def of_rows(cls, unit_index: ArrayLike, values: ArrayLike, weights: ArrayLike = 1.0) -> Self:
        """The weighted mean per row, clustered by unit. `unit_index` numbers the units from zero."""
        index = np.asarray(unit_index, dtype=np.intp)
        row_weights = np.broadcast_to(np.asarray(weights, dtype=float), index.shape)
        present = np.bincount(index) > 0
        totals = np.bincount(index, np.asarray(values, dtype=float) * row_weights)
        return cls.of(totals[present], np.bincount(index, row_weights)[present])

    def __add__(self, other: Self) -> Self:
        if not (self.units and other.units):
            return self if self.units else other
        units = self.units + other.units
        pivots = _ratios([a + b for a, b in zip(self._totals(), other._totals(), strict=True)])
        parts = [(part.units, *part._about(pivots)) for part in (self, other)]
        means = (self.units * parts[0][1] + other.units * parts[1][1]) / units
        squares, cubes = np.zeros((4, 4)), np.zeros(4)
        for count, part_means, part_squares, part_cubes in parts:
            gap = part_means - means
            squares += part_squares + count * gap * gap[:, None]
            cubes += _cubes_off_centre(count, part_squares, part_cubes, *gap[:2].tolist())
        return type(self)(
            units,
            self.observed_units + other.observed_units,
            self.covariate_units + other.covariate_units,
            pivots,
            *map(_flat, (means, squares, cubes)),
        )

    def shifted(self, offset: float) -> Self:
        """The moments after `offset` is added to every observation."""
        return replace(self, pivots=(self.pivots[0] + offset, self.pivots[1]))

    @property
    def is_finite(self) -> bool:
        return all(map(math.isfinite, self.pivots + self.squares))

    @property
    def mean_denominator(self) -> float:
        return self.means[_DENOMINATOR]

    @property
    def variance_of_mean_denominator(self) -> float:
        return self.squares[5 * _DENOMINATOR] / (self.units * (self.units - 1))

    @property
    def mean(self) -> float:
        """The sum of numerators over the sum of denominators, which must not be zero."""
        return self.pivots[0] + self.means[_RESIDUAL] / self.mean_denominator

    @property
    def covariate_mean(self) -> float:
        return self.pivots[1] + self.means[_COVARIATE_RESIDUAL] / self.means[_COVARIATE_DENOMINATOR]

    @property
    def variance_of_mean(self) -> float:
        """By the delta method: sum (Y - R N)^2 / (n (n - 1) mean(N)^2). Needs two units."""
        return self._variance(_RESIDUAL, self.pivots[0])

    @property
    def unit_variance(self) -> float:
        """What one unit contributes: the variance of the mean of n units is this over n."""
        return self.variance_of_mean * self.units

    @property
    def variance_of_covariate_mean(self) -> float:
        return self._variance(_COVARIATE_RESIDUAL, self.pivots[1])

    @property
    def covariance_of_means(self) -> float:
        return self._covariance(_RESIDUAL, _COVARIATE_RESIDUAL)

    @property
    def skewness(self) -> float:
        """Of the units' residuals; zero for a constant."""
        spread = math.sqrt(max(self.squares[0], 0.0))
        return math.sqrt(self.units) * self.cubes[0] / spread / self.squares[0] if spread else 0.0

    @property
    def ratio_skewness(self) -> float:
        """As it bends a t statistic: a denominator that moves against the residual acts like more skew."""
        spread = math.sqrt(max(self.squares[0], 0.0) * self.units) * self.mean_denominator
        return self.skewness - 3 * self.squares[_DENOMINATOR] / spread if spread else 0.0

    @property
    def effective_units(self) -> float:
        """(sum N)^2 / sum N^2: far below `units` where a few of them bring most of the observations."""
        spread = self.squares[5 * _DENOMINATOR] / self.units
        return self.units / (1 + spread / self.mean_denominator**2)

    @property
    def leverage(self) -> float:
        """The share of the denominator held by the units that bring the variance, beyond an equal share."""
        scale = self.squares[0] * self.units * self.mean_denominator
        return min(max(self.cubes[1] / scale, 0.0), 1 - 1 / self.units) if scale else 0.0

    def _covariance(self, first: int, second: int) -> float:
        scale = self.units * (self.units - 1) * self.means[first + 1] * self.means[second + 1]
        return self.squares[4 * first + second] / scale

    def _variance(self, residual: int, pivot: float) -> float:
        variance = self._covariance(residual, residual)
        return variance if math.sqrt(max(variance, 0.0) * self.units) > _ROUNDING * abs(pivot) else 0.0

    def _totals(self) -> tuple[float, ...]:
        residual, count, past_residual, past_count = (self.units * mean for mean in self.means)
        return (
            residual + self.pivots[0] * count,
            count,
            past_residual + self.pivots[1] * past_count,
            past_count,
        )

    def _about(self, pivots: Sequence[float]) -> tuple[Floats, Floats, tuple[float, ...]]:
        """Means, squares and cubes with the residuals taken from other pivots."""
        change = np.eye(4)
        change[0, 1] = by = self.pivots[0] - pivots[0]
        change[2, 3] = self.pivots[1] - pivots[1]
        rrr, rrd, rdd, ddd = self.cubes
        return (
            change @ np.array(self.means),
            change @ np.array(self.squares).reshape(4, 4) @ change.T,
            (
                rrr + by * (3 * rrd + by * (3 * rdd + by * ddd)),
                rrd + by * (2 * rdd + by * ddd),
                rdd + by * ddd,
                ddd,
            ),
        )


def _cubes_off_centre(units: int, squares: Floats, cubes: Sequence[float], r: float, d: float) -> list[float]:
    """The third-order sums once every residual is moved by `r` and every denominator by `d`."""
    (rr, rd), (_, dd) = squares[:2, :2].tolist()
    return [
        cubes[0] + 3 * r * rr + units * r * r * r,
        cubes[1] + 2 * r * rd + d * rr + units * r * r * d,
        cubes[2] + 2 * d * rd + r * dd + units * r * d * d,
        cubes[3] + 3 * d * dd + units * d * d * d,
    ]


def _residuals(numerators: Floats, pivot: float, denominators: Floats) -> Floats:
    expected = pivot * denominators
    return np.subtract(numerators, expected, out=expected)


def _ratios(totals: Sequence[float]) -> tuple[float, ...]:
    return tuple(totals[top] / totals[top + 1] if totals[top + 1] else 0.0 for top in (0, 2))


def _flat(array: Floats) -> tuple[float, ...]:
    return tuple(array.ravel().tolist())
