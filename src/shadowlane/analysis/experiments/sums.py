"""What each turn adds to the sums of its unit and its thread, so that little of the turn itself is kept."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shadowlane.analysis.experiments.columns import Columns
from shadowlane.analysis.experiments.evidence import Bools, Counted, Floats, Ints, Turns
from shadowlane.analysis.experiments.study import Study

_OF_UNITS = (
    "turns failed abandoned had_incident tool_calls tool_errors latency latency_unknown first_byte "
    "first_byte_unknown cost cost_unknown cost_owed tokens tokens_unknown tokens_owed"
)
_OF_THREADS = "turns answered"


@dataclass(frozen=True, slots=True)
class WholeTurns(Turns):
    unit: Ints
    abandoned: Bools
    tokens: Floats
    cost: Floats
    tool_calls: Ints
    tool_errors: Ints
    had_incident: Bools


def summand(study: Study, turns: WholeTurns, name: str) -> NDArray[Any]:
    if name in ("turns", "answered"):
        return np.ones_like(turns.failed) if name == "turns" else ~turns.failed
    if name.endswith("_unknown"):
        return np.asarray(np.isnan(getattr(turns, name.removesuffix("_unknown"))))
    if name.endswith("_owed"):
        # An answer that was cut short seldom says what it used, and is not expected to.
        return np.asarray(
            np.isnan(getattr(turns, name.removesuffix("_owed"))) & ~turns.failed & ~turns.abandoned
        )
    values: NDArray[Any] = getattr(turns, name)
    return np.where(np.isnan(values), 0, study.capped(name, values)) if values.dtype.kind == "f" else values


class Sums:
    """Of the turns that count for one purpose."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._units, self._threads = Columns(_OF_UNITS), Columns(bool=_OF_THREADS)

    def add(self, turns: WholeTurns, counted: Bools) -> None:
        rows = np.flatnonzero(counted)
        if not rows.size:
            return
        units, place = np.unique(turns.unit[rows], return_inverse=True)
        threads = turns.thread[rows]
        self._units.grow_to(max(self._units.size, int(units[-1]) + 1))
        self._threads.grow_to(max(self._threads.size, int(threads.max()) + 1))
        for name in _OF_UNITS.split():
            if (values := summand(self._study, turns, name)[rows]).any():
                # One by one, so that not even the last digit depends on how the turns were batched.
                sums = self._units[name][units].astype(float)
                np.add.at(sums, place, values.astype(float))
                self._units.put(name, units, sums)
        for name in _OF_THREADS.split():
            self._threads[name][threads[summand(self._study, turns, name)[rows]]] = True

    def counted(self, turns: Bools | None, units: int, threads: int) -> Counted:
        self._units.grow_to(units)
        self._threads.grow_to(threads)
        return Counted(turns, self._units.by_name(), self._threads.by_name())
