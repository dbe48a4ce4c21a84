"""What is known of an experiment, as columns. Units, turns and threads are named by their position.

A column may have any type that holds its values, such as int8, so convert it before doing arithmetic.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]


@dataclass(frozen=True, slots=True)
class Turns:
    """What can't be summed up. NaN stands for unknown."""

    thread: Ints
    failed: Bools
    latency: Floats
    first_byte: Floats


@dataclass(frozen=True, slots=True)
class Counted:
    """The turns that count for one purpose, and their sums by the names of `sums.summand`."""

    turns: Bools | None  # None where all do
    of_units: Mapping[str, NDArray[Any]]
    of_threads: Mapping[str, Bools]  # whether the sum is above zero


@dataclass(frozen=True, slots=True)
class Values:
    """One metric's outcomes."""

    unit: Ints
    thread: Ints  # -1 where the outcome names a user
    turn: Ints  # -1 where it names a user or a thread
    value: Floats  # NaN where the scorer failed
    weight: Floats  # how many subjects it stands for: one over its chance of being sampled
    in_time: Bools  # it came before its unit matured
    seq: Ints  # the order of receipt


@dataclass(frozen=True, slots=True)
class Activity:
    turns: Turns
    thread_unit: Ints
    values: dict[str, Values]  # for every declared metric that takes outcomes
    so_far: Counted  # all that began before the experiment ended
    in_plan: Counted  # for the looks


@dataclass(frozen=True, slots=True)
class Attribute:
    labels: list[str]
    label_of_unit: Ints


@dataclass(frozen=True, slots=True)
class Evidence:
    exposed_at: Floats
    arm: Ints
    during: Activity
    before: Activity | None = None  # each user's own past, up to their exposure
    lost_records: int = 0
    interrupted_turns: int = 0
    unaccounted_workers: int = 0
    stored_through: float = np.inf

    def exposed_by(self, time: float) -> Bools:
        return self.exposed_at <= time


def no_evidence(metrics: Iterable[str]) -> Evidence:
    none: Any = np.zeros(0, dtype=int)
    counted = Counted(None, defaultdict(lambda: none), defaultdict(lambda: none > 0))
    values = dict.fromkeys(metrics, Values(none, none, none, none, none, none > 0, none))
    return Evidence(none, none, Activity(Turns(none, none > 0, none, none), none, values, counted, counted))
