"""Copies an experiment's rows out of SQL into compact columns, fetching only what is new each time.

Ids become 64-bit hashes: among ten million, any two collide with a chance of three in a million.
"""

import math
from dataclasses import replace
from typing import get_args

import polars as pl
from sqlalchemy import Connection, Double, Table, and_, case, cast, func, or_, select

from shadowlane.analysis.experiments.evidence import Evidence
from shadowlane.analysis.experiments.forgotten import TURN_IDS, follow_erasures
from shadowlane.analysis.experiments.linking import Links
from shadowlane.analysis.experiments.outside import COUNTED_ROUTINGS
from shadowlane.analysis.experiments.sides import KINDS
from shadowlane.analysis.experiments.study import Study
from shadowlane.analysis.frames import batches, hashed, lost_records, no_rows
from shadowlane.core.records import Routing
from shadowlane.core.sql import progress
from shadowlane.core.sql.analysis_tables import is_outcome_of, outcomes
from shadowlane.core.sql.erasing import erasures
from shadowlane.core.sql.tables import exposures, pins, turns

_ROUTING = pl.Enum(get_args(Routing))
_KIND = pl.Enum(KINDS)
_STEP_ROWS = 200_000  # of each table: about a second's reading
_TURN = (
    *turns.c["id", "trace_id", "thread", "user", "unit", "routing", "failure"],
    *turns.c["started_at", "ended_at", "thread_started_at", "latency_ms", "first_byte_ms", "cost"],
    (cast(turns.c.input_tokens, Double) + turns.c.output_tokens).label("tokens"),
    *turns.c["tool_calls", "tool_errors", "incidents"],
)
_OUTCOME = outcomes.c["seq", "metric", "subject_kind", "subject", "value", "at", "probability", "scorer"]


class Reader:
    """Reads an experiment's rows, and those of its agent that can serve as history or match an outcome."""

    def __init__(self, name: str, study: Study) -> None:
        self._name = name
        self._own = turns.c.experiment == name
        self._turns = select(case((self._own, 1), else_=0).label("own"), *_TURN)
        no_outcomes = _outcome_columns(no_rows(select(*_OUTCOME)), study)
        self.links = Links(study, _turn_columns(no_rows(self._turns)), no_outcomes)
        self._exposures_through = -math.inf
        self._seq = {turns: -1, outcomes: -1}
        self._is_behind = False
        self._erasures: int | None = None

    def follow_changes(self, connection: Connection, study: Study) -> bool:
        """Call it before each reading but the first, in its snapshot. False if a new reader must take over."""
        return self.links.learn_end(study) and (
            erasures(connection) == self._erasures
            or follow_erasures(connection, self._name, self.links, self._seq[turns])
        )

    def read(self, connection: Connection) -> Evidence | None:
        """Needs one snapshot of the database throughout. None after a step that has not reached its end."""
        study, was_behind = self.links.study, self._is_behind
        self._erasures, stored_through = erasures(connection), progress.stored_through(connection)
        stored_through = -math.inf if stored_through is None else stored_through
        if not was_behind:
            self._read_exposures(connection, study, stored_through)
        outcome_seq = self._seq[outcomes]
        self._is_behind = not (self._read_turns(connection, study) and self._read_outcomes(connection, study))
        if self._is_behind:
            self._resolve_aliases(connection, outcome_seq)
            return None
        if was_behind:
            self._read_exposures(connection, study, stored_through)
        self._resolve_aliases(connection, -1)
        return replace(
            self.links.evidence(),
            lost_records=lost_records(connection, study.run.started_at, study.run.ended_at),
            interrupted_turns=progress.interrupted_turns(connection, study.run.started_at, study.ended_at),
            unaccounted_workers=progress.unaccounted_workers(
                connection, study.run.started_at, study.ended_at
            ),
            stored_through=stored_through,
        )

    def _read_exposures(self, connection: Connection, study: Study, stored_through: float) -> None:
        ours, known = exposures.c.experiment == self._name, self.links.units.size
        total = connection.scalar(select(func.count()).select_from(exposures).where(ours))
        query = select(*exposures.c["unit", "arm", "at", "attributes"]).where(ours)
        # Exposures have no order of storing, but those before the last watermark are all here already.
        # The count shows if that ever fails, and then all are read again.
        for attempt in [query.where(exposures.c.at >= self._exposures_through), query] if known else [query]:
            if self.links.units.size == total:
                break
            found = pl.concat(_exposure_columns(frame, study) for frame in batches(connection, attempt))
            self.links.add_exposures(found.sort("exposed_at", "id"))  # SQL would take far longer to sort them
        self._exposures_through = stored_through
        self.links.settle()

    def _read_turns(self, connection: Connection, study: Study) -> bool:
        first, last, is_all = self._next_rows(connection, turns)
        if first <= last:
            around = turns.c.ended_at >= _history_starts(study)
            if study.run.ended_at is not None:  # outcomes are still awaited, and may name later turns
                around = and_(around, turns.c.started_at <= study.run.ended_at + study.maturing_time)
            if not (study.takes_outcomes or study.uses_history):
                around = and_(around, turns.c.routing.in_(COUNTED_ROUTINGS))
            query = self._turns.where(turns.c.seq.between(first, last), turns.c.agent == study.run.spec.agent)
            query = query.where(turns.c.routing != "qa", or_(self._own, around)).order_by(turns.c.seq)
            for frame in batches(connection, query):
                self.links.add_turns(_turn_columns(frame))
        self.links.settle()
        return is_all

    def _read_outcomes(self, connection: Connection, study: Study) -> bool:
        first, last, is_all = self._next_rows(connection, outcomes)
        if first <= last:
            agent = is_outcome_of(study.run.spec.agent)
            query = select(*_OUTCOME).where(outcomes.c.seq.between(first, last), agent)
            query = query.where(
                outcomes.c.at >= _history_starts(study), outcomes.c.metric.in_(study.run.metrics)
            )
            frames = (_outcome_columns(frame, study) for frame in batches(connection, query))
            self.links.add_outcomes(pl.concat(frames))  # together, since matching them scans every turn
        return is_all

    def _next_rows(self, connection: Connection, table: Table) -> tuple[int, int, bool]:
        """The first and the last number, and whether they reach the table's end."""
        first, end = self._seq[table] + 1, connection.scalar(select(func.max(table.c.seq))) or -1
        self._seq[table] = min(end, first + _STEP_ROWS - 1)
        return first, self._seq[table], self._seq[table] == end

    def _resolve_aliases(self, connection: Connection, after_seq: int) -> None:
        """An outcome may name a thread by an alias, whose pin may be stored only later."""
        waiting = self.links.possible_aliases(after_seq)
        if waiting.is_empty():
            return
        same_key = and_(pins.c.agent == outcomes.c.agent, pins.c.key == outcomes.c.subject)
        query = select(outcomes.c.seq, pins.c.thread).select_from(outcomes.join(pins, same_key))
        threads = pl.concat(
            frame.select("seq", subject=hashed("thread"))
            for start in range(0, len(waiting), 10_000)
            for frame in batches(connection, query.where(outcomes.c.seq.in_(waiting.slice(start, 10_000))))
        )
        self.links.rename_subjects(threads)


def has_units(connection: Connection, name: str) -> bool:
    query = select(exposures.c.unit).where(exposures.c.experiment == name)
    return connection.scalar(query.limit(1)) is not None


def recent_units(connection: Connection, study: Study, since: float) -> tuple[int, float | None]:
    """How many users or threads the agent has seen since then, and when the first of them came."""
    unit = turns.c.user if study.run.spec.unit == "user" else func.coalesce(turns.c.thread, turns.c.id)
    query = select(func.count(unit.distinct()), func.min(turns.c.started_at)).where(
        turns.c.agent == study.run.spec.agent,
        turns.c.started_at >= since,
        turns.c.routing.not_in(["qa", "no_id"]),
    )
    units, first = connection.execute(query).one()
    return units, first


def _history_starts(study: Study) -> float:
    return study.run.started_at - study.plan.history


def _exposure_columns(frame: pl.DataFrame, study: Study) -> pl.DataFrame:
    arm = pl.col("arm").cast(pl.Enum(study.arms)).to_physical()
    return frame.select("attributes", id=hashed("unit"), arm=arm, exposed_at="at")


def _turn_columns(frame: pl.DataFrame) -> pl.DataFrame:
    failure = pl.col("failure").fill_null("")
    abandoned = failure == "abandoned"
    # A quick refusal is no quick answer; but whoever timed out or gave up did wait that long.
    timed = failure.is_in(["", "timeout", "abandoned"])
    return frame.select(
        "started_at",
        "ended_at",
        pl.col("tool_calls", "tool_errors").clip(0, 2**16 - 1).cast(pl.UInt16),
        own=pl.col("own") == 1,
        **TURN_IDS,
        routing=pl.col("routing").cast(_ROUTING),
        thread_started_at=pl.coalesce("thread_started_at", "started_at"),
        # Leaving mid-answer may be a choice. Leaving before any answer began is how a hang looks.
        failed=pl.when(abandoned).then(pl.col("first_byte_ms").is_null()).otherwise(failure != ""),
        abandoned=abandoned,
        had_incident=pl.col("incidents") > 0,
        latency=pl.when(timed).then("latency_ms").cast(pl.Float32).fill_null(math.nan),
        first_byte=pl.when(timed)
        .then(pl.coalesce("first_byte_ms", "latency_ms"))
        .cast(pl.Float32)
        .fill_null(math.nan),
        tokens=pl.col("tokens").cast(pl.Float32).fill_null(math.nan),
        cost=pl.col("cost").fill_null(math.nan),
    )


def _outcome_columns(frame: pl.DataFrame, study: Study) -> pl.DataFrame:
    scorers = {name: metric.scorer for name, metric in study.run.metrics.items() if metric.scorer}
    scorer = pl.col("metric").replace_strict(scorers, default=None, return_dtype=pl.String)
    return frame.select(
        "seq",
        "at",
        metric=pl.col("metric").cast(pl.Enum(list(study.run.metrics))),
        kind=pl.col("subject_kind").cast(_KIND),
        subject=hashed("subject"),
        maybe_alias=pl.col("subject_kind") == "thread",
        value=pl.col("value").fill_null(math.nan),
        weight=1 / pl.col("probability").fill_null(1),
        other_scorer=scorer.ne_missing(pl.col("scorer")),
        targeted=scorer.eq_missing(pl.col("scorer")) & scorer.is_not_null() & pl.col("probability").is_null(),
    )
