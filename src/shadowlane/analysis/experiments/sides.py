"""The turns, threads and values of an experiment, or those of its users' past."""

from dataclasses import fields

import numpy as np
import polars as pl

from shadowlane.analysis.experiments.columns import Columns
from shadowlane.analysis.experiments.evidence import Activity, Turns, Values
from shadowlane.analysis.experiments.study import Study
from shadowlane.analysis.experiments.sums import Sums, WholeTurns

KINDS = ["turn", "trace", "thread", "user"]
_KINDS_FOR = {"turn": KINDS[:2], "thread": KINDS[:3], "user": KINDS}


class Side:
    def __init__(self, study: Study) -> None:
        self._turns = Columns(
            uint64="turn trace",
            int32="thread",
            float32="latency first_byte",
            bool="failed after_end in_plan",
        )
        self._threads = Columns(uint64="id", int32="unit")
        self._sums = {purpose: Sums(study) for purpose in ("so_far", "in_plan")}
        self._kinds = {name: _KINDS_FOR[each.per] for name, each in study.run.metrics.items() if each.per}
        self._values = {
            name: Columns("thread turn value weight seq", int32="unit", bool="in_time")
            for name in self._kinds
        }

    @property
    def is_empty(self) -> bool:
        return not any(columns.size for columns in (self._turns, *self._values.values()))

    def add_turns(self, turns: pl.DataFrame) -> pl.Series:
        """Returns the position of each one's thread."""
        # Users may share a thread outside the experiment, and each then has their own part of it.
        threads, key = turns.select("unit", id="thread"), ["id", "unit"]
        known = self._threads.rows_with("id", threads["id"])
        known = known.with_columns(unit=self._threads.at("unit", known["position"]))
        new = threads.unique(maintain_order=True).join(known, on=key, how="anti", maintain_order="left")
        new = new.with_columns(position=pl.int_range(pl.len(), dtype=pl.Int32) + self._threads.size)
        self._threads.append(new)
        found = threads.join(pl.concat([known, new.select(known.columns)]), on=key, maintain_order="left")
        turns = turns.with_columns(thread=found["position"], after_end=~turns["so_far"])
        self._turns.append(turns)
        whole = WholeTurns(*(turns[field.name].to_numpy() for field in fields(WholeTurns)))
        for purpose, sums in self._sums.items():
            sums.add(whole, turns[purpose].to_numpy())
        return turns["thread"]

    def rename(self, turns: pl.DataFrame) -> pl.DataFrame:
        """Takes their ids of traces and threads. Returns those that are here, with their thread's position."""
        rows = self._turns.find("turn", turns["turn"])
        turns, rows = turns.filter(rows.is_not_null()), rows.drop_nulls()
        threads = self._turns.at("thread", rows)
        self._turns.put("trace", rows.to_numpy(), turns["trace"].to_numpy())
        self._threads.put("id", threads.to_numpy(), turns["thread"].to_numpy())
        return turns.with_columns(thread=threads)

    def match(self, outcomes: pl.DataFrame) -> pl.DataFrame:
        """Each with the unit, thread and turn that it names here, or -1. A trace's first turn stands for it."""
        subjects, (unit, thread, turn) = outcomes["subject"], np.full((3, outcomes.height), -1, np.int32)
        for kind in KINDS[:3]:
            rows = (outcomes["kind"] == kind).arg_true()
            columns, name = (self._threads, "id") if kind == "thread" else (self._turns, kind)
            found = columns.find(name, subjects.gather(rows))
            named, positions = rows.filter(found.is_not_null()).to_numpy(), found.drop_nulls().to_numpy()
            if kind == "thread":
                thread[named] = positions
            else:
                thread[named], turn[named] = columns["thread"][positions], positions
            unit[named] = self._threads["unit"][thread[named]]
        return outcomes.with_columns(unit=unit, thread=thread, turn=turn)

    def add_values(self, matched: pl.DataFrame) -> None:
        for (name,), values in matched.partition_by("metric", as_dict=True).items():
            if name in self._kinds:
                self._values[name].append(values.filter(pl.col("kind").is_in(self._kinds[name])))

    def activity(self, units: int) -> Activity:
        values = {name: columns.as_fields_of(Values) for name, columns in self._values.items()}
        after_end, planned, sizes = (
            self._turns["after_end"],
            self._turns["in_plan"],
            (units, self._threads.size),
        )
        so_far = self._sums["so_far"].counted(~after_end if after_end.any() else None, *sizes)
        in_plan = self._sums["in_plan"].counted(None if planned.all() else planned, *sizes)
        return Activity(self._turns.as_fields_of(Turns), self._threads["unit"], values, so_far, in_plan)
