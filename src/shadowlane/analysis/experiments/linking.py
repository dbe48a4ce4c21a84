"""Ties turns to their units and outcomes to their turns, batch by batch. Rows may come in any order."""

import math
from collections import Counter

import polars as pl

from shadowlane.analysis.experiments.attributes import Attributes
from shadowlane.analysis.experiments.columns import Columns
from shadowlane.analysis.experiments.evidence import Evidence
from shadowlane.analysis.experiments.outside import Outside
from shadowlane.analysis.experiments.sides import Side
from shadowlane.analysis.experiments.study import Study

_MATCHED = pl.col("unit") >= 0


class Links:
    """All that has been read of one experiment. What can't be tied to anything yet waits."""

    def __init__(self, study: Study, no_turns: pl.DataFrame, no_outcomes: pl.DataFrame) -> None:
        self.study = study
        self.units = Columns("arm", uint64="id", float64="exposed_at")
        self.attributes = Attributes(study.run.spec.slices)
        self._during, self._before = Side(study), Side(study)
        self.routings: Counter[str] = Counter()  # of the experiment's own turns
        # Users in others' units, each with the position of their thread.
        self.guests = pl.DataFrame(schema={"user": pl.UInt64, "thread": pl.Int32})
        self.outside = Outside(study)
        self.waiting_turns, self.waiting_outcomes = no_turns, no_outcomes
        self._new_ids: list[pl.Series] = []  # that a waiting outcome may name
        self._settled_units = 0
        self._latest_start = -math.inf

    def learn_end(self, study: Study) -> bool:
        """False if it is too late for that, since turns that began after the end are in the sums."""
        if study.run.ended_at in (None, self.study.run.ended_at):
            return True
        was_running, self.study = self.study.run.ended_at is None, study
        return was_running and self._latest_start < study.ended_at

    def add_exposures(self, frame: pl.DataFrame) -> None:
        frame = frame.filter(self.units.find("id", frame["id"]).is_null())
        if frame.height:
            self.units.append(frame)
            self.attributes.add(frame["attributes"])
            self._note_ids(frame.select("id"))

    def add_turns(self, frame: pl.DataFrame) -> None:
        own, outside = _split(frame, frame["own"])
        self.routings.update(dict(own["routing"].value_counts().iter_rows()))
        if outside.height:
            self.outside.add(outside, hold=self._link_history(outside))
        self.waiting_turns = _stacked(self.waiting_turns, self._link_turns(own))

    def add_outcomes(self, frame: pl.DataFrame) -> None:
        self.waiting_outcomes = _stacked(self.waiting_outcomes, self._link_outcomes(frame))

    def possible_aliases(self, after_seq: int) -> pl.Series:
        """The numbers of outcomes that name a thread which no turn is known to have."""
        waiting = self.waiting_outcomes
        doubted = waiting["maybe_alias"] & (waiting["seq"] > after_seq)
        if doubted.any():
            # A degraded turn may have taken an alias for a thread of its own.
            subjects = waiting.select(pl.when(doubted).then("subject")).to_series()
            known = self.outside.has("thread", subjects, with_degraded=False).fill_null(False)
            self.waiting_outcomes = waiting.with_columns(waiting["maybe_alias"] & ~known)
            doubted &= ~known
        return waiting["seq"].filter(doubted)

    def rename(self, units: pl.DataFrame, turns: pl.DataFrame) -> None:
        """Takes the ids that `forget` has given to these units, by position, and to these turns."""
        self.units.put("id", units["position"].to_numpy(), units["id"].to_numpy())
        self.attributes.forget(units["position"].to_numpy())
        self.waiting_turns = self.waiting_turns.update(turns, on="turn")
        self.outside.rename(turns)
        self._before.rename(turns)
        own = self._during.rename(turns)
        self.guests = self.guests.filter(~pl.col("thread").is_in(own["thread"].implode()))  # erased whole
        self._add_guests(own)

    def rename_subjects(self, subjects: pl.DataFrame) -> None:
        """Takes the true `subject` for each `seq` that still waits."""
        waiting = self.waiting_outcomes
        resolved, self.waiting_outcomes = _split(waiting, waiting["seq"].is_in(subjects["seq"].implode()))
        self.add_outcomes(resolved.update(subjects, on="seq").with_columns(maybe_alias=False))

    def settle(self) -> None:
        """Gives what waits another try. Call it after adding exposures or turns."""
        if self.units.size > self._settled_units:
            self.waiting_turns = self._link_turns(self.waiting_turns)
            self._link_history(self.outside.held_for(pl.Series(self.units["id"][self._settled_units :])))
            self._settled_units = self.units.size
        if self._new_ids:
            waiting, ids, self._new_ids = self.waiting_outcomes, pl.concat(self._new_ids), []
            named, self.waiting_outcomes = _split(waiting, waiting["subject"].is_in(ids.implode()))
            self.add_outcomes(named)

    def evidence(self) -> Evidence:
        """It holds until more is added."""
        units = self.units
        before = None if self._before.is_empty else self._before.activity(units.size)
        return Evidence(units["exposed_at"], units["arm"], self._during.activity(units.size), before)

    def _link_turns(self, turns: pl.DataFrame) -> pl.DataFrame:
        """Returns those whose unit has no exposure yet."""
        unit = self.units.find("id", turns["unit"])
        (linked, waiting), positions = _split(turns, unit.is_not_null()), unit.drop_nulls()
        if linked.is_empty():
            return waiting
        in_plan = self.study.counts_for_looks(
            self.units["exposed_at"][positions.to_numpy()],
            linked["thread_started_at"].to_numpy(),
            linked["ended_at"].to_numpy(),
        )
        started_at = linked["started_at"].to_numpy()
        self._latest_start = max(self._latest_start, started_at.max())
        so_far = started_at < self.study.ended_at
        counted = linked.with_columns(unit=positions, so_far=so_far, in_plan=in_plan)
        self._add_guests(linked.with_columns(thread=self._add_to(self._during, counted)))
        return waiting

    def _add_guests(self, turns: pl.DataFrame) -> None:
        if (is_guest := turns["user"] != turns["unit"]).any():
            guests = turns.select(self.guests.columns).filter(is_guest).unique()
            recent = self.guests.filter(pl.col("thread") >= guests["thread"].min())
            self.guests = _stacked(self.guests, guests.join(recent, on=guests.columns, how="anti"))

    def _link_history(self, turns: pl.DataFrame) -> pl.Series:
        """Adds outside turns to their users' past. Marks those whose user has no exposure yet."""
        if not self.study.uses_history:
            return pl.repeat(False, turns.height, eager=True)
        unit = self.units.find("id", turns["user"])
        past = turns.with_columns(unit=unit).drop_nulls("unit")
        past = past.filter(self._is_past(past, "ended_at"))
        if past.height:
            self._add_to(self._before, past.with_columns(so_far=True, in_plan=False))
        return unit.is_null() & turns["user"].is_not_null()

    def _add_to(self, side: Side, turns: pl.DataFrame) -> pl.Series:
        self._note_ids(turns["turn", "trace", "thread"])
        return side.add_turns(turns)

    def _note_ids(self, ids: pl.DataFrame) -> None:
        if self.waiting_outcomes.height:
            self._new_ids += ids.get_columns()

    def _link_outcomes(self, outcomes: pl.DataFrame) -> pl.DataFrame:
        """Returns those that name nothing in the experiment or in its users' past."""
        if outcomes.is_empty():
            return outcomes
        unusable, usable = _split(outcomes, outcomes["other_scorer"] | outcomes["targeted"])
        during, rest = _split(self._during.match(usable), _MATCHED)
        before, rest = _split(self._before.match(rest), _MATCHED)
        if self.study.run.spec.unit == "user":
            users = rest.select(pl.when(kind="user").then("subject")).to_series()
            named, rest = _split(rest.with_columns(unit=self.units.find("id", users).fill_null(-1)), _MATCHED)
            later, earlier = _split(named, named["at"] >= self.units.at("exposed_at", named["unit"]))
            during, before = pl.concat([during, later]), pl.concat([before, earlier])
        exposed_at = self.units["exposed_at"][during["unit"].to_numpy()]
        self._during.add_values(
            during.with_columns(in_time=self.study.in_time(exposed_at, during["at"].to_numpy()))
        )
        self._before.add_values(before.filter(self._is_past(before, "at")).with_columns(in_time=True))
        return pl.concat([unusable, rest.select(outcomes.columns)])

    def _is_past(self, frame: pl.DataFrame, time: str) -> pl.Series:
        age = self.units.at("exposed_at", frame["unit"]) - frame[time]
        return age.is_between(0, self.study.plan.history, closed="right")


def _split(frame: pl.DataFrame, first: pl.Series | pl.Expr) -> tuple[pl.DataFrame, pl.DataFrame]:
    chosen = frame.select(first).to_series() if isinstance(first, pl.Expr) else first
    if chosen.all() or not chosen.any():
        return (frame, frame.clear()) if chosen.any() else (frame.clear(), frame)
    return frame.filter(chosen), frame.filter(~chosen)


def _stacked(top: pl.DataFrame, bottom: pl.DataFrame) -> pl.DataFrame:
    if not (top.height and bottom.height):
        return top if top.height else bottom
    return pl.concat([top, bottom], rechunk=top.n_chunks() > 1000)
