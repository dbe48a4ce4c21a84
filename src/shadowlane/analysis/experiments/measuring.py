"""Sums turns and outcomes up to one numerator and one denominator per unit."""

from dataclasses import dataclass, field, fields
from functools import cached_property

import numpy as np

from shadowlane.analysis.experiments.evidence import Activity, Bools, Counted, Evidence, Floats, Ints, Values
from shadowlane.analysis.experiments.study import Study
from shadowlane.analysis.stats.counting import pieces, sum_by
from shadowlane.core.config.experiments import Metric


@dataclass(frozen=True, slots=True)
class Measured:
    """One entry per unit, of any exact type. The metric is the sum of `total` over the sum of `count`."""

    total: Floats
    count: Floats
    reported: Floats | None = None  # with `due`, set where values can be missing
    due: Floats | None = None
    possible: tuple[float, float] | None = None  # what a missing value could have been
    sources: tuple[Floats, ...] = ()  # the reports that it rests on, where they are not `reported`


@dataclass(frozen=True)
class View:
    """The part of an activity that counts for one purpose."""

    study: Study
    activity: Activity
    size: int
    counted: Counted
    matured: Bools | None = None  # if given, only the values that these units had in time count
    is_past: bool = False
    _kept: dict[str, Measured] = field(default_factory=dict)

    @classmethod
    def so_far(cls, study: Study, evidence: Evidence) -> "View":
        """Everything up to the experiment's end, however late in a unit's life."""
        return cls(study, evidence.during, len(evidence.arm), evidence.during.so_far)

    @classmethod
    def at_maturity(cls, study: Study, evidence: Evidence, matured: Bools) -> "View":
        """Each unit as it stood when it matured. That never changes, which is what the boundaries assume.

        Other units' values are left out, or they would set the range that bounds a missing one.
        """
        return cls(study, evidence.during, len(evidence.arm), evidence.during.in_plan, matured)

    def measure(self, name: str) -> Measured:
        if name in self._kept:
            return self._kept[name]
        metric = self.study.run.metrics.get(name)
        if metric is None:
            measured = self._built_in(name)
        else:
            measured = self._ratio(metric) if metric.parts else self._declared(name, metric)
        if any(name == each.name for each in self.study.watched):  # the others are large, and asked for once
            self._kept[name] = measured
        return measured

    def timings(self, name: str, units: Ints) -> tuple[Ints, Floats, Floats]:
        """The unit and the value of each timed turn of these units, and how many of those each unit has."""
        sizes = np.zeros_like(known := self.known(name))
        sizes[units] = known[units]
        thread, values = self.activity.turns.thread, getattr(self.activity.turns, name)
        owner, most = self.activity.thread_unit, int(sizes.sum())
        is_chosen, size = (sizes > 0).take(owner), 0
        found = np.empty(most, owner.dtype), np.empty(most, values.dtype)
        for part in pieces(len(thread)):
            wanted = is_chosen.take(thread[part]) & ~np.isnan(values[part])
            rows = np.flatnonzero(wanted if self.counted.turns is None else wanted & self.counted.turns[part])
            found[0][size : size + len(rows)] = owner.take(thread[part].take(rows))
            found[1][size : size + len(rows)] = values[part].take(rows)
            size += len(rows)
        return *found, sizes

    def known(self, name: str) -> Floats:
        """How many turns of each unit have a value for this."""
        return np.asarray(self._turns - self._sum_of(f"{name}_unknown"))

    def _built_in(self, name: str) -> Measured:
        match name:
            case "error_rate" | "abandon_rate":
                return Measured(self._sum_of("failed" if name == "error_rate" else "abandoned"), self._turns)
            case "tool_errors":
                return Measured(self._sum_of("tool_errors"), self._sum_of("tool_calls"))
            case "incidents":
                return Measured(np.minimum(self._sum_of("had_incident"), 1), self._present)
            case "turns_per_unit":
                return Measured(self.study.capped(name, self._turns), self._present)
            case "turns" | "threads" | "units" | "tool_calls":
                total = self._sum_of(name) if name == "tool_calls" else self._subjects(name[:-1])
                return Measured(total, self._present)
        total, count = self._sum_of(name), self.known(name)
        if name in ("latency", "first_byte"):
            return Measured(total, count)
        return Measured(total, count, count, count + self._sum_of(f"{name}_owed"))

    def _ratio(self, metric: Metric) -> Measured:
        """Over units whose parts are complete: a sum with a gap in it would count the unknown as zero."""
        top, bottom = parts = [self.measure(name) for name in metric.parts]
        complete = self._present.copy()
        for part in parts:
            if part.due is not None:
                complete[part.count < part.due] = 0
        sources = tuple(part.reported for part in parts if part.reported is not None)
        return Measured(top.total * complete, bottom.total * complete, complete, self._present, None, sources)

    def _declared(self, name: str, metric: Metric) -> Measured:
        values = self._standing(self.activity.values[name], metric)
        if metric.scorer:
            return self._scored(name, metric, values)
        unit, value = values.unit, self.study.capped(name, values.value)
        total, due = self._sum(unit, value), self._subjects(metric.per)
        if metric.type == "count":
            unit = unit[_is_latest(_subject(values, metric), values.seq)]
        reported = self._sum(unit)
        due = np.maximum(due, reported)  # a user may have a past outcome and no past turn
        if metric.missing == "zero":
            return Measured(total, due, reported, due)
        seen = (float(value.min()), float(value.max())) if value.size else None
        return Measured(total, reported, reported, due, metric.possible or seen)

    def _scored(self, name: str, metric: Metric, values: Values) -> Measured:
        """Each score stands for those that were not sampled. Where the agent failed, the score is known."""
        assert metric.possible
        failed, failures = self._failed_subjects(metric)
        values = _only(values, ~failed[_subject(values, metric)])
        unit, value, weight = values.unit, self.study.capped(name, values.value), values.weight
        known = ~np.isnan(value)
        worst = metric.possible[metric.better == "lower"]
        total = (
            self._sum(unit[known], np.multiply(value, weight, dtype=float)[known]) + float(worst) * failures
        )
        reported = self._sum(unit, weight * known) + failures
        due = self._sum(unit, weight) + failures
        return Measured(total, reported, reported, due, metric.possible, (self._sum(unit[known]),))

    def _failed_subjects(self, metric: Metric) -> tuple[Bools, Floats]:
        """The turns, threads or users that got no answer at all, and how many of them each unit has."""
        if metric.per == "turn":
            return self.activity.turns.failed, self._sum_of("failed")
        if metric.per == "thread":
            failed = self.counted.of_threads["turns"] & ~self.counted.of_threads["answered"]
            return failed, self._sum(self.activity.thread_unit[failed])
        failed = (self._turns > 0) & (self._turns == self._sum_of("failed"))
        return failed, failed.astype(float)

    def _standing(self, values: Values, metric: Metric) -> Values:
        """Those that count: the latest for each subject. Counts given for its parts add up instead."""
        if self.matured is not None:
            values = _only(values, values.in_time & self.matured[values.unit])
        if self.counted.turns is not None:
            of_thread = (values.thread < 0) | self.counted.of_threads["turns"][values.thread]
            values = _only(values, of_thread & ((values.turn < 0) | self.counted.turns[values.turn]))
        subject = _subject(values, metric)
        if metric.type == "count":
            threads, turn = len(self.activity.thread_unit), values.turn.astype(np.intp)
            finer = np.where(turn >= 0, threads + turn, values.thread)
            subject = np.where(finer >= 0, self.size + finer, values.unit)
        return _only(values, _is_latest(subject, values.seq))

    def _subjects(self, per: str | None) -> Floats:
        if per == "thread":
            return self._threads
        return self._turns if per == "turn" else self._present

    def _sum(self, unit: Ints, values: Floats | None = None) -> Floats:
        return sum_by(unit, self.size, values)

    def _sum_of(self, name: str) -> Floats:
        return self.counted.of_units[name]

    @property
    def _turns(self) -> Floats:
        return self._sum_of("turns")

    @cached_property
    def _threads(self) -> Floats:
        return self._sum(self.activity.thread_unit[self.counted.of_threads["turns"]])

    @cached_property
    def _present(self) -> Floats:
        """Every exposed unit counts, with or without a turn; but only some units have a past."""
        return np.minimum(self._turns, 1) if self.is_past else np.ones(self.size, np.int8)


def past_of(study: Study, evidence: Evidence) -> View | None:
    past = evidence.before
    return View(study, past, len(evidence.arm), past.so_far, is_past=True) if past else None


def _subject(values: Values, metric: Metric) -> Ints:
    return values.turn if metric.per == "turn" else values.thread if metric.per == "thread" else values.unit


def _is_latest(subject: Ints, seq: Ints) -> Bools:
    ordered, stands = np.sort(subject), np.ones(len(subject), bool)
    if (repeated := ordered[1:][ordered[1:] == ordered[:-1]]).size:
        is_repeated = np.zeros(int(ordered[-1]) + 1, bool)
        is_repeated[repeated] = True
        rows = np.flatnonzero(is_repeated[subject])
        rows = rows[np.lexsort((seq[rows], subject[rows]))]
        stands[rows[:-1]] = subject[rows[:-1]] != subject[rows[1:]]
    return stands


def _only(values: Values, rows: Bools) -> Values:
    return values if rows.all() else Values(*(getattr(values, each.name)[rows] for each in fields(Values)))
