"""The agent's turns outside an experiment. Of each, only what can still be asked for is kept."""

import numpy as np
import polars as pl

from shadowlane.analysis.experiments.columns import Columns
from shadowlane.analysis.experiments.sides import KINDS
from shadowlane.analysis.experiments.study import Study

COUNTED_ROUTINGS = ("no_id", "degraded")


class Outside:
    def __init__(self, study: Study) -> None:
        self._study = study
        self._starts = {routing: Columns(float64="started_at") for routing in COUNTED_ROUTINGS}
        # A turn is in one of these at most.
        self._named = Columns(uint64=" ".join(KINDS), bool="degraded")
        self._held = Columns(
            "tool_calls tool_errors",
            uint64=" ".join(KINDS),
            float64="ended_at cost",
            float32="latency first_byte tokens",
            bool="degraded failed abandoned had_incident",
        )

    def add(self, turns: pl.DataFrame, hold: pl.Series) -> None:
        """`hold` marks those that are a user's past, should that user be exposed."""
        during = turns.select("routing", "started_at").filter(
            turns["started_at"] >= self._study.run.started_at
        )
        for routing, starts in self._starts.items():
            starts.append(during.filter(routing=routing))
        turns = turns.with_columns(pl.col("user").fill_null(0), degraded=pl.col("routing") == "degraded")
        self._held.append(turns.filter(hold))
        if self._study.takes_outcomes:
            self._named.append(turns.filter(~hold))

    def held_for(self, users: pl.Series) -> pl.DataFrame:
        rows = self._held.rows_with("user", users).filter(pl.col("id").is_in(users.implode()))["position"]
        return pl.DataFrame({name: self._held.at(name, rows) for name in self._held.by_name()})

    def count(self, routing: str, until: float) -> int:
        return int(np.count_nonzero(self._starts[routing]["started_at"] <= until))

    def has(self, kind: str, ids: pl.Series, *, with_degraded: bool = True) -> pl.Series:
        found = []
        for columns in (self._named, self._held):
            rows = columns.rows_with(kind, ids)
            found.append(rows if with_degraded else rows.filter(~columns.at("degraded", rows["position"])))
        return ids.is_in(pl.concat(found)["id"].implode())

    def rename(self, turns: pl.DataFrame) -> None:
        for columns in (self._named, self._held):
            columns.update("turn", turns.select(KINDS).fill_null(0))
