"""From a row per observation to a row per randomised unit, arm by arm."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from shadowlane.analysis.offline import BadInput, listed, quoted
from shadowlane.analysis.offline.columns import folded
from shadowlane.analysis.offline.table import Table
from shadowlane.analysis.stats.counting import pieces, sum_by
from shadowlane.analysis.stats.moments import Floats, Moments

MAX_ARMS = 50
# A few units in two arms are a leak, and are left out. More mean that the column is not what was randomised.
MAX_SHARE_IN_TWO_ARMS = 0.01


@dataclass(frozen=True)
class Column:
    """One column's values in one arm, with an entry per unit."""

    totals: Floats  # of each value minus `offset`, so that a large level does not drown a small spread
    counts: Floats
    offset: float
    is_binary: bool

    def of(self, units: NDArray[Any]) -> "Column":
        return replace(self, totals=self.totals[units], counts=self.counts[units])

    def moments(self, covariate: "Column | None" = None) -> Moments:
        if covariate is None:
            return Moments.of(self.totals, self.counts).shifted(self.offset)
        return Moments.of(self.totals, self.counts, *covariate.once_a_unit()).shifted(self.offset)

    def once_a_unit(self) -> tuple[Floats, Floats]:
        """Weighing a unit's history by its rows would let the experiment, which can add rows, bend it."""
        return self.totals / self.counts.clip(min=1), self.counts.clip(max=1)


@dataclass(frozen=True)
class ArmUnits:
    rows: Floats
    columns: dict[str, Column]


def units_by_arm(
    table: Table, unit: str, arm: str, columns: Sequence[str]
) -> tuple[dict[str, ArmUnits], int]:
    """Also gives the number of units that were left out for being in more than one arm."""
    with ThreadPoolExecutor(2) as threads:
        finding_units = threads.submit(table.groups, unit)
        arms, arm_labels = table.groups(arm)
        names = _arm_names(arm_labels, arm)
        values = [table.numbers(column) for column in columns]
        units, unit_labels = finding_units.result()
        size, arm_of = len(units.first_rows), arms.of_row[units.first_rows].astype(np.int8)
        rows = sum_by(units.of_row, size).astype(float)
        summing = [threads.submit(_column, units.of_row, rows, each) for each in values]
        strays = [
            units.of_row[part][arms.of_row[part] != arm_of.take(units.of_row[part])]
            for part in pieces(len(units.of_row))
        ]
    in_two_arms = np.unique(np.concatenate(strays))
    if len(in_two_arms) > max(1, MAX_SHARE_IN_TWO_ARMS * size):
        example = unit_labels[int(in_two_arms[0])]
        raise BadInput(
            f"{len(in_two_arms):,} of {size:,} units, such as {quoted(example)}, are in more "
            f"than one arm; --unit must name what was randomised (for the same cases run twice, use compare)"
        )
    arm_of[in_two_arms] = -1

    def arm_units(number: int) -> ArmUnits:
        own = np.flatnonzero(arm_of == number)
        return ArmUnits(
            rows[own], {name: each.result().of(own) for name, each in zip(columns, summing, strict=True)}
        )

    return {name: arm_units(names.index(name)) for name in sorted(names)}, len(in_two_arms)


def _column(unit_of_row: NDArray[Any], rows: Floats, values: pl.Series) -> Column:
    is_binary = bool(((values == 0) | (values == 1)).all())
    offset = 0.0 if is_binary else values[values.is_not_null().arg_max() or 0]
    totals = sum_by(unit_of_row, len(rows), values.fill_null(offset).to_numpy(), offset)
    missing = sum_by(unit_of_row[values.is_null().arg_true().to_numpy()], len(rows))
    return Column(totals, rows - missing, offset, is_binary)


def _arm_names(distinct: pl.Series, column: str) -> list[str]:
    if len(distinct) > MAX_ARMS:
        raise BadInput(
            f"column {quoted(column)} has {len(distinct):,} different values; the limit is {MAX_ARMS} arms"
        )
    names: list[str] = distinct.to_list()
    spellings: dict[str, str] = {}
    for name in sorted(names):
        first = spellings.setdefault(folded(name).rstrip("."), name)
        if first != name:
            raise BadInput(
                f"{listed([first, name])} in column {quoted(column)} look like one arm; spell it one way"
            )
    return names
